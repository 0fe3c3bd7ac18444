"""`bireme run` with arguments for a job file, and with a command in place of one."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import bireme as api
from bireme.main import app
from bireme_jobs.errors import InputError
from bireme_jobs.failures.advice import advise
from bireme_jobs.failures.signature import make_failure
from support.cli import wait_until, write_job
from support.git import git

WORDS = ["--lr", "a b", "$HOME", "{a,b}", "*", "--", "--json"]


class Reached(Exception):
    """The job that would have been launched."""


@pytest.fixture
def job_from(tmp_path, monkeypatch):
    def launch(job, *_, **__):
        raise Reached(job)

    def job_from(line):
        error = CliRunner().invoke(app, shlex.split(line)).exception
        if not isinstance(error, Reached):
            raise error
        return error.args[0]

    monkeypatch.setattr("bireme.running.launch", launch)
    monkeypatch.setattr("bireme_bisect.bisection.start.create", launch)
    monkeypatch.chdir(tmp_path)
    for name in ("job.yaml", "-odd name", "executable"):
        write_job(tmp_path, {"roles": {"trainer": {"command": "train"}}}, name)
    (tmp_path / "train.sh").write_text("#!/bin/sh\necho a: b\n")
    write_job(tmp_path, {"name": "no roles yet"}, "partial")
    for name in ("executable", "partial", "train.sh"):
        (tmp_path / name).chmod(0o755)
    return job_from


@pytest.mark.parametrize(
    ("line", "file", "command"),
    [
        ("job.yaml --", "job.yaml", "train"),
        ("-q -- job.yaml", "job.yaml", "train"),
        ("-- '-odd name'", "-odd name", "train"),
        ("-- ./executable", "executable", "train"),
        ("--set roles.a.command=train -- ./partial", "partial", "train"),
        ("job.yaml -q -- -q --help -- x", "job.yaml", "train -q --help -- x"),
        ("-- ./train.sh", None, ("./train.sh",)),
        ("-- hostname", None, ("hostname",)),
        ("--replicas 2 -- only-on-the-nodes", None, ("only-on-the-nodes",)),
        ("-- python train.py a.yaml", None, ("python", "train.py", "a.yaml")),
        ("-- 'make && train a.yaml'", None, "make && train a.yaml"),
    ],
)
def test_each_word_is_taken_for_what_it_is(job_from, line, file, command):
    job = job_from(f"run {line}")
    assert (job.file and Path(job.file).name) == file
    assert [role.command for role in job.roles.values()] == [command]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("", "nothing to run"),
        ("-- missing.yaml", "no such file"),
        ("-- missing", "no such file"),
        ("job.yaml x", "] job.yaml -- x"),
        ("-- job.yaml --lr 1", "] job.yaml -- --lr 1"),
        ("sh train.sh", "] -- sh train.sh"),
        ("--replicas 2 ./train.sh", "] -- ./train.sh"),
        ("hostname", "] -- hostname"),
        ("job.yaml --lr 1", "go after --"),
        ("--replicas 2 job.yaml", "--set roles.ROLE.replicas=N"),
        ("--gpus 1 -- job.yaml", "--set roles.ROLE.resources.gpus=N"),
        ("--replicas 0 -- true", "^--replicas: "),
        ("--gpus 1.5 -- true", "^--gpus: "),
        ("--framework pytorch -- true", '^--framework: .*Did you mean "torch"'),
    ],
)
def test_an_unclear_line_is_refused_with_what_to_write(job_from, line, said):
    with pytest.raises(InputError) as refused:
        job_from(f"run {line}")
    assert re.search(said, f"{refused.value.message} {refused.value.hint}")


@pytest.mark.parametrize(
    ("line", "keywords"),
    [
        ("job.yaml -- --lr 0.1 a", {"job": "job.yaml", "args": ["--lr", 0.1, Path("a")]}),
        ("job.yaml --set setup.command=make", {"job": "job.yaml", "setup": "make"}),
        ("job.yaml --timeout 1m", {"job": "job.yaml", "timeout": "1m"}),
        ("--gpus 2 -- a b", {"command": ["a", "b"], "gpus": 2}),
        ("--replicas 2 -- 'a b c'", {"command": "a b", "args": ["c"], "replicas": 2}),
    ],
)
def test_python_asks_for_the_same(job_from, line, keywords):
    with pytest.raises(Reached) as reached:
        api.run(**keywords)
    assert reached.value.args[0] == job_from(f"run {line}")


@pytest.mark.parametrize(
    "keywords", [{}, {"job": "job.yaml", "command": "a"}, {"job": "job.yaml", "args": "--lr 1"}]
)
def test_python_refuses_what_is_unclear(job_from, keywords):
    with pytest.raises(InputError):
        api.run(**keywords)


@pytest.mark.parametrize(
    "line",
    [
        "job.yaml --timeout 1m -- --lr 'a b'",
        "--replicas 2 --framework torch --gpus 1 --setup make --set env.A=1 -- python a.py 'a b'",
        "--replicas 2 --framework tensorflow -- python a.py",
        "--replicas 2 --framework mindspore -- python a.py",
    ],
)
def test_the_bisect_that_is_advised_runs_the_same_job(job_from, line):
    job = job_from(f"run {line}")
    advice = advise(make_failure("cuda_illegal_access", "x"), job)
    again = job_from(re.search(r"bireme (bisect .*)", advice)[1])
    for key in ("roles", "framework", "env", "setup", "timeout"):
        assert getattr(again, key) == getattr(job, key)


@pytest.mark.parametrize("line", ["job.yaml -- --lr 1", "--gpus 1 -- python a.py"])
def test_the_run_that_is_advised_has_the_same_command(job_from, line):
    ((name, role),) = (job := job_from(f"run {line}")).roles.items()
    advice = advise(make_failure("cuda_illegal_access", "in embedding", role=name), job)
    again = job_from(re.search(r"bireme (run .*)", advice)[1]).roles[name]
    assert (again.command, again.resources) == (role.command, role.resources)
    assert again.placement


def repeat_command(bireme, folder, identity):
    return re.search(r"(?m)^bireme run .*", bireme("report", identity, cwd=folder).stdout)[0]


def test_arguments_hold_at_a_commit_detached_resumed_and_repeated(bireme, tmp_path):
    (tmp_path / "train.py").write_text(
        "import os, sys\nprint(sys.argv[1:])\nsys.exit(os.environ['BIREME_ATTEMPT'] == '0')\n"
    )
    roles = {
        "trainer": {"command": "set -o pipefail\npython train.py | tee /dev/null # note\n"},
        "judge": {"command": "echo judging", "framework": "none"},
    }
    write_job(tmp_path, {"roles": roles})
    git(tmp_path, "init")
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "-m", "First")
    (tmp_path / "train.py").write_text("print('not committed')")

    line = ["run", "job.yaml", "--commit", "HEAD", "--detach", "--json", "--", *WORDS]
    started = bireme(*line, cwd=tmp_path, code=0)
    assert "judge is a side process" in started.stderr
    identity = started.json["id"]
    wait_until(lambda: bireme("status", identity, "--json").json["state"] == "failed")
    resumed = bireme("resume", identity, "--json", code=0).json
    logs = [Path(replica["log"]).read_text() for replica in resumed["replicas"]]
    assert logs == [f"{WORDS}\n", "judging\n"]
    expected = ["bireme", "run", "job.yaml", "--commit", resumed["commit"][:12], "--", *WORDS]
    assert shlex.split(repeat_command(bireme, tmp_path, identity)) == expected
    planned = bireme("run", "job.yaml", "--dry-run", "--", "-x", cwd=tmp_path, code=0)
    assert "python train.py -x | tee" in planned.stdout


def test_a_command_needs_no_file_even_in_another_repository(bireme, tmp_path):
    (repo := tmp_path / "repo").mkdir()
    (repo / "train.py").write_text(
        "import os, sys\nprint(os.environ['RANK'], os.environ['WORLD_SIZE'], sys.argv[1:])\n"
    )
    git(repo, "init")
    git(repo, "add", ".")
    git(repo, "commit", "-m", "First")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    flags = ["--replicas", 2, "--framework", "torch", "--gpus", 1, "--repo", f"file://{repo}"]
    line = ["run", *flags, "--commit", "HEAD", "--json", "--", sys.executable, "train.py", *WORDS]
    result = bireme(*line, cwd=elsewhere, code=0).json
    for rank, replica in enumerate(result["replicas"]):
        assert Path(replica["log"]).read_text() == f"{rank} 2 {WORDS}\n"
    assert [len(replica["gpus"]) for replica in result["replicas"]] == [1, 1]
    repeat = repeat_command(bireme, elsewhere, result["id"])
    again = subprocess.check_output(repeat, shell=True, cwd=elsewhere, env=bireme.env, text=True)
    assert f"command.1 | 1 2 {WORDS}\n" in again
