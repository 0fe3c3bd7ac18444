"""What only the user's tree has is supplied when runs need it, and never trusted blindly."""

import sys

import pytest

from bireme_bisect.git.overlay import Overlay
from bireme_bisect.git.repository import discover
from bireme_bisect.isolation.local_files import LocalFiles
from bireme_bisect.isolation.staleness import changed_source
from support.sandbox import checks, culprits, needs_mounts, needs_tracing

ENDS = ("--good", "c0", "--bad", "main")
PYTHON = ("--deterministic", "--", sys.executable, "t.py")


def history(repo, need, ignore, since=2, until=99):
    """From c2 on the test does `need` first, and c5 breaks it."""
    repo.line(
        8,
        lambda i: {
            ".gitignore": ignore,
            "t.py": f"import os\n{need if since <= i < until else ''}\nassert {i < 5}, 'rows'\n",
        },
    )


def test_entries_are_what_git_does_not_track_apart_from_litter(repo, tmp_path):
    repo.commit("one", {".gitignore": "data/\n*.so\n__pycache__/\nhome/\n", "pkg/a.py": ""})
    repo.write({"data/x/1": "", "pkg/b.so": "", "pkg/__pycache__/a.pyc": "", "home/runs/1": ""})
    repo.write({"new/untracked": "", "../beside/f": ""})
    (repo.path / "logs").mkdir()
    overlay = Overlay(files={"new/untracked": ""})
    local = LocalFiles(discover(str(repo.path)), overlay, [str(repo.path / "home")])
    assert local.entries == {"data", "pkg/b.so", "logs"}
    paths = ("data/x/1", "pkg/a.py", "../beside/f", "../absent/f", "../project/data")
    assert [*map(local.entry_of, paths)] == ["data", None, "../beside", None, None]
    root = "/home/checkouts/pool/0/project"
    assert local.named_in("No module named 'pkg.b'", root, root) == {"pkg/b.so"}
    assert local.named_in("cannot open ../../beside/f", root, f"{root}/pkg") == {"../beside"}


@pytest.mark.parametrize(
    "message",
    [
        "ModuleNotFoundError: No module named 'app._version'",
        "ImportError: cannot import name '_version' from 'app' (/pool/project/app/__init__.py)",
        "ImportError: cannot import name '_version' from partially initialized module 'app' "
        "(most likely due to a circular import) (/pool/project/app/__init__.py)",
    ],
)
def test_an_import_error_is_about_the_name_that_was_not_found(repo, message):
    repo.commit("one", {".gitignore": "*.mo\n_version.py\n", "app/es/app.po": ""})
    repo.write({"app/_version.py": "", "app/es/app.mo": ""})
    local = LocalFiles(discover(str(repo.path)), Overlay(), [])
    assert local.named_in(message, "/pool/project", "/pool/project") == {"app/_version.py"}


@pytest.mark.parametrize(
    ("path", "changed", "source"),
    [
        ("net_pb2.py", ["net.proto", "other.py"], "net.proto"),
        ("es/app.mo", ["ar/app.po", "es/app.po"], "es/app.po"),
        ("tables.py", ["spec.txt"], "spec.txt"),
        ("tables.py", ["gen.py"], "gen.py"),
        ("tables.py", ["README.md", "other.py"], None),
        ("prog", ["lib/x.c"], "lib/x.c"),
        ("prog", ["other.py"], None),
        ("pkg/_version.py", ["version.txt"], None),
        ("data/train.csv", ["train.py", "train_big.yaml", "eval.py"], None),
    ],
)
def test_which_changes_can_outdate_a_file(repo, path, changed, source):
    generator = "text = open('spec.txt').read()\nopen('tables.py', 'w').write(text)\n"
    repo.commit("one", {"gen.py": generator, "eval.py": "load('data/train.csv', dropout=0)"})
    repo.write({path: "\x7fELF" if path == "prog" else "1"})
    assert changed_source(discover(str(repo.path)), path, changed) == source


@needs_tracing
@pytest.mark.parametrize(
    ("need", "files", "supplied"),
    [
        ("import stamp.version", {"stamp/version.py": ""}, "stamp"),
        ("assert os.listdir('data'), 'empty'", {"data/0": ""}, "data"),
        ("assert os.path.exists('.ready'), 'unready'", {".ready": ""}, ".ready"),
        ("open('../corpus/a').read()", {"../corpus/a": ""}, "../corpus"),
        ("assert os.path.isfile('../site.cfg'), 'default'", {"../site.cfg": ""}, "../site.cfg"),
        ("open('out/log', 'w')", {"out/old": ""}, "out"),
    ],
)
def test_a_failure_of_our_checkout_is_not_the_regression(bisect, repo, need, files, supplied):
    history(repo, need, "stamp/\ndata/\n.ready\nout/\n")
    repo.write(files)
    before = repo.snapshot()
    result = bisect(*ENDS, *PYTHON)
    assert culprits(result) == [repo["c5"]]
    assert checks(result)["ignored_files"]["state"] == "unchecked"
    assert f"your own copy of {supplied}" in checks(result)["ignored_files"]["detail"]
    assert result["runs"] == len(result["history"]) + len(result["set_aside"])
    assert repo.snapshot() == before


@needs_tracing
def test_a_file_that_only_the_middle_of_the_range_needs(bisect, repo):
    history(repo, "open('data/a').read()", "data/\n", until=7)
    repo.write({"data/a": ""})
    assert culprits(bisect(*ENDS, "--any-failure", *PYTHON)) == [repo["c5"]]


@needs_mounts
def test_large_data_is_lent_without_being_copied_or_changed(bisect, repo):
    history(repo, "open('data/0').read(); open('data/0', 'w').write('changed')", "data/\n")
    repo.write({f"data/{number}": "mine" for number in range(600)})
    assert culprits(bisect(*ENDS, *PYTHON)) == [repo["c5"]]
    assert (repo.path / "data/0").read_text() == "mine"


@needs_tracing
def test_a_cache_that_runs_make_for_themselves_is_never_the_users(bisect, repo):
    cached = "os.path.exists('cache') or open('cache', 'w').write('{}')\n"
    test = "import os\n" + cached + "assert open('cache').read() == 'True'\n"
    repo.line(8, lambda i: {".gitignore": "cache\n", "t.py": test.format(i < 5)})
    repo.write({"cache": "False"})
    result = bisect(*ENDS, *PYTHON)
    assert (culprits(result), result["set_aside"]) == ([repo["c5"]], [])


@needs_tracing
def test_a_generated_file_whose_source_changes_withholds_the_answer(bisect, repo):
    # c5 breaks the schema. With today's generated module, c2 would be blamed for using it.
    repo.line(
        8,
        lambda i: {
            ".gitignore": "*_pb2.py\n",
            "net.proto": f"WIDTH = {4 if i < 5 else 0}",
            "t.py": "import net_pb2\n" + ("assert net_pb2.WIDTH" if i >= 2 else ""),
        },
    )
    repo.write({"net_pb2.py": "WIDTH = 0"})
    result = bisect(*ENDS, *PYTHON, code=1)
    assert (result["reason"], result["culprits"], result["candidates"]) == ("check_failed", [], [])
    assert "net_pb2.py" in result["message"] and "net.proto" in result["message"]
    assert culprits(bisect(*ENDS, "--setup", "cp net.proto net_pb2.py", *PYTHON)) == [repo["c5"]]


@needs_tracing
def test_the_users_tree_fails_otherwise_than_the_commit(bisect, repo):
    test = "assert open('site').read() == 'mine' or {}, 'site'\nassert {}, 'rows'\n"
    repo.line(8, lambda i: {"site": "unset", "t.py": test.format(i < 2, i < 5)})
    repo.git("update-index", "--skip-worktree", "site")
    repo.write({"site": "mine"})
    result = bisect(*ENDS, *PYTHON, code=1)
    assert (result["reason"], checks(result)["witness"]["state"]) == ("check_failed", "failed")
    assert "your own version of site" in result["message"]
    assert culprits(bisect(*ENDS, "--pin", "site", *PYTHON)) == [repo["c5"]]


@needs_tracing
@pytest.mark.parametrize("need", ["from pkg import made", "open('pkg/made.py')"])
def test_an_ignored_file_that_nobody_has_is_named(bisect, repo, tmp_path, need):
    files = {".gitignore": "made.py\n", "pkg/__init__.py": ""}
    repo.line(4, lambda i: {**files, "t.py": need * (i >= 2)})
    flags = (*ENDS, "--repo", f"file://{repo.path}", *PYTHON)
    result = bisect(*flags, cwd=tmp_path, code=1)
    assert result["culprits"] == [] and "for want of pkg/made.py" in result["message"]
    assert culprits(bisect("--match", "made", *flags, cwd=tmp_path)) == [repo["c2"]]


@needs_tracing
@pytest.mark.parametrize("kind", ["ignored", "linked", "untracked"])
def test_the_commit_that_begins_to_use_prepared_data_is_not_blamed(bisect, repo, kind):
    test = {False: "", True: "assert open('data/x').read() == 'good'"}
    linked, rule = kind == "linked", "data/\n" * (kind != "untracked")
    repo.line(8, lambda i: {".gitignore": rule, "scale.py": f"{i < 5}", "t.py": test[i >= 2]})
    repo.write({"../disk/x" if linked else "data/x": "bad"})
    if linked:
        (repo.path / "data").symlink_to(repo.path.parent / "disk")
    result = bisect(*ENDS, *PYTHON, code=1)
    assert result["culprits"] == [] and "reads your own data/x" in result["message"]


@needs_mounts
def test_a_setup_does_not_write_through_an_untracked_link(bisect, repo):
    repo.line(8, lambda i: {"state": "good" if i < 5 else "bad"})
    repo.write({"../disk/x": "mine"})
    (repo.path / "data").symlink_to(repo.path.parent / "disk")
    flags = ("--deterministic", "--setup", "cp state data/x", "--", "grep", "good", "data/x")
    assert culprits(bisect(*ENDS, *flags)) == [repo["c5"]]
    assert (repo.path / "data/x").read_text() == "mine"


@needs_tracing
@pytest.mark.parametrize("folder", ["results", "{tmp}/results"])
def test_the_commit_that_gives_up_a_stored_result_is_not_blamed(bisect, repo, tmp_path, folder):
    folder = folder.format(tmp=tmp_path)
    test = f"f={folder}/$(cat release).txt; [ -e $f ] || cat state > $f; grep good $f"
    repo.line(8, lambda i: {"state": "good" if i < 3 else "bad", "release": str(max(i, 4))})
    repo.write({f"{folder}/4.txt": "good"})
    result = bisect(*ENDS, "--deterministic", "--", test, code=1)
    assert result["culprits"] == [] and "results/4.txt" in result["message"]


@needs_tracing
def test_untracked_data_that_a_failed_run_never_reaches_is_only_mentioned(bisect, repo):
    test = "grep good state && cat data/late.csv"
    repo.line(8, lambda i: {"state": "good" if i < 5 else "bad", "t.sh": test})
    repo.write({"data/late.csv": "1"})
    result = bisect(*ENDS, "--deterministic", "--", "sh", "t.sh")
    assert culprits(result) == [repo["c5"]]
    assert "data/late.csv" in checks(result)["ignored_files"]["detail"]
