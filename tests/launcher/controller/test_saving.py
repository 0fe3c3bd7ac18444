""" "Succeeded" means that the work is safe: how services are stopped, with real processes."""

import re
import signal
import sys
import textwrap
from pathlib import Path

import pytest

from support.cli import write_job

PRELUDE = """
import os, signal, sys, time
out = os.environ["BIREME_OUTPUT"]
def on_sigterm(handler): signal.signal(signal.SIGTERM, handler)
def serve(): print("serving"); time.sleep(1000)
def trickle(file, pieces):
    for _ in range(pieces): file.write(bytes(1000)); time.sleep(0.1)
def shard(): return open(out + "/shard.bin", "wb", buffering=0)
"""


def run(bireme, tmp_path, server, code, command="python pserver.py", **role):
    (tmp_path / "pserver.py").write_text(PRELUDE + textwrap.dedent(server))
    roles = {
        "pserver": {"command": command, "ready": {"log": "serving"}, **role},
        "trainer": {"command": "true", "depends_on": ["pserver"]},
    }
    return bireme.run(write_job(tmp_path, {"roles": roles, "max_restarts": 2}), code=code)


def saved(result):
    return Path(result["folder"], "output/shard.bin").stat().st_size


def blamed(result):
    assert (result["failure"]["role"], result["restarts"]) == ("pserver", 0)
    return result["failure"]["kind"], result["failure"]["message"]


def test_a_save_on_sigterm_may_take_longer_than_the_default_grace(bireme, tmp_path):
    server = "on_sigterm(lambda *_: sys.exit(trickle(shard(), 65))); serve()"
    result = run(bireme, tmp_path, server, 0)
    assert (saved(result), result["warnings"]) == (65_000, [])


@pytest.mark.parametrize(
    "command", ["python pserver.py | tee log", "exec > >(tee log); python pserver.py"]
)
def test_a_tee_outlasts_the_save_that_prints_to_it(bireme, tmp_path, command):
    handler = "time.sleep(0.3), print('saving'), trickle(shard(), 2), sys.exit()"
    assert (
        saved(run(bireme, tmp_path, f"on_sigterm(lambda *_: ({handler})); serve()", 0, command))
        == 2000
    )


def test_sigterm_waits_for_a_save_that_is_under_way(bireme, tmp_path):
    server = "file = shard(); print('serving'); trickle(file, 15); file.close(); time.sleep(1000)"
    result = run(bireme, tmp_path, server, 0)
    assert (saved(result), result["replicas"][0]["signal"]) == (15_000, "SIGTERM")


def test_sigterm_waits_for_a_save_of_many_small_files(bireme, tmp_path):
    server = """
        for n in range(12):
            with open(f"{out}/{n}.bin", "wb") as file: file.write(bytes(9))
            print("serving"); time.sleep(0.1)
        shard().close(); time.sleep(1000)
    """
    assert saved(run(bireme, tmp_path, server, 0)) == 0


def test_a_service_that_still_computes_is_not_interrupted_before_it_opens_its_file(
    bireme, tmp_path
):
    server = """
        print("serving"); end = time.process_time() + 0.5
        while time.process_time() < end: pass
        shard().write(bytes(7)); time.sleep(1000)
    """
    assert saved(run(bireme, tmp_path, server, 0, stop_grace="1m")) == 7


@pytest.mark.parametrize(
    "server",
    [
        "file = shard(); print('serving'); trickle(file, 10**6)",
        "file = shard(); file.write(bytes(9)); serve()",
        "signal.signal(signal.SIGTERM, signal.SIG_IGN); f = shard(); f.write(bytes(9)); serve()",
    ],
    ids=["endless", "stuck", "deaf"],
)
def test_a_save_that_is_cut_fails_the_run_and_is_not_restarted(bireme, tmp_path, server):
    result = run(bireme, tmp_path, server, 1, stop_grace="0.5s")
    assert blamed(result) == ("save_cut", "It was ended in the middle of writing shard.bin")


def test_a_handler_that_is_killed_before_it_is_done_fails_the_run(bireme, tmp_path):
    server = "on_sigterm(lambda *_: time.sleep(1000)); serve()"
    kind, message = blamed(run(bireme, tmp_path, server, 1, stop_grace="0.3s"))
    assert (kind, message.startswith("It caught SIGTERM")) == ("save_cut", True)


@pytest.mark.parametrize("command", ["python pserver.py", "python pserver.py; echo bye"])
@pytest.mark.parametrize(
    ("handler", "message"),
    [("open(out + '/no/shard', 'w')", "FileNotFoundError"), ("sys.exit(3)", "code 3")],
)
def test_a_service_that_fails_as_it_stops_fails_the_run(
    bireme, tmp_path, command, handler, message
):
    result = run(bireme, tmp_path, f"on_sigterm(lambda *_: {handler}); serve()", 1, command)
    assert message in blamed(result)[1]


@pytest.mark.parametrize(
    "server",
    [
        "serve()",
        "on_sigterm(lambda number, _: sys.exit(number)); serve()",
        "on_sigterm(signal.default_int_handler); serve()",
        "on_sigterm(lambda *_: sys.exit(print('ERROR: told to stop'))); serve()",
        "files = [open(f'{out}/{n}', 'wb', 0) for n in ('a.log', 'events.out.tfevents.1')]\n"
        "print('serving')\n"
        "while True: [file.write(bytes(9)) for file in files]; time.sleep(0.05)",
        "file = open(out + '/rates.csv', 'a', 1); print('1,2', file=file); print('serving')\n"
        "while True: print('1,2', file=file); time.sleep(0.05)",
    ],
    ids=["killed", "exit 15", "unwinds", "complains", "logs", "appends"],
)
def test_an_ordinary_stop_stays_quiet(bireme, tmp_path, server):
    assert run(bireme, tmp_path, server, 0)["warnings"] == []


def test_a_stop_names_the_handlers_that_may_not_have_saved(bireme, tmp_path):
    handlers = {
        "saves": "lambda *_: sys.exit(shard().close())",
        "leaves": "lambda *_: sys.exit(143)",
        "unwinds": "signal.default_int_handler",
        "dies": "signal.SIG_DFL",
        "fails": "lambda *_: open(out + '/no/shard', 'w')",
        "hangs": "lambda *_: time.sleep(1000)",
    }
    roles = {
        name: {"command": [sys.executable, "-c", f"{PRELUDE}on_sigterm({handler}); serve()"]}
        for name, handler in handlers.items()
    }
    roles["hangs"]["stop_grace"] = "0.3s"
    process = bireme.start("run", write_job(tmp_path, {"roles": roles, "stop_grace": "1m"}))
    for _ in roles:
        assert any("serving" in line for line in process.stdout)
    process.send_signal(signal.SIGINT)
    said = "".join(bireme.finish(process, code=130).output.split())
    assert sorted(
        re.findall(r"(hangs|fails|saves|leaves|unwinds|dies)\.0maynothavesaved", said)
    ) == [
        "fails",
        "hangs",
    ]
    assert "SIGTERM,andfailed:FileNotFoundError" in said


def test_a_role_outlasts_those_that_depend_on_it(bireme, tmp_path):
    def service(name, *needs):
        note = f"sleep 0.{3 * len(needs)}; echo {name} >> order; exit 0"
        command = f"trap '{note}' TERM; echo up; while :; do sleep 0.05; done"
        return {"command": command, "service": True, "ready": {"log": "up"}, "depends_on": [*needs]}

    roles = {"store": service("store"), "cache": service("cache", "store")}
    roles["front"] = service("front", "cache", "store")
    roles["trainer"] = {"command": "exit $CODE", "depends_on": ["front"]}
    job = write_job(tmp_path, {"roles": roles, "stop_grace": "1m"})
    for code in (0, 1):
        bireme.run(job, "--set", f"env.CODE={code}", code=code)
    assert (tmp_path / "order").read_text().split() == ["front", "cache", "store"] * 2


def test_a_save_that_a_finished_trainer_left_in_the_background_is_awaited(bireme, tmp_path):
    (tmp_path / "save.py").write_text(PRELUDE + "f = shard(); open('open', 'w'); trickle(f, 25)")
    command = "setsid python save.py >/dev/null 2>&1 & until [ -e open ]; do sleep 0.02; done"
    job = write_job(tmp_path, {"roles": {"trainer": {"command": command}}})
    assert saved(bireme.run(job)) == 25_000


def test_one_trainers_crash_does_not_cut_anothers_checkpoint(bireme, tmp_path):
    (tmp_path / "save.py").write_text(
        PRELUDE + "f = shard(); open('open', 'w'); trickle(f, 10); f.close(); time.sleep(1000)"
    )
    roles = {
        "saver": {"command": "python save.py"},
        "crasher": {"command": "until [ -e open ]; do sleep 0.02; done; exit 1"},
    }
    result = bireme.run(write_job(tmp_path, {"roles": roles, "stop_grace": "1m"}), code=1)
    assert (saved(result), result["failure"]["role"]) == (10_000, "crasher")
