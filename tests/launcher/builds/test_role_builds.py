"""A role's own setup, working folder and variables, through the real command."""

from pathlib import Path

import pytest

from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.loader import from_document
from support.cli import write_job
from support.git import git


def outcome(result):
    return result["builds"], *(Path(r["log"]).read_text().strip() for r in result["replicas"])


def holders(folder, text):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in files if text.encode() in path.read_bytes()]


def test_each_role_has_its_own_build_folder_and_variables(bireme, tmp_path):
    top = tmp_path / "job"
    files = {
        "job/src": "job",
        "job/ps/src": "ps",
        "far/src": "far",
        "job/ps.env": "A=own\nT=ps-9137",
    }
    files["job/.env"] = "A=file\nB=file\nBIREME_ROLE=file\nT=all-9137\nU=undeclared-9137"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    # Each also leaves a file in the user's folder, which must not outdate the others' builds.
    setup = {"command": "grep . src > out && cp out $BIREME_PREFIX", "inputs": "./src"}
    show = "echo $BIREME_ROLE $(cat $BIREME_PREFIX/out src) $A $B $T ${T%-*} ${#U}"
    roles = {
        "inner": {"command": show, "workdir": "ps", "setup": setup, "env_file": "ps.env"},
        "outer": {"command": show, "workdir": "../far", "setup": setup},
        "plain": {"command": show, "workdir": "ps"},
    }
    keys = {"env_file": ".env", "env": {"B": "env"}, "secrets": "T"}
    job = write_job(top, {"setup": setup, "roles": roles, **keys})
    shown = [
        "inner ps ps own env *** ps 15",
        "outer far far file env *** all 15",
        "plain job ps file env *** all 15",
    ]
    first = bireme.run(job, env={"A": "shell"})
    assert (outcome(first), first["warnings"]) == ((3, *shown), [])
    planned = bireme("run", job, "--dry-run", code=0).stdout
    assert f"inner's workdir: {top}/ps\ninner's setup: grep" in planned
    assert "9137" not in planned

    (top / "ps" / "src").write_text("")
    failed = bireme.run(job, code=1)
    assert (failed["failure"]["kind"], failed["failure"]["role"]) == ("setup_failed", "inner")
    assert failed["failure"]["log"].endswith("logs/setup/inner.0.log")
    logs = bireme("logs", failed["id"], "inner.setup", "--json", code=0).stdout
    assert "inner.0.log" in logs

    (top / "ps" / "src").write_text("new")
    resumed = bireme("resume", failed["id"], "--json", code=0).json
    shown = [shown[0].replace("ps ps", "new new"), shown[1], shown[2].replace("ps", "new")]
    assert outcome(resumed) == (2, *shown)
    assert outcome(bireme.run(job)) == (0, *shown)
    assert holders(Path(first["folder"]), "-9137") == holders(Path(failed["folder"]), "-9137") == []


def test_setups_in_different_folders_do_not_share_a_cache(bireme, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "src").write_text(name)
    setup = "cp -n src $BIREME_CACHE; cp $BIREME_CACHE/src $BIREME_PREFIX"
    job = write_job(tmp_path, {"roles": {"t": {"setup": setup, "command": "cat $BIREME_PREFIX/*"}}})
    for name in "ab":
        assert outcome(bireme.run(job, "--set", f"roles.t.workdir={name}")) == (1, name)


def test_in_a_checkout_two_builds_of_one_source_do_not_mix(bireme, tmp_path):
    def role(name):
        # As `make` would, it leaves alone what is there.
        build = f"test -e out || echo {name}$(cat src) > out; cp out $BIREME_PREFIX; cp out {name}"
        return {"setup": build, "command": "echo $(cat $BIREME_PREFIX/out a b; ls out 2>&-)"}

    job = write_job(tmp_path, {"roles": {"a": role("a"), "b": role("b")}})
    git(tmp_path, "init", "-q")
    for text in "12":
        (tmp_path / "src").write_text(text)
        git(tmp_path, "add", "-A")
        git(tmp_path, "commit", "-qm", text)
    for commit, builds, n in [("HEAD~", 2, 1), ("HEAD", 2, 2), ("HEAD~", 0, 1)]:
        result = bireme.run(job, "--commit", commit, "--repo", tmp_path)
        assert outcome(result) == (builds, f"a{n} a{n} b{n}", f"b{n} a{n} b{n}")
        assert "a and b write different things to out" in result["warnings"][0]
    assert "a and b build in one folder" in bireme.run(job)["warnings"][0]


@pytest.mark.parametrize(
    ("role", "keys", "said"),
    [
        ({"setup": "make"}, {"setup": "make"}, "would never run"),
        ({"setup": {"command": "make", "share": True}}, {}, 'has no "share"'),
        ({"setup": {"command": "make", "env": {"T": "1"}}}, {"secrets": "T"}, "also under secrets"),
        ({"workdir": "gone"}, {}, "roles.a.workdir: .*gone does not exist"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, role, keys, said):
    with pytest.raises(InputError, match=said):
        from_document({"roles": {"a": {"command": "x", **role}}, **keys}, tmp_path)
