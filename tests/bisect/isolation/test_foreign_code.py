"""Runs use the commit's code, wherever else the user has it, and leave the user's environment."""

import os
import shutil
import venv

import pytest

from support.sandbox import checks, culprits, needs_mounts, needs_tracing

pytestmark = needs_tracing

ENDS = ("--good", "c0", "--bad", "main", "--deterministic")
MODULE = "def rows(total):\n    half = total // 2\n    return half + {}\n"
INSTALL = "import shutil, site; shutil.copytree('src/pkg', site.getsitepackages()[0] + '/pkg')"


@pytest.fixture
def project(repo):
    """c2 adds a test, which c5 breaks: against today's code, c2 looks guilty."""
    test = "import pkg.rows\nassert pkg.rows.rows(4) == 2"
    return repo.line(
        8,
        lambda i: {
            "src/pkg/__init__.py": "",
            "src/pkg/rows.py": MODULE.format(int(i >= 5)),
            "t.py": test if i >= 2 else "",
        },
    )


@pytest.fixture
def env(tmp_path):
    """A virtualenv's packages, and the variables that activate it."""
    venv.create(tmp_path / "env", symlinks=True)
    active = {"VIRTUAL_ENV": f"{tmp_path}/env", "PATH": f"{tmp_path}/env/bin:{os.environ['PATH']}"}
    return next((tmp_path / "env").glob("lib/*/site-packages")), active


def install(site, **files):
    (site / "pkg").mkdir()
    for name, text in {"__init__": "", "rows": MODULE.format(1), **files}.items():
        (site / f"pkg/{name}.py").write_text(text)


@pytest.mark.parametrize("flags", [(), pytest.param(("-I",), marks=needs_mounts)])
def test_an_installed_copy_is_replaced_by_the_commits_code(bisect, project, env, flags):
    install(env[0])
    result = bisect(*ENDS, "--", "python", *flags, "t.py", env=env[1])
    assert culprits(result) == [project["c5"]]
    assert checks(result)["code"]["state"] == "ok"
    assert f"{env[0]}/pkg" in checks(result)["code"]["detail"]


def test_an_installed_copy_with_parts_that_no_commit_has_stops_the_bisect(bisect, project, env):
    install(env[0], __init__="from . import built", built="")
    result = bisect(*ENDS, "--", "python", "t.py", env=env[1], code=1)
    assert (result["reason"], result["culprits"], result["runs"]) == ("check_failed", [], 1)
    assert f"an installed copy it used {env[0]}/pkg/built.py" in result["message"]


def test_a_zipped_copy_stops_the_bisect(bisect, project, env):
    archive = shutil.make_archive(env[0] / "pkg-1", "zip", project.path / "src")
    (env[0] / "pkg.pth").write_text(archive)
    result = bisect(*ENDS, "--", "python", "t.py", env=env[1], code=1)
    assert result["culprits"] == [] and archive in result["message"]


def test_a_strangers_package_of_the_same_name_is_left_alone(bisect, repo, env):
    test = "import pkg.rows\nassert pkg.rows.THEIRS and {}"
    files = {"old/pkg/__init__.py": "", "old/pkg/rows.py": MODULE}
    repo.line(8, lambda i: {**files, "t.py": test.format(i < 5)})
    install(env[0], rows="THEIRS = True")
    result = bisect(*ENDS, "--", "python", "t.py", env=env[1])
    assert (culprits(result), result["set_aside"]) == ([repo["c5"]], [])


@needs_mounts
@pytest.mark.parametrize("where", ["tree", "path"])
def test_a_script_that_reaches_todays_program(bisect, repo, tmp_path, where):
    program = "#!/bin/sh\nset -e\nrows=2\nexit {}\n"
    named = f"{repo.path}/bin/rows" if where == "tree" else "rows"
    repo.line(8, lambda i: {"bin/rows": program.format(int(i >= 5)), "t.sh": named * (i >= 2)})
    repo.write({"../tools/rows": program.format(1)})
    env = {"PATH": f"{tmp_path}/tools:{os.environ['PATH']}"}
    assert culprits(bisect(*ENDS, "--", "sh", "t.sh", env=env)) == [repo["c5"]]


@needs_mounts
@pytest.mark.parametrize("by", ["setup", "command"])
def test_what_a_job_installs_never_reaches_the_users_virtualenv(bisect, project, env, by):
    project.write({"put.py": INSTALL})
    job = ("--setup", "python put.py", "--", "python", "t.py")
    job = job if by == "setup" else ("--", "python put.py && python t.py")
    result = bisect(*ENDS, "-j2", *job, env=env[1])
    assert (culprits(result), checks(result)["environment"]["state"]) == ([project["c5"]], "ok")
    assert not list(env[0].iterdir())


def test_a_culprit_that_changes_nothing_that_was_read_is_doubted(bireme, bisect, repo):
    repo.line(8, lambda i: {"code": "same"})
    test = ("--", "cat code; test $(git rev-list --count HEAD) -le 5")
    result = bisect(*ENDS, *test)
    doubt = checks(result)["culprit"]
    assert (culprits(result), doubt["state"]) == ([repo["c5"]], "failed")
    assert doubt["detail"] in result["warnings"]
    for shown in (("status",), ("report", "--markdown")):
        text = " ".join(bireme(*shown, result["id"]).stdout.split())
        assert "Check failed" in text and "changes nothing that its run or build read" in text
        assert checks(result)["code"]["detail"] not in text


def test_without_the_sandbox_the_result_says_what_is_unknown(bisect, project):
    result = bisect(*ENDS, "--no-sandbox", "--", "PYTHONPATH=src:$PYTHONPATH python t.py")
    unchecked = {check["name"] for check in result["checks"] if check["state"] == "unchecked"}
    assert culprits(result) == [project["c5"]]
    assert {"code", "environment", "culprit"} <= unchecked


@pytest.mark.parametrize(("folder", "warm"), [(".cache", True), ("scratch", False)])
def test_the_commit_that_adds_a_cache_is_not_blamed_for_its_content(bisect, repo, folder, warm):
    kept = repo.path.parent / folder / "rows"
    cached = f"test -e {kept} || cp rows {kept}; grep -q good {kept}"
    test = {True: cached, False: "grep -q good rows"}
    repo.line(8, lambda i: {"rows": "good" if i < 5 else "bad", "t.sh": test[i >= 2]})
    repo.write({f"../{folder}/{'rows' if warm else 'other'}": "bad"})
    result = bisect(*ENDS, "--", "sh", "t.sh", code=1)
    assert (result["culprits"], checks(result)["caches"]["state"]) == ([], "failed")
    assert culprits(bisect(*ENDS, "--", f"rm -f {kept}; sh t.sh")) == [repo["c5"]]


@needs_mounts
def test_a_job_that_enters_the_users_tree_leaves_nothing_there(bisect, repo):
    files = {"t.sh": f"cd {repo.path} && echo ran > log; sh src/test"}
    repo.line(8, lambda i: {**files, "src/test": f"exit {int(i >= 5)}"})
    before = repo.snapshot()
    assert culprits(bisect(*ENDS, "--", "sh", "t.sh")) == [repo["c5"]]
    assert repo.snapshot() == before


def test_a_job_may_keep_its_output_in_the_users_tree(bisect, repo):
    test = f"echo $BIREME_COMMIT >> {repo.path}/out/log && exit"
    repo.line(8, lambda i: {".gitignore": "out/\n", "t.sh": f"{test} {int(i >= 5)}"})
    (repo.path / "out").mkdir()
    result = bisect(*ENDS, "--", "sh", "t.sh")
    assert culprits(result) == [repo["c5"]]
    assert {run["at"] for run in result["history"]} <= {
        *(repo.path / "out/log").read_text().split()
    }


def test_a_commit_that_restores_a_test_is_not_blamed_when_no_report_is_seen(bisect, repo):
    test = "import unittest, lib\nclass T(unittest.TestCase):\n {}\n def test(self): assert lib.OK"
    mark = {True: "@unittest.skip('')", False: ""}
    repo.line(8, lambda i: {"lib.py": f"OK = {i < 3}", "test_a.py": test.format(mark[2 <= i < 6])})
    result = bisect(*ENDS, "--", "PYTHONPATH=. python -m unittest > log 2>&1", code=1)
    assert result["culprits"] == [] and "changes only test_a.py" in result["message"]


@needs_mounts
def test_a_setting_that_is_read_from_another_clone(bisect, repo, tmp_path):
    test = f"grep -q good {tmp_path}/other/setting"
    repo.line(8, lambda i: {"setting": "good" if i < 5 else "bad", "t.sh": test * (i >= 2)})
    repo.git("clone", "-q", ".", tmp_path / "other")
    assert culprits(bisect(*ENDS, "--", "sh", "t.sh")) == [repo["c5"]]
