import json
import os
import pty
import re
import signal
import socket
import time

import pytest

from bireme.reporting import report
from bireme.stored import patiently
from bireme.views.terminal.live import Live
from bireme_jobs.errors import ClusterError
from bireme_jobs.failures.model import Diagnosis
from bireme_jobs.failures.signature import make_failure
from bireme_launcher.cluster.remote.calls import RemoteLocation
from bireme_launcher.store import events, layout
from bireme_launcher.store.files import read_json, write_json
from bireme_launcher.store.vitals import Vitals, write_vitals
from support.cli import write_job


def read_until(stream, words):
    return next(line for line in stream if words in line)


def test_a_long_table_keeps_the_most_silent_of_each_role(command, staged):
    run = staged({"pserver": 20, "trainer": 40})
    vitals = {name: Vitals(None, 9000, 2**20) for name in run.names[:20]}
    vitals |= {name: Vitals(500, 0, 2**30) for name in run.names[20:]}
    write_vitals(run.entry.path, vitals | {"trainer.37": Vitals(41, 7200, 3 * 2**30)})
    run.record(events.Measured, "trainer.37", "loss", 0.25, 1)
    shown = command("status", code=0).stdout
    assert re.search(r"trainer\.37 +running +\S+ +41 +2h0\dm +3\.0 GiB +loss 0\.25\n", shown)
    assert "and 44 more" in shown


def test_the_first_error_is_not_hidden_by_later_ones(command, staged):
    run = staged({"trainer": 3})
    run.fail("trainer.1", "ValueError: the [red]real\x1b[2J one")
    for name in ["trainer.0", "trainer.2"] * 15:
        run.restart(name)
        run.fail(name, "OSError: no checkpoint")
    for letter in "abcdefghijklmnopqrstuvwxyz":
        run.restart()
        run.fail("trainer.0", f"{letter}Error")
    run.finish("failed")
    shown = command("status", code=0).stdout
    assert re.search(r"\n0 .* 5\.0s +trainer\.1 +ValueError: the \[red\]real one\n", shown)
    assert re.search(r"\n1-30 +trainer\.0,2 .* trainer\.0,2 +OSError: no checkpoint\n", shown)
    assert re.search(r"\n31 +the job .* aError\n", shown)
    assert "and 19 more" in shown
    written = report(run.id).markdown
    assert "ValueError: the [red]real" in written
    assert "| 1-30 | trainer.0,2 |" in written


def test_a_real_run_ends_with_its_earlier_attempts_and_a_hint_if_it_left_output(bireme, tmp_path):
    script = 'cd $BIREME_OUTPUT; [ -e saved ] && exit 4; touch saved; echo "KeyError: 7"; exit 1'
    job = write_job(tmp_path, {"max_restarts": 1, "roles": {"trainer": {"command": script}}})
    shown = bireme("run", job, "--quiet", code=1).stdout.partition("Earlier attempts:")[2]
    assert re.search(r"trainer\.0 .*KeyError: 7", shown)
    assert "`bireme resume " in shown
    assert "resume" not in bireme("run", job, "--set", "roles.trainer.command=false").stdout[-200:]


@pytest.mark.parametrize("skew", [-86_400 * 400, 86_400])
def test_another_clock_does_not_change_how_long_it_has_run(command, staged, skew):
    staged({"trainer": 1}, clock=time.time() + skew)
    shown = command("status", code=0).stdout
    assert re.search(r"running for (\d+\.\ds|\dm\d\ds)\n", shown)


def test_the_pause_before_a_resume_is_not_running_time(command, staged):
    run = staged({"trainer": 1})
    path = run.entry.path / "entry.json"
    write_json(path, read_json(path) | {"created": run.entry.created - 86_400})
    run.record(events.Ended, "stopped")
    run.now += 86_400
    run.record(events.Resumed)
    run.record(events.Planned, (events.ReplicaAssignment("trainer", 0, "10.0.0.1", ()),), ())
    run.restart()
    assert re.search(r"running for (\d+\.\ds|\dm\d\ds),", command("status", code=0).stdout)


def test_watch_tells_each_stage_and_ctrl_c_leaves_the_run_alone(command, staged):
    run = staged({"trainer": 2})
    piped, as_json = (command.start("status", "-w", *words) for words in ([], ["--json"]))
    # A suite that runs in the background hands down an ignored SIGINT.
    ended = command.start(
        "status", "-w", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    read_until(ended.stdout, "has been running")
    ended.send_signal(signal.SIGINT)
    assert command.finish(ended, code=130).stderr.strip() == ""
    assert not run.entry.stop_requested
    read_until(piped.stdout, "has been running")
    run.fail("trainer.1", "KeyError: 1")
    run.restart("trainer.1")
    read_until(piped.stdout, "with 1 restart")
    run.finish("succeeded")
    read_until(piped.stdout, "succeeded")
    assert "\x1b" not in command.finish(piped, code=0).stdout
    assert command.finish(as_json, code=0).json["state"] == "succeeded"


def test_on_a_terminal_watch_redraws_within_the_screen(command, staged):
    run = staged({"trainer": 64})
    ours, theirs = pty.openpty()
    screen = {"TERM": "xterm", "LINES": "20", "COLUMNS": "80"}
    process = command.start("status", "--watch", stdout=theirs, env=screen)
    seen = b""
    while seen.count(b"has been running") < 2:
        seen += os.read(ours, 4096)
    assert seen.partition(b"has been running")[0].count(b"\n") < 20
    assert b"\x1b[1A" in seen
    run.finish("stopped")
    while b"Its files are in" not in seen:
        seen += os.read(ours, 4096)
    command.finish(process, code=0)
    os.close(ours)
    os.close(theirs)


def test_watch_follows_a_sweep_to_its_end(bireme, tmp_path):
    job = write_job(tmp_path, {"roles": {"trainer": {"command": "sleep 1"}}})
    identity = bireme("sweep", job, "--over", "env.N=1,2", "-d", "--json", code=0).json["id"]
    assert "env.N" in bireme("status", identity, "-w", code=0).stdout
    assert bireme("status", identity, "--json").json["state"] == "finished"


@pytest.mark.parametrize("words", [("status", "--watch"), ("logs", "--follow")])
def test_following_outlasts_a_cluster_that_is_out_of_reach(command, staged, words):
    run = staged({"trainer": 1})
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        path, away = run.entry.path / "entry.json", run.entry.path / layout.AWAY
        write_json(path, read_json(path) | {"address": f"127.0.0.1:{deaf.getsockname()[1]}"})
        write_json(away, RemoteLocation("node", "/runs/staged"))
        run.entry.unlock()
        process = command.start(*words)
        assert "trying again" in read_until(process.stderr, "out of reach")
        # As when another command has brought it home.
        run.finish("succeeded")
        away.unlink()
        command.finish(process, code=0)


def test_a_lost_link_is_told_once_and_so_is_its_return(monkeypatch):
    monkeypatch.setattr("bireme.stored._RETRY_SECONDS", 0)
    answers, said = [True, None, None, False], []

    def refresh():
        if (answer := answers.pop(0)) is None:
            raise ClusterError("no route.")
        return answer

    going = patiently(refresh, said.append)
    assert [going() for _ in range(4)] == [True, True, True, False]
    assert said == [
        "the cluster is out of reach (no route); trying again",
        "the cluster answers again",
    ]


def test_the_live_view_tells_of_restarts_and_saving(capsys):
    failed = Diagnosis(make_failure("exception", "KeyError", role="trainer", index=1))
    with Live(stderr=False) as live:
        for event in (
            events.Resumed(),
            events.Started("pserver.0"),
            events.Diagnosed(failed, alone=True),
            events.Delayed(4, "trainer.1"),
            events.Attempted(1, "trainer.1"),
            events.Diagnosed(failed),
            events.Saving("pserver.0", "model\x1b[2J.pt"),
            events.Delayed(90),
        ):
            live.event(event)
    assert capsys.readouterr().out.replace("bireme: ", "").splitlines() == [
        "resuming the run, with its output so far",
        "trainer.1 failed: KeyError",
        "trainer.1 starts again in 4.0s",
        "restarting trainer.1 alone (restart 1)",
        "trainer.1 failed: KeyError; stopping the rest",
        "waiting for pserver.0 to finish writing model.pt",
        "the job starts again in 1m30s",
    ]


@pytest.mark.parametrize(
    ("text", "lines", "tail"),
    [
        ("a\nb\nc\n", 2, "b\nc\n"),
        ("a\nb\nc", 2, "b\nc"),
        ("\n\na\n", 2, "\na\n"),
        ("a\n", 9, "a\n"),
        ("a\n", 0, ""),
        ("", 1, ""),
        pytest.param(
            "a\nb\n" + "c" * 3_000_000 + "\n", 2, "b\n" + "c" * 3_000_000 + "\n", id="big"
        ),
    ],
)
def test_tail(command, staged, text, lines, tail):
    staged({"trainer": 1}).write("trainer.0", text)
    assert command("logs", "last", "trainer.0", "-n", lines, code=0).stdout == tail
    assert command("logs", "--tail", lines, "--json", code=0).json["logs"][0]["tail"] == tail


def test_logs_are_each_replicas_latest_and_are_followed_into_new_ones(command, staged):
    run = staged({"trainer": 2})
    run.write("trainer.0", "old\nsteady\n")
    run.write("trainer.1", "first life\n")
    run.restart("trainer.1")
    run.write("trainer.1", "second life\n")
    assert command("logs", "-n", 1).stdout == "trainer.0 | steady\ntrainer.1 | second life\n"
    assert [log["attempt"] for log in json.loads(command("logs", "--json").stdout)["logs"]] == [
        0,
        1,
    ]
    assert "first life" in command("logs", "--attempt", 0).stdout
    process = command.start("logs", "-f", "-n", 1)
    read_until(process.stdout, "second life")
    run.write("trainer.1", "cut short")
    for life in ("third", "fourth"):
        run.restart("trainer.1")
        run.write("trainer.1", f"{life}\nlife\n")
    run.finish("succeeded")
    rest = command.finish(process, code=0).stdout.replace("trainer.1 | ", "")
    assert rest == "cut short\nthird\nlife\nfourth\nlife\n"
