"""Bisects of jobs whose roles have their own setups, working folders and env_files."""

from pathlib import Path

import pytest

from bireme_bisect.bisection.job import load_job
from bireme_bisect.bisection.options import JobFlags
from support.cli import write_job
from support.node import need_mounts, need_tracing

BUILD = "grep -v broken src > built && cp built $BIREME_PREFIX"


@pytest.fixture
def history(repo):
    """c5 changes only what the server builds. c3 does not build, and c2 has no server."""

    def files(number):
        server = "broken" if number == 3 else "bad" if number >= 5 else "good"
        tree = {".gitignore": "built\nignored\n", "model/src": "fine", "data/set": "1"}
        return tree if number == 2 else {**tree, "server/src": server}

    repo.line(7, files)
    # The user's own build, which no run may use.
    repo.write({"server/built": "good", "ignored/built": "good"})
    return repo


def job_in(folder, repo, **server):
    check = 'grep good built && grep good $BIREME_PREFIX/built && test "$TOKEN" -a $SIZE = 1'
    roles = {
        "server": {"workdir": f"{repo.path}/server", "setup": BUILD, "command": check, **server},
        "trainer": {
            "workdir": f"{repo.path}/model",
            "setup": {"command": BUILD, "inputs": "model/src"},
            "command": "grep fine $BIREME_PREFIX/built && cmp $NUMBER ../number",
        },
    }
    repo.write({".env": f"TOKEN=secret-4471\nSIZE=1\nNUMBER={repo.path}/number"})
    keys = {"env_file": f"{repo.path}/.env", "secrets": "TOKEN"}
    return write_job(folder, {"roles": roles, **keys})


def test_the_culprit_changes_only_what_one_role_builds(bireme, answer, bisect, history, tmp_path):
    need_tracing()
    job, before = job_in(tmp_path / "job", history), history.snapshot()
    ends = ["--good", "c0", "--bad", "c6", "--deterministic"]
    paused = bisect("--job", job, *ends, "--max-runs", 2, code=1, cwd=job.parent)
    assert history.snapshot() == before

    variables = (history.path / ".env").read_text()
    history.write({".env": variables.replace("SIZE=1", "SIZE=2")})
    refused = answer("resume", paused["id"], code=2)["error"]["message"]
    assert "server's $SIZE in env_file differs" in refused
    history.write({".env": variables.replace("secret-", "renewed-")})
    result = answer("resume", paused["id"], "--max-runs", 30)

    assert [culprit["commit"] for culprit in result["culprits"]] == [history["c5"]]
    assert {check["state"] for check in result["checks"]} == {"ok"}
    assert len(list(Path(result["folder"]).glob("runs/*/logs/setup/trainer.0.log"))) == 1
    ours = (bireme.home / "checkouts", Path(result["folder"]))
    stored = (path for folder in ours for path in folder.rglob("*") if path.is_file())
    assert [path for path in stored if b"-4471" in path.read_bytes()] == []


def test_commits_that_a_role_cannot_build_or_enter_are_not_blamed(bisect, history):
    history.git("checkout", "-q", "c1")
    # No commit of the range has the job file's folder, and no role needs it.
    job = job_in(history.path / "jobs", history, command="test $(cat ../number) -lt 4")
    history.git("add", "jobs")
    history.git("commit", "-qm", "job")
    result = bisect("--job", job, "--good", "c1", "--bad", "c4", "--deterministic", code=1)
    assert result["culprits"] == []
    untestable = {run["at"] for run in result["history"] if run["verdict"] == "untestable"}
    assert untestable == {history["c2"], history["c3"]}


def test_two_roles_cannot_install_into_one_virtualenv(bisect, history, tmp_path):
    need_mounts(tmp_path)
    (packages := tmp_path / "venv" / "lib").mkdir(parents=True)
    (packages.parent / "pyvenv.cfg").touch()
    role = {"setup": "cp number $VIRTUAL_ENV/lib # as pip install would", "command": "true"}
    job = write_job(history.path, {"roles": {"a": role, "b": role}})
    ends, env = ["--good", "c0", "--bad", "c6"], {"VIRTUAL_ENV": str(packages.parent)}
    error = bisect("--job", job, *ends, code=2, env=env)["error"]
    assert f"a and b both write to {packages.parent}" in error["message"]
    assert list(packages.iterdir()) == []


def test_a_commit_is_not_blamed_for_making_two_builds_clash(bisect, history):
    def role(name):
        return {
            "setup": f"test $(cat number) -lt 4 || echo {name} > out; touch out",
            "command": "ls out",
        }

    job = write_job(history.path, {"roles": {"a": role("a"), "b": role("b")}})
    error = bisect("--job", job, "--good", "c0", "--bad", "c6", code=2)["error"]
    assert "a and b write different things to out" in error["message"]


@pytest.mark.parametrize("wanted", [False, True])
def test_the_flag_for_incremental_builds_reaches_a_roles_setup(tmp_path, wanted):
    job = write_job(tmp_path, {"roles": {"a": {"setup": "make", "command": "x"}}})
    loaded = load_job(str(job), (), (), JobFlags(incremental=wanted))
    assert loaded.roles["a"].setup.incremental is wanted


def test_bytecode_is_not_kept_where_an_env_file_says(bisect, history, tmp_path):
    (tmp_path / ".env").write_text(f"PYTHONPYCACHEPREFIX={tmp_path}/bytecode")
    imports = "env -u PYTHONDONTWRITEBYTECODE python -c 'import json'"
    role = {"command": f"{imports} && test $(cat number) -lt 1"}
    job = write_job(history.path, {"roles": {"a": role}, "env_file": f"{tmp_path}/.env"})
    assert bisect("--job", job, "--good", "c0", "--bad", "c1", "--deterministic")["culprits"]
    assert not (tmp_path / "bytecode").exists()


def test_a_workdir_that_git_ignores_is_refused(bisect, history, tmp_path):
    job = job_in(tmp_path / "job", history, workdir=f"{history.path}/ignored")
    error = bisect("--job", job, "--good", "c0", "--bad", "c6", code=2)["error"]
    assert "ignored, the workdir of server, so no commit has it" in error["message"]
