"""Setup and its cache: a run never sees another commit's build, and none is made twice."""

import os
import shutil
from pathlib import Path

import pytest

from support.cli import wait_until, write_job
from support.git import git

needs_compiler = pytest.mark.skipif(
    not (shutil.which("cc") and shutil.which("make")), reason="no cc and make"
)


def job_with(folder, setup, command):
    return write_job(folder, {"setup": setup, "roles": {"t": {"command": command}}})


def outcome(result):
    return result["builds"], Path(result["replicas"][0]["log"]).read_text().strip()


class Repo:
    def __init__(self, path):
        self.path = path
        path.mkdir()
        self.git("init", "-q")

    def git(self, *words):
        return git(self.path, *words)

    def commit(self, files):
        for name, text in files.items():
            (self.path / name).unlink() if text is None else (self.path / name).write_text(text)
        self.git("add", "-A")
        self.git("commit", "-qm", "change")
        return self.git("rev-parse", "HEAD").strip()


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


@pytest.fixture
def at(bireme, repo):
    return lambda job, commit: outcome(bireme.run(job, "--commit", commit, "--repo", repo.path))


def test_setup_is_skipped_while_its_block_and_inputs_are_unchanged(bireme, tmp_path):
    command = (
        "mkdir $BIREME_PREFIX/bin; "
        "echo echo $V $(cat req.txt) > $BIREME_PREFIX/bin/tool; chmod +x $BIREME_PREFIX/bin/tool"
    )
    job = job_with(
        tmp_path, {"command": command, "env": {"V": "3.10"}, "inputs": ["*.txt", "nil"]}, "tool"
    )
    (tmp_path / "req.txt").write_text("a")
    first = bireme.run(job)
    assert (outcome(first), first["warnings"]) == (
        (1, "3.10 a"),
        ['setup.inputs: "nil" matches no file.'],
    )
    (tmp_path / "other.py").touch()
    assert outcome(bireme.run(job)) == (0, "3.10 a")
    assert outcome(bireme.run(job, "--set", "setup.env.V=4")) == (1, "4 a")
    (tmp_path / "req.txt").write_text("b")
    assert outcome(bireme.run(job)) == (1, "3.10 b")
    (tmp_path / "req.txt").write_text("a")
    assert outcome(bireme.run(job)) == (0, "3.10 a")


def test_a_build_in_place_is_redone_only_when_it_is_not_what_lies_there(bireme, tmp_path):
    job = job_with(tmp_path, "cp source built; date +%N > stamp", "cat built")
    (tmp_path / ".gitignore").write_text("*.tmp\n")
    seen = []
    for text in ("one", "one", "two", "one"):
        (tmp_path / "source").write_text(text)
        (tmp_path / f"{len(seen)}.tmp").touch()
        seen.append(outcome(bireme.run(job)))
    assert seen == [(1, "one"), (0, "one"), (1, "two"), (1, "one")]
    (tmp_path / "built").unlink()
    assert outcome(bireme.run(job)) == (1, "one")


def test_a_failed_or_late_setup_starts_no_replica_and_is_not_kept(bireme, tmp_path):
    job = job_with(
        tmp_path, {"command": "python -c 'import not_there'", "inputs": ["job.yaml"]}, "touch ran"
    )
    for _ in range(2):
        result = bireme.run(job, code=1)
        assert (result["failure"]["kind"], result["builds"]) == ("setup_failed", 1)
    assert "not_there" in result["failure"]["message"]
    assert "not_there" in bireme("logs", "last", "setup", code=0).stdout
    late = bireme.run(
        job, "--set", "setup.command=sleep 100", "--set", "setup.timeout=0.3s", code=1
    )
    assert "not done after" in late["failure"]["message"]
    assert not (tmp_path / "ran").exists()


def test_runs_that_start_together_build_once(bireme, tmp_path):
    job = job_with(
        tmp_path,
        {"command": "sleep 1; echo ok > $BIREME_PREFIX/x", "inputs": ["job.yaml"]},
        "cat $BIREME_PREFIX/x",
    )
    processes = [bireme.start("run", job, "--json") for _ in range(3)]
    seen = sorted(outcome(bireme.finish(process, code=0).json) for process in processes)
    assert seen == [(0, "ok"), (0, "ok"), (1, "ok")]


def test_a_commit_gets_its_own_products_and_no_leftovers(repo, at):
    job = job_with(
        repo.path,
        "sh build.sh",
        "echo $(cat out/* 2>/dev/null) $(ls); mkdir litter; echo x >> out/a",
    )
    first = repo.commit({"build.sh": "mkdir out; echo A > out/a; echo B > out/b"})
    second = repo.commit({"build.sh": "mkdir out; [ -e out/a ] || echo C > out/a"})
    listing = "build.sh job.yaml out"
    assert [at(job, commit) for commit in (first, first, second, first)] == [
        (1, f"A B {listing}"),
        (0, f"A B {listing}"),
        (1, f"C {listing}"),
        (0, f"A B {listing}"),
    ]


@needs_compiler
def test_make_stays_incremental_and_correct(repo, at, tmp_path):
    compiled = tmp_path / "compiled"
    makefile = (
        "app: $(patsubst %.c,%.o,$(wildcard *.c))\n\tcc -g -o app *.o\n"
        f"%.o: %.c\n\techo $< >> {compiled}; cc -g -c $<\n"
    )
    main = '#include <stdio.h>\n#include "v.h"\nint n; int main() { printf("%d", V + n); }'
    adds = "extern int n; __attribute__((constructor)) static void add() {{ n += {}; }}".format
    job = job_with(repo.path, "make", "./app")
    commits = [
        repo.commit(
            {
                "Makefile": makefile,
                "main.c": main,
                "v.h": "#define V 0",
                "a.c": adds(1),
                "b.c": adds(10),
            }
        ),
        repo.commit({"a.c": adds(2)}),
        repo.commit({"b.c": adds(20)}),
        repo.commit({"v.h": "#define V 100"}),
        repo.commit({"b.c": None}),
    ]
    seen = []
    for number in (0, 1, 0, 2, 3, 4):
        compiled.write_text("")
        seen.append((at(job, commits[number])[1], sorted(compiled.read_text().split())))
    assert seen == [
        ("11", ["a.c", "b.c", "main.c"]),
        ("12", ["a.c"]),
        ("11", []),
        ("22", ["a.c", "b.c"]),
        # This Makefile knows nothing of headers, and would link a source that is gone.
        ("122", ["a.c", "b.c", "main.c"]),
        ("102", ["a.c", "main.c"]),
    ]


def test_with_inputs_commits_share_the_prefix_and_nothing_else(repo, at):
    setup = {"command": "cp req $BIREME_PREFIX; touch stray", "inputs": ["req"]}
    job = job_with(repo.path, setup, "echo $(cat $BIREME_PREFIX/req code) $(ls stray 2>/dev/null)")
    commits = [repo.commit(f) for f in ({"req": "r", "code": "1"}, {"code": "2"}, {"req": "s"})]
    assert [at(job, commit) for commit in commits] == [(1, "r1"), (0, "r2"), (1, "s2")]


@pytest.mark.parametrize(
    ("setup", "command"),
    [
        ("cp $BIREME_CHECKOUT/code built", "cat built"),
        (
            "cp $BIREME_CHECKOUT/code $BIREME_CACHE/x; ln -s $BIREME_CACHE/x $BIREME_PREFIX",
            "cat $BIREME_PREFIX/x",
        ),
        ("cp $BIREME_CHECKOUT/code $BIREME_CACHE/x", "cat $BIREME_CACHE/x"),
    ],
)
def test_a_build_that_lies_outside_its_prefix_is_not_taken_for_anothers(
    repo, at, tmp_path, setup, command
):
    job = job_with(tmp_path / "outside", setup, command)
    (job.parent / ".gitignore").write_text("built\n")
    first, second = repo.commit({"code": "1"}), repo.commit({"code": "12"})
    seen = [at(job, commit) for commit in (first, first, second, first, second)]
    assert seen == [(1, "1"), (0, "1"), (1, "12"), (1, "1"), (1, "12")]


def test_the_cache_keeps_to_its_cap_by_dropping_the_oldest(fresh_bireme, tmp_path):
    job = job_with(tmp_path, "head -c 1000000 /dev/zero > $BIREME_PREFIX/big", "true")

    def builds(version):
        limit = {"BIREME_CACHE_LIMIT": "2.5MB"}
        return fresh_bireme.run(job, "--set", f"setup.env.V={version}", env=limit)["builds"]

    assert [builds(version) for version in (1, 2, 1, 3, 1, 2)] == [1, 1, 0, 1, 0, 1]
    assert sum(os.path.getsize(path) for path in fresh_bireme.home.rglob("big")) == 2000000


def test_parallel_runs_of_a_bisect_take_turns_where_setup_writes_in_place(bireme, tmp_path):
    setup = {"command": "echo $V > built", "env": {"V": 0}, "inputs": []}
    job = job_with(tmp_path, setup, "sleep 0.3; test $(cat built) -lt 5")
    over = ["--over", "setup.env.V=1..8", "--deterministic", "-j", 4]
    result = bireme("bisect", *over, "--job", job, "--json", code=0).json
    assert result["culprits"][0]["value"] == "5"
    assert all((run["verdict"] == "pass") == (int(run["at"]) < 5) for run in result["history"])


@needs_compiler
def test_a_product_that_names_the_last_prefix_is_made_again(repo, at):
    makefile = (
        "all: tool\n\tcp lib $(BIREME_PREFIX)\ntool:\n\techo cat $(BIREME_PREFIX)/lib > tool\n"
    )
    job = job_with(repo.path, "make", "sh tool")
    commits = [repo.commit({"Makefile": makefile, "lib": "1"}), repo.commit({"lib": "2"})]
    assert [at(job, commit) for commit in commits] == [(1, "1"), (1, "2")]


def test_what_the_user_changes_during_a_build_is_not_taken_for_its_product(bireme, tmp_path):
    setup = "cat *.src > $BIREME_PREFIX/all; echo building; until [ -e ../go ]; do sleep 0.05; done"
    job = job_with(tmp_path / "job", setup, "cat $BIREME_PREFIX/all")
    (job.parent / "a.src").write_text("a")
    process = bireme.start("run", job)
    assert "building" in process.stdout.readline()
    (job.parent / "b.src").write_text("b")
    (tmp_path / "go").touch()
    bireme.finish(process, code=0)
    assert [outcome(bireme.run(job)) for _ in range(2)] == [(1, "ab"), (0, "ab")]


def test_inputs_are_read_again_after_a_wait_in_the_queue(bireme, tmp_path):
    holding = {"command": "until [ -e go ]; do sleep 0.05; done", "resources": {"gpus": 8}}
    holder = bireme.run(write_job(tmp_path, {"roles": {"t": holding}}, "hold.yaml"), "--detach")
    wait_until(lambda: bireme("status", holder["id"], "--json").json["state"] == "running")
    job = job_with(
        tmp_path, {"command": "cp req $BIREME_PREFIX", "inputs": ["req"]}, "cat $BIREME_PREFIX/req"
    )
    (tmp_path / "req").write_text("old")
    queued = bireme.start("run", job, "--set", "roles.t.resources.gpus=1")
    assert "waiting" in queued.stdout.readline()
    (tmp_path / "req").write_text("new")
    (tmp_path / "go").touch()
    bireme.finish(queued, code=0)
    (tmp_path / "req").write_text("old")
    assert outcome(bireme.run(job)) == (1, "old")


def test_two_jobs_in_one_folder_keep_their_builds_and_a_damaged_record_is_none(bireme, tmp_path):
    job = job_with(tmp_path, {"command": "touch $OUT", "inputs": []}, "echo $BIREME_PREFIX")
    seen = [outcome(bireme.run(job, "--set", f"setup.env.OUT={name}")) for name in "abab"]
    assert [builds for builds, _ in seen] == [1, 1, 0, 0]
    Path(seen[0][1]).with_name("build.json").write_text("")
    assert bireme.run(job, "--set", "setup.env.OUT=a")["builds"] == 1


@pytest.mark.parametrize("setup", ["cp code $THERE/code", "make install"])
def test_a_build_that_installs_elsewhere_is_whole_only_while_it_is_the_latest(
    repo, at, tmp_path, setup
):
    (there := tmp_path / "there").mkdir()
    job = job_with(repo.path, {"command": setup, "env": {"THERE": str(there)}}, f"cat {there}/code")
    first = repo.commit({"code": "1", "Makefile": "install:\n\tcp code $(THERE)\n"})
    second = repo.commit({"code": "2"})
    seen = [at(job, commit)[1] for commit in (first, second, first, second)]
    assert seen == ["1", "2", "1", "2"]


def test_a_build_depends_on_the_outside_script_and_the_variables_that_it_names(bireme, tmp_path):
    script = tmp_path / "build.sh"
    job = job_with(tmp_path / "job", f"sh {script} $K > $BIREME_PREFIX/x", "cat $BIREME_PREFIX/x")
    seen = []
    for text, env in (
        ("a", {"K": "1"}),
        ("b", {"K": "1"}),
        ("b", {"K": "2"}),
        ("b", {"K": "2", "Z": "z"}),
    ):
        script.write_text(f"echo {text}$1")
        seen.append(outcome(bireme.run(job, env=env)))
    assert seen == [(1, "a1"), (1, "b1"), (1, "b2"), (0, "b2")]
