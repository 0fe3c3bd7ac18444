"""Restarting a job or one replica, and resuming a run, with real processes."""

import signal
import subprocess
import sys
from pathlib import Path

from support.cli import wait_until, write_job
from support.git import git
from support.processes import marked

SERVER = """
import os, socket, subprocess
attempt = os.environ["BIREME_ATTEMPT"]
server = socket.create_server(("127.0.0.1", int(os.environ["BIREME_PORT"])))
# It would hold the port against the next start.
subprocess.Popen(["sleep", "1000"], pass_fds=[server.fileno()], start_new_session=True)
while True:
    client, _ = server.accept()
    if client.recv(1):
        client.sendall(attempt.encode())
        assert attempt == "2", f"broken in attempt {attempt}"
"""
CLIENT = """
import contextlib, os, socket, time
answer = b""
while answer != b"2":
    with contextlib.suppress(OSError):
        with socket.create_connection(os.environ["BIREME_ENDPOINTS_PSERVER"].split(":"), 0.5) as s:
            s.sendall(b"?")
            answer = s.recv(1)
    time.sleep(0.05)
"""


def history(result):
    return [
        (a["number"], a["replica"], a["state"], a["failure"] and a["failure"]["message"])
        for a in result["attempts"]
    ]


def test_a_replica_restarts_alone_at_its_endpoint_and_backs_off(bireme, tmp_path):
    pserver = {"command": ["python", "-c", SERVER], "max_restarts": 2, "restart_delay": "0.3s"}
    roles = {"pserver": pserver, "trainer": {"command": ["python", "-c", CLIENT]}}
    job = write_job(tmp_path, {"roles": roles, "env": {"MARK": tmp_path.name}})
    result = bireme.run(job)
    assert history(result) == [
        (0, None, "failed", "AssertionError: broken in attempt 0"),
        (1, "pserver.0", "failed", "AssertionError: broken in attempt 1"),
        (2, "pserver.0", "succeeded", None),
    ]
    assert [replica["attempt"] for replica in result["replicas"]] == [2, 0]
    assert result["replicas"][0]["started"] - result["attempts"][2]["started"] > 0.55
    assert "attempt 0" in Path(result["attempts"][0]["failure"]["log"]).read_text()
    assert not marked(tmp_path.name)
    spent = bireme.run(job, "--set", "roles.pserver.max_restarts=1", code=1)
    assert (spent["restarts"], spent["failure"]["role"]) == (1, "pserver")


def test_a_replica_is_the_cause_if_its_peers_die_of_its_restart(bireme, tmp_path):
    reset = "python -c 'raise ConnectionResetError(104, \"Connection reset by peer\")'"
    roles = {
        "pserver": {"command": "[ $BIREME_ATTEMPT = 1 ] || exit 9; touch back; sleep 1000"},
        "trainer": {"command": f"until [ -e back ]; do sleep 0.05; done; {reset}"},
    }
    roles["pserver"]["max_restarts"] = 1
    result = bireme.run(write_job(tmp_path, {"roles": roles}), code=1)
    assert [replica["part"] for replica in result["replicas"]] == ["cause", "echo"]
    assert result["failure"]["message"] == "Exited with code 9"


def test_a_trainer_that_hangs_is_restarted_while_its_peers_go_on(bireme, tmp_path):
    command = """
        if [ $BIREME_ATTEMPT = 1 ]; then touch again; exit; fi
        for n in $(seq 1000); do
          echo step $n; sleep 0.1; [ -e again ] && exit
          [ $BIREME_INDEX$n != 13 ] || sleep 1000
        done
    """
    roles = {"trainer": {"replicas": 2, "command": command, "max_restarts": 1}}
    result = bireme.run(write_job(tmp_path, {"roles": roles, "stall_timeout": "3s"}))
    first, second = result["attempts"]
    assert (first["failure"]["kind"], second["replica"]) == ("stalled", "trainer.1")
    assert [replica["attempt"] for replica in result["replicas"]] == [0, 1]


def test_every_attempt_keeps_its_failure_and_its_metrics(bireme, tmp_path):
    command = (
        "[ $BIREME_ATTEMPT = 2 ] || { echo loss 0.$((5 - BIREME_ATTEMPT)); exit 1$BIREME_ATTEMPT; }"
    )
    keys = {"max_restarts": 2, "metrics": {"loss": r"loss (\S+)"}, "expect": {"loss": "< 0.45"}}
    result = bireme.run(write_job(tmp_path, {"roles": {"t": {"command": command}}, **keys}))
    attempts = result["attempts"]
    assert [attempt["metrics"] for attempt in attempts] == [{"loss": 0.5}, {"loss": 0.4}, {}]
    assert [a["failure"]["message"] for a in attempts[:2]] == [
        f"Exited with code 1{n}" for n in "01"
    ]
    times = [attempt[key] for attempt in attempts for key in ("started", "ended")]
    assert (times, result["metrics"]["loss"]) == (sorted(times), 0.4)


def test_a_stop_ends_the_wait_for_a_restart(bireme, tmp_path):
    keys = {"max_restarts": 1, "restart_delay": "1h"}
    started = bireme.run(write_job(tmp_path, {"roles": {"t": {"command": "false"}}, **keys}), "-d")
    wait_until(lambda: bireme("status", started["id"], "--json").json["failure"])
    result = bireme("stop", started["id"], "--json", code=0, timeout=60).json
    assert (result["state"], result["restarts"]) == ("stopped", 0)


def test_a_restart_names_the_code_that_was_edited_and_no_output(bireme, tmp_path):
    (tmp_path / "train.py").write_text("")
    (tmp_path / "untouched.py").write_text("")
    command = "date > metrics.json.tmp; $EDIT; test $BIREME_ATTEMPT = 1"
    job = write_job(tmp_path, {"roles": {"t": {"command": command}}, "max_restarts": 1})
    assert bireme.run(job)["warnings"] == []
    (warning,) = bireme.run(job, "--set", "env.EDIT=eval sleep 0.05; touch train.py")["warnings"]
    assert warning.endswith("changed since the launch: train.py.")


COUNT = "echo $BIREME_ATTEMPT >> $BIREME_OUTPUT/seen; echo started; "


def seen(result):
    return Path(result["folder"], "output/seen").read_text().split()


def test_resume_goes_on_after_a_failure_a_stop_and_a_killed_command(bireme, tmp_path):
    command = COUNT + "case $BIREME_ATTEMPT in 0) exit 4;; 1|2) sleep 1000;; esac"
    identity = bireme.run(write_job(tmp_path, {"roles": {"t": {"command": command}}}), code=1)["id"]
    for number in (signal.SIGINT, signal.SIGKILL):
        process = bireme.start("resume", identity)
        assert any("started" in line for line in process.stdout)
        assert "still running" in bireme("resume", identity, code=2).stderr
        process.send_signal(number)
        bireme.finish(process)
    assert bireme("resume", identity, "-d", "--json", code=0).json["state"] == "pending"
    result = wait_until(lambda: (r := bireme("status", identity, "--json").json)["ended"] and r)
    assert (result["state"], result["failure"], seen(result)) == ("succeeded", None, list("0123"))
    ends = [(a["state"], a["failure"] and a["failure"]["kind"]) for a in result["attempts"]]
    assert ends == [
        ("failed", "exit"),
        ("stopped", None),
        ("failed", "controller_lost"),
        ("succeeded", None),
    ]
    assert "has succeeded" in bireme("resume", identity, code=2).stderr
    assert "is for a bisect" in bireme("resume", identity, "--max-runs", 3, code=2).stderr


def test_resume_runs_the_commit_that_was_launched(bireme, tmp_path):
    roles = {"t": {"command": COUNT + "cat version; test $BIREME_ATTEMPT = 1"}}
    job = write_job(tmp_path, {"roles": roles})
    git(tmp_path, "init", "-q")
    for version in ("launched", "later"):
        (tmp_path / "version").write_text(version)
        git(tmp_path, "add", ".")
        git(tmp_path, "commit", "-qm", version)
        if version == "launched":
            failed = bireme.run(job, "--commit", "HEAD", cwd=tmp_path, code=1)
    program = (
        f"import bireme; print(open(bireme.resume_run({failed['id']!r}).replicas[0].log).read())"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], env=bireme.env, cwd="/", capture_output=True
    )
    assert done.stdout.split() == [b"started", b"launched"], done.stderr
