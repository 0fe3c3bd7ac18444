import pytest

import bireme as api
from bireme_jobs.failures.diagnose import diagnose
from bireme_jobs.failures.dumps import Dump
from bireme_launcher.store import events
from support import ROOT
from support.cli import wait_until, write_job

TRAIN = """\
import multiprocessing, os, sys, threading, time

def rest():
    print("resting", file=sys.stderr, flush=True); time.sleep(600)
def feed(): rest()
def load(): rest()
def reduce(): rest()
def 读():
    rest()

multiprocessing.get_context("fork").Process(target=load, daemon=True).start()
threading.Thread(target=feed, daemon=True).start()
读() if os.environ["BIREME_INDEX"] == "2" else reduce()
"""


def whole(shown):
    first = (
        "trainer.2  <- differs from the rest\n  main thread\n"
        "    rest (train.py:4)\n    读 (train.py:9)\n    <module> (train.py:13)\n  thread\n"
    )
    return shown.startswith(first) and "\ntrainer.0-1,3\n  main thread\n" in shown and shown


def test_like_ranks_are_grouped_and_the_job_goes_on(bireme, tmp_path, monkeypatch):
    (tmp_path / "train.py").write_text(TRAIN)
    roles = {
        "trainer": {"replicas": 4, "command": "python train.py"},
        "shell": {"command": "sleep 600"},
        "isolated": {"command": "python -I -c 'import time; time.sleep(600)'"},
    }
    identity = bireme.run(write_job(tmp_path, {"roles": roles}), "--detach")["id"]
    try:
        wait_until(lambda: bireme("logs", identity).stdout.count("resting") == 12)
        # On a busy machine, the dumps of a parent and its child may be shuffled.
        shown = wait_until(lambda: whole(bireme("stacks", identity, code=0).stdout), 240)
        assert "  child process\n    rest (train.py:4)\n    load (train.py:6)\n" in shown
        assert "No stacks from shell.0, isolated.0. A replica writes none if" in shown

        found = bireme("stacks", identity, "trainer.1", "--json", code=0).json
        assert ([g["replicas"] for g in found["groups"]], found["missing"]) == ([["trainer.1"]], {})
        monkeypatch.setenv("BIREME_HOME", str(bireme.home))
        assert api.stacks(identity, "shell") == api.Stacks(identity, (), {"shell.0": "wrote_none"})
        assert "Did you mean" in bireme("stacks", identity, "traner", code=2).stderr
        replicas = bireme("status", identity, "--json").json["replicas"]
        assert [replica["ended"] for replica in replicas] == [None] * 6
    finally:
        bireme("stop", identity)
    assert "has ended" in bireme("stacks", identity, code=2).stderr


def test_a_sweep_points_to_its_running_runs(bireme, tmp_path):
    job = write_job(tmp_path, {"roles": {"trainer": {"command": "sleep 600"}}})
    identity = bireme("sweep", job, "--over", "env.N=1,2", "-d", "--json", code=0).json["id"]
    try:
        wait_until(lambda: f"bireme stacks {identity}." in bireme("stacks", identity).stderr)
    finally:
        bireme("stop", identity)
    assert "none of its runs is going on" in bireme("stacks", identity, code=2).stderr


def test_a_run_that_waits_says_for_what(command, staged):
    run = staged({"trainer": 1})
    run.fail("trainer.0", "KeyError")
    run.record(events.Waiting, "8 GPUs")
    assert "running now: it is waiting for 8 GPUs" in command("stacks", code=2).stderr


def stack(heading, *functions):
    frames = "".join(f'  File "/w/a.py", line 1 in {function}\n' for function in functions)
    return f"{heading} (most recent call first):\n{frames}"


ALL_AT_ONCE = (
    stack("Thread 0x00007f02", "feed", "_bootstrap")
    + "\n"
    + stack("Thread 0x00007f03", "feed", "_bootstrap")
    + "\n"
    + stack("Current thread 0x00007f01", "step", "<module>")
    + stack("Current thread 0x00007f01", "load", "<module>")
)
ONE_BY_ONE = (
    stack("Stack", "step", "<module>")
    + stack("Stack", "feed", "_bootstrap") * 2
    + stack("Stack", "load", "<module>")
)


@pytest.mark.parametrize("text", [ALL_AT_ONCE, ONE_BY_ONE], ids=["at once", "one by one"])
def test_a_dump_is_read_amid_other_output_as_it_comes(tmp_path, text):
    noise = 'step 1\nstep 2\nstep 3\n  File "b.py", line 2, in caught\n'
    mixed = "\r 12%|#2 | 60/500" + text.replace("in step\n", f"in step\n{noise}") + noise
    log = tmp_path / "log"
    log.write_text(text)
    dump = Dump(log, len(text))
    for start in range(0, len(mixed), 7):
        with log.open("a") as file:
            file.write(mixed[start : start + 7])
        dump.read()
    assert [(t.process, t.main, [f.function for f in t.frames]) for t in dump.threads()] == [
        (0, True, ["step", "<module>"]),
        (0, False, ["feed", "_bootstrap"]),
        (0, False, ["feed", "_bootstrap"]),
        (1, True, ["load", "<module>"]),
    ]


@pytest.mark.parametrize("text", [ALL_AT_ONCE, ONE_BY_ONE], ids=["at once", "one by one"])
def test_a_dump_changes_no_diagnosis(tmp_path, text):
    log, dump = tmp_path / "trainer.0.log", text.encode() * 3
    for sample in (ROOT / "tests/jobs/failures/logs").glob("*.log"):
        plain = sample.read_bytes()
        if plain.endswith(b"Fatal Python error: Aborted\n"):  # stacks right here are the crash's
            continue
        log.write_bytes(plain)
        before = diagnose([log])
        log.write_bytes(dump + plain + dump)
        assert diagnose([log]) == before, sample.name
