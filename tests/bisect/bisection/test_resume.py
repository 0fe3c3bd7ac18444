"""The journal: stopping, resuming, detaching, and what is shown and stored meanwhile."""

import json
import os
import pty
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from bireme_bisect.isolation.environment import differences, fingerprint
from bireme_jobs.spec import JobSpec, Role
from support.cli import wait_until

FLAGS = ("--no-priors", "--good", "c0", "--bad", "main", "--deterministic")
TEST = ("--", "grep", "-qx", "good", "state")


@pytest.fixture(autouse=True)
def history(repo):
    repo.line(64, lambda i: {"state": "bad" if i >= 21 else "good"})


@pytest.fixture
def gated(tmp_path):
    """A test that logs its commits, and whose fourth run hangs."""
    log = tmp_path / "ran"
    log.touch()
    script = f"echo $(cat number) >> {log}; [ $(wc -l < {log}) != 4 ] || sleep 500; "
    return ("--", script + "grep -qx good state"), lambda: log.read_text().split()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda n: n.name)
def test_resume_after_a_signal_repeats_no_finished_run(bireme, answer, repo, gated, number):
    command, ran = gated
    process = bireme.start("bisect", "--json", *FLAGS, *command, cwd=repo.path)
    identity = process.stderr.readline().split()[1].rstrip(":")
    wait_until(lambda: len(ran()) == 4)
    assert "still running" in answer("resume", identity, code=2)["error"]["message"]
    process.send_signal(number)
    output, _ = process.communicate()
    if number == signal.SIGINT:
        assert (process.returncode, json.loads(output)["state"]) == (130, "stopped")
    status = answer("status", identity)
    assert (status["state"], status["runs"]) == ("stopped", 3)

    # The branch moves on, but the bisect keeps the ends that it began with.
    repo.commit("later", {"state": "good"})
    result = answer("resume", identity)
    assert result["culprits"][0]["commit"] == repo["c21"]
    finished = ran()[:3] + ran()[4:]
    assert len(set(finished)) == len(finished) == result["runs"]
    assert answer("resume", identity) == result
    assert len(ran()) == result["runs"] + 1


def test_a_spent_budget_ranks_the_candidates_and_can_be_renewed(answer, bisect, repo):
    result = bisect(*FLAGS, "--max-runs=3", "-j2", *TEST, code=1)
    assert (result["outcome"], result["reason"], result["runs"]) == ("inconclusive", "max_runs", 3)
    assert repo["c21"] in result["candidates"]
    identity = result["id"]
    assert "has made 3" in answer("resume", identity, "--max-runs=2", code=2)["error"]["message"]
    assert answer("resume", identity, "--max-runs=4", "-j1", code=1)["runs"] == 4
    assert answer("resume", identity, code=1)["runs"] == 7
    assert answer("resume", identity, "--max-runs=50")["culprits"][0]["commit"] == repo["c21"]


def test_another_environment_is_refused_until_it_is_accepted(answer, bisect, repo):
    command = ("--", ": $MODE; grep -qx good state")
    result = bisect(*FLAGS, "--max-runs=2", *command, env={"MODE": "x"}, code=1)
    assert "--max-runs" not in result["command"]
    assert "$MODE is gone" in answer("resume", result["id"], code=2)["error"]["message"]
    accepted = answer("resume", result["id"], "--accept-environment", code=1)
    assert accepted["runs"] == 4 and accepted["history"][:2] == result["history"]
    assert answer("resume", result["id"], "--max-runs=50")["culprits"][0]["commit"] == repo["c21"]


def test_what_counts_as_another_environment(repo):
    repo.write({"one/prog": "#!/bin/sh", "two/prog": "#!/bin/sh"})
    role = Role("A=1 prog ${MODE:-} $TOKEN $OWN $PWD", env={"OWN": "1"})
    job = JobSpec("j", {"r": role}, str(repo.path), secrets=("TOKEN",))
    names = ("PATH", "MODE", "TOKEN", "OWN", "PWD", "UNNAMED")
    one, two = (dict.fromkeys(names, value) for value in ("one", "two"))
    before = fingerprint(job, one, "salt")
    assert differences(before, fingerprint(job, {**two, "VIRTUAL_ENV": "/v"}, "salt")) == [
        "$MODE differs",
        "$VIRTUAL_ENV is new",
        "the program prog differs",
    ]
    assert not {*before.values()} & {*fingerprint(job, one, "pepper").values()}


def test_resume_needs_the_repository_but_not_the_folder_that_it_began_in(answer, bisect, new_repo):
    repo = new_repo("other").line(4, lambda i: {"sub/a": str(i // 3), "sub/state": str(i >= 3)})
    flags = (*FLAGS, "--path=a", "--max-runs=2", "--", "grep", "False", "state")
    identity = bisect(*flags, cwd=repo.path / "sub", code=1)["id"]
    moved = repo.path.rename(repo.path.with_name("moved"))
    assert "has moved or is gone" in answer("resume", identity, code=2)["error"]["message"]
    shutil.rmtree(moved.rename(repo.path) / "sub")
    assert answer("resume", identity)["culprits"][0]["commit"] == repo["c3"]


def test_max_time_cancels_a_run_that_outlasts_it(bisect):
    result = bisect(*FLAGS, "--max-time=1s", "--", "sleep", "500", code=1)
    assert (result["reason"], result["runs"]) == ("max_time", 0)


def test_detach_stop_and_resume_in_the_background(answer, bisect, repo, gated):
    command, ran = gated
    identity = bisect(*FLAGS, "--detach", *command)["id"]
    wait_until(lambda: len(ran()) == 4)
    assert answer("status", identity)["state"] == "running"
    answer("stop", identity)
    assert answer("status", identity)["state"] == "stopped"
    answer("resume", identity, "--detach")
    wait_until(lambda: answer("status", identity)["state"] == "finished")
    assert answer("status", identity)["culprits"][0]["commit"] == repo["c21"]
    assert answer("status", f"{identity}.1")["commit"] == repo["main"]


def test_secrets_and_inherited_variables_are_not_stored(bisect, repo):
    env = {"TOKEN": "secret-7f3a9", "INHERITED": "inherited-51c0d"}
    command = '[ -n "$TOKEN" -a -n "$INHERITED" ] && grep -qx good state'
    result = bisect(*FLAGS, "--set", "secrets=[TOKEN]", "--", command, env=env)
    assert result["culprits"][0]["commit"] == repo["c21"]
    files = [path for path in Path(result["folder"]).rglob("*") if path.is_file()]
    stored = b"".join(path.read_bytes() for path in files)
    assert b"TOKEN" in stored
    assert not any(value.encode() in stored for value in env.values())


def test_a_journal_from_a_later_version_is_refused(answer, bisect):
    result = bisect(*FLAGS, "--max-runs=1", *TEST, code=1)
    with Path(result["folder"], "journal.jsonl").open("a") as journal:
        journal.write('{"record": "trial", "format": 99}\n')
    assert "format 99" in answer("resume", result["id"], code=2)["error"]["message"]


def test_progress_is_plain_lines_off_a_terminal_and_the_command_repeats(
    bireme, answer, bisect, repo
):
    repo.git("commit", "-q", "--amend", "-m", "[bold]x \x1b[2J")
    flags = ("--good", "main~1", "--bad", "main", "--deterministic", "--", "grep", "62", "number")
    output, progress = bireme.start("bisect", *flags, cwd=repo.path).communicate()
    assert f"Culprit: {repo['main'][:12]} [bold]x" in output
    assert f"{repo['main'][:7]}  fail" in progress and "1 left" in progress
    assert "\x1b" not in output + progress
    words = shlex.split(answer("status", progress.split()[1].rstrip(":"))["command"])
    assert words[:2] == ["bireme", "bisect"]
    assert bisect(*words[2:])["culprits"][0]["commit"] == repo["main"]


def test_progress_is_live_on_a_terminal(bireme, repo):
    ours, theirs = pty.openpty()
    arguments = ("bisect", *FLAGS[:-1], "--", "sleep 0.05; grep -qx good state")
    process = bireme.start(*arguments, cwd=repo.path, env={"TERM": "xterm"}, stderr=theirs)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal:
        try:
            while block := terminal.read(4096):
                shown += block
        except OSError:
            pass
    assert "Culprit" in process.communicate()[0]
    for part in (b" left", b"suspect ", b"% before", b" to go", b"running ", b"\x1b[2K"):
        assert part in shown


def test_the_python_function(bireme, repo):
    code = f"""
import bireme, pathlib
seen = []
result = bireme.bisect(
    command="grep -qx $WORD state", set={{"env.WORD": "good"}}, good="c0", bad="main",
    repo=pathlib.Path({str(repo.path)!r}), deterministic=True, progress=seen.append,
)
print(result.culprits[0].commit, seen[0].runs, seen[-1] == result)
"""
    output = subprocess.check_output([sys.executable, "-c", code], env=bireme.env, text=True)
    assert output.split() == [repo["c21"], "0", "True"]


def test_a_run_that_the_cluster_loses_is_run_again(bireme, repo, gated, tmp_path):
    (_, script), ran = gated
    # The command's parent is the process that watches over it on its node.
    script = f"echo $PPID > {tmp_path}/parent; {script}"
    process = bireme.start("bisect", "--json", *FLAGS, "--", script, cwd=repo.path)
    wait_until(lambda: len(ran()) == 4)
    os.kill(int((tmp_path / "parent").read_text()), signal.SIGKILL)
    result = bireme.finish(process, code=0).json
    assert (result["culprits"][0]["commit"], result["cluster_faults"]) == (repo["c21"], 1)
    assert ran()[3] == ran()[4]
