"""Noticing trouble early, and naming who began it, with real processes."""

import resource
import sys
from pathlib import Path

import pytest

from bireme_launcher.controller.steps import last_counts
from support.cli import write_job

STEPS = """
    for n in $(seq $STEPS); do
      [ $BIREME_INDEX = 2 ] || echo "step $n"; sleep 0.1
      [ $BIREME_INDEX.$n != 1.5 ] || eval "$THEN"
    done
"""


@pytest.mark.parametrize("then", ["sleep 1000", "while :; do echo retrying; sleep 0.1; done"])
def test_a_trainer_that_stops_stepping_while_its_peers_go_on_has_stalled(bireme, tmp_path, then):
    job = {"roles": {"trainer": {"replicas": 3, "command": STEPS}}, "stall_timeout": "3s"}
    result = bireme.run(write_job(tmp_path, {**job, "env": {"STEPS": 9999, "THEN": then}}), code=1)
    assert (result["failure"]["kind"], result["failure"]["index"]) == ("stalled", 1)
    assert [replica["step"] for replica in result["replicas"]][1:] == [5, None]


def test_a_rank_that_never_prints_steps_has_not(bireme, tmp_path):
    job = {"roles": {"trainer": {"replicas": 3, "command": STEPS}}, "stall_timeout": "3s"}
    bireme.run(write_job(tmp_path, {**job, "env": {"STEPS": 45, "THEN": ":"}}))


@pytest.mark.parametrize(
    ("line", "step"),
    [
        ("Epoch 3, global_step=1,200 loss 0.1", 1200),
        ("\x1b[1mstep\x1b[0m: 7, batch: 64", 7),
        ("Epoch 2:  45%|####5     | 45/100 [00:03<00:04]", 45),
        ("Pass 0, Batch 433, Cost 0.6", 433),
        ("| epoch   4 | ms/batch 45.20 | loss 5.1", 4),
        ("{'step': 10, 'loss': 0.3}", 10),
        ("batch_size=64 max_steps=100 per step 0.25 s", None),
    ],
)
def test_the_step_is_the_finest_count_in_the_last_line_that_has_one(line, step):
    assert next(iter(last_counts(f"{line}\nwarning: slow\n".encode()).values()), None) == step


@pytest.mark.parametrize(("value", "why"), [("11", "is > 10"), ("nan", "is not a number")])
@pytest.mark.parametrize("then", ["sleep 1000", "true"])
def test_fail_if_sees_one_value_in_a_flood(bireme, tmp_path, value, why, then):
    (tmp_path / "log").write_text("loss 1\n" * 5000 + f"loss {value}\n" + "loss 1\n" * 5000)
    keys = {"metrics": {"loss": r"loss (\S+)"}, "fail_if": {"loss": "> 10"}, "max_restarts": 1}
    job = write_job(tmp_path, {"roles": {"t": {"command": f"cat log; {then}"}}, **keys})
    result = bireme.run(job, code=1)
    failure = result["failure"]
    assert (failure["kind"], failure["role"], result["restarts"]) == ("fail_if", "t", 0)
    assert failure["message"] == f"fail_if: loss was {value}, which {why}"


def test_fail_if_takes_reported_and_built_in_metrics_and_says_what_it_never_saw(bireme, tmp_path):
    code = "import bireme_worker, sys, time; bireme_worker.log_metric('auc', 0.4, 7)"
    roles = {"t": {"command": f'python -c "{code}"; $THEN'}}
    job = write_job(tmp_path, {"roles": roles, "fail_if": {"acu": "< 0.5"}})
    assert bireme.run(job)["warnings"] == ["fail_if could not check acu: no replica reported it."]
    assert (
        "0.4 at step 7"
        in bireme.run(job, "--set", "fail_if.auc=< 0.5", code=1)["failure"]["message"]
    )
    words = ("--set", "fail_if.peak_memory=> 1Mi", "--set", "env.THEN=sleep 1000")
    assert "peak_memory was" in bireme.run(job, *words, code=1)["failure"]["message"]


SERVER = """
import os, socket, time
if os.environ["END"] == "at once":
    import no_such_module
server = socket.create_server(("127.0.0.1", int(os.environ["BIREME_PORT"])))
client, _ = server.accept()
time.sleep(2.5)
os.kill(os.getpid(), 9) if os.environ["END"] == "silently" else [][1]
"""
CLIENT = """
import os, socket, time
for left in reversed(range(60)):
    try:
        server = socket.create_connection(os.environ["BIREME_ENDPOINTS_PSERVER"].split(":"))
        break
    except OSError:
        if os.path.exists("gone"): raise
        time.sleep(0.5)
server.recv(1)
while os.environ["THEN"] == "waits": time.sleep(1)
while True: server.sendall(b"pull")
"""


@pytest.mark.parametrize(
    ("end", "then", "message"),
    [
        ("raising", "fails", "IndexError"),
        ("raising", "waits", "IndexError"),
        ("at once", "fails", "ModuleNotFoundError"),
        ("silently", "fails", "`python server.py` ended without an error message"),
    ],
)
def test_a_crashed_child_of_a_living_wrapper_is_blamed(bireme, tmp_path, end, then, message):
    (tmp_path / "server.py").write_text(SERVER)
    chatter = "n=0; while sleep 0.1; do echo load $((n += 1)); done"
    roles = {
        "pserver": {
            "command": f"(python server.py; touch gone) 2>&1 | sed -u /Killed/d & {chatter}"
        },
        "trainer": {"command": ["python", "-c", CLIENT]},
    }
    job = {"roles": roles, "env": {"END": end, "THEN": then}}
    job |= {"stall_timeout": "8s"} if then == "waits" else {}
    failure = bireme.run(write_job(tmp_path, job), code=1)["failure"]
    assert (failure["role"], message in failure["message"]) == ("pserver", True), failure


@pytest.mark.parametrize(("then", "kind"), [("true", None), ("sleep 1000", "stalled")])
def test_the_passes_of_an_evaluators_loop_are_not_lost_children(bireme, tmp_path, then, kind):
    (tmp_path / "eval.py").write_text(
        "import os, socket, sys, time\n"
        "held = socket.socket(); time.sleep(1.2); print('accuracy', 1 / int(sys.argv[1]))"
    )
    loop = "python eval.py 0; python eval.py 1; touch evaluated; sleep 1000"
    roles = {
        "evaluator": {"command": loop, "service": True},
        "trainer": {"command": f"until [ -e evaluated ]; do echo .; sleep 0.1; done; {then}"},
    }
    job = write_job(tmp_path, {"roles": roles, "stall_timeout": "3s"})
    failure = bireme.run(job, code=int(bool(kind)))["failure"]
    assert (failure and failure["kind"]) == kind


@pytest.mark.parametrize(
    ("hang", "location"), [("time.sleep(1000)", "train.py:6"), ("os.kill(os.getpid(), 19)", None)]
)
def test_of_two_ranks_the_one_that_is_not_in_a_collective_is_blamed(
    bireme, tmp_path, hang, location
):
    (tmp_path / "train.py").write_text(
        "import multiprocessing, os, time\n"
        "def all_reduce(): time.sleep(1000)\n"
        "def train():\n"
        "    print('step 1')\n"
        "    if os.environ['BIREME_INDEX'] == '0': all_reduce()\n"
        f"    {hang}\n"
        "worker = multiprocessing.get_context('fork').Process(target=train)\n"
        "worker.start(); worker.join()\n"
    )
    job = {"roles": {"t": {"replicas": 2, "command": "python train.py"}}, "stall_timeout": "4s"}
    failure = bireme.run(write_job(tmp_path, job), code=1)["failure"]
    assert failure["index"] == 1
    assert failure["location"] == location if location else "SIGSTOP" in failure["message"]


def test_a_rank_killed_under_its_wrapper_is_blamed_before_its_peers_echo(bireme, tmp_path):
    (tmp_path / "train.py").write_text(
        "import os, socket, time\n"
        "held = socket.socket(); time.sleep(2.5)\n"
        "if os.environ['BIREME_INDEX'] == '1': os.kill(os.getpid(), 9)\n"
        "raise ConnectionResetError(104, 'Connection reset by peer')\n"
    )
    roles = {"t": {"replicas": 2, "command": "python train.py; sleep 1000"}}
    job = write_job(tmp_path, {"roles": roles, "stall_timeout": "6s"})
    assert bireme.run(job, code=1)["failure"]["index"] == 1


@pytest.mark.parametrize(("then", "warned"), [("true", True), ("echo step 2 loss 0.1", False)])
def test_a_crash_that_a_pipe_hid_is_a_warning(bireme, tmp_path, then, warned):
    roles = {"t": {"command": f"python -c '[][1]' 2>&1 | cat; {then}"}}
    warnings = bireme.run(write_job(tmp_path, {"roles": roles}))["warnings"]
    assert ["ends in a crash: IndexError" in warning for warning in warnings] == [True] * warned


@pytest.mark.framework("torch")
def test_a_role_that_never_joined_is_named_and_framework_none_keeps_it_out(bireme, tmp_path):
    train = (
        "import torch.distributed as d; open('imported', 'w'); d.init_process_group('gloo'); "
        "print('world', d.get_world_size())"
    )
    board = "echo rank ${RANK-none}; until [ -e imported ]; do echo .; sleep 0.2; done; sleep $SECS"
    roles = {"trainer": {"command": [sys.executable, "-c", train]}, "board": {"command": board}}
    job = {"framework": "torch", "roles": roles, "stall_timeout": "5s", "env": {"SECS": 1000}}
    advice = bireme.run(file := write_job(tmp_path, job), code=1)["advice"]
    assert "trainer waited at the rendezvous for board" in advice
    assert "`framework: none`" in advice
    changes = ("roles.board.framework=none", "env.SECS=0", "stall_timeout=")
    result = bireme.run(file, *(word for change in changes for word in ("--set", change)))
    trainer, board = (Path(replica["log"]).read_text() for replica in result["replicas"])
    assert ("world 1" in trainer, "rank none" in board) == (True, True)


def test_running_out_of_descriptors_names_the_limit(fresh_bireme, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (512, 512))

    roles = {"t": {"replicas": 300, "command": ["sleep", "1000"]}}
    result = fresh_bireme.run(write_job(tmp_path, {"roles": roles}), code=3, preexec_fn=limit)
    assert "limit on open files" in result["failure"]["message"]
    assert "ulimit -n" in result["advice"]
