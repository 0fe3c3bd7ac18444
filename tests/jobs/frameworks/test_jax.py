"""Real JAX processes, in a script that knows nothing of Bireme."""

import importlib.util
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from bireme_jobs.jobfile.loader import from_document
from bireme_jobs.plan import Amounts, Bundle, Grant
from bireme_jobs.scheduling import planning
from bireme_launcher.node import startup

needs_jax = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="JAX is not installed")

SCRIPT = """
import sys
import jax
from jax.experimental.multihost_utils import process_allgather

jax.distributed.initialize()
for step in range(2):
    total = process_allgather(jax.numpy.array(10 ** jax.process_index())).sum()
    print(f"step {step}: process {jax.process_index()} of {jax.process_count()} has {total}")
    exec(sys.argv[1])
"""
# What a node inherits from the launcher that started Ray there.
OTHER_LAUNCHERS = {
    **dict.fromkeys(["SLURM_JOB_ID", "SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE"], "1"),
    **dict.fromkeys(["SLURM_PROCID", "SLURM_LOCALID"], "0"),
    **dict.fromkeys(["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"], "0"),
    **dict.fromkeys(["SLURM_STEP_NODELIST", "KUBERNETES_SERVICE_HOST"], "localhost"),
    "OMPI_MCA_orte_hnp_uri": "4096.0;tcp://127.0.0.1:1",
}


def run(bireme, folder, each_step, **options):
    (folder / "train.py").write_text(SCRIPT)
    # Well short of the five minutes for which JAX waits by itself.
    flags = ["--replicas", 2, "--framework", "jax", "--timeout", "4m", "--json"]
    return bireme("run", *flags, "--", "python", "train.py", each_step, cwd=folder, **options).json


@needs_jax
def test_two_processes_meet_despite_other_launchers_and_a_proxy(bireme, tmp_path):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        env = OTHER_LAUNCHERS | {"https_proxy": proxy, "no_proxy": "example.com"}
        result = run(bireme, tmp_path, "pass", env=env, code=0)
    logs = [Path(replica["log"]).read_text() for replica in result["replicas"]]
    assert [f"step 1: process {n} of 2 has 11\n" in log for n, log in enumerate(logs)] == [True] * 2


@needs_jax
@pytest.mark.parametrize("culprit", [0, 1])
def test_the_process_that_crashed_is_blamed_and_not_its_peer(bireme, tmp_path, culprit):
    result = run(bireme, tmp_path, f"assert jax.process_index() != {culprit}, 'bad batch'", code=1)
    failure = result["failure"]
    assert (failure["index"], failure["message"]) == (culprit, "AssertionError: bad batch")
    assert result["replicas"][1 - culprit]["part"] in ("echo", "stopped")


@pytest.mark.parametrize(
    "program",
    [
        "pass",
        "1 / 0",
        "sys.exit()",
        "sys.exit(0)",
        "sys.exit(3)",
        "sys.exit('why')",
        "try: sys.exit(3)\nfinally: print(end='')",
        "try: sys.exit(3)\nexcept SystemExit: pass",
        "try: sys.exit(3)\nexcept SystemExit: sys.exit(0)",
        "import threading; threading.Thread(target=sys.exit, args=[3]).start()",
        "def f():\n try: 1 / 0\n except Exception: sys.last_traceback = sys.exc_info()[2]\nf()",
    ],
)
def test_an_exit_handler_knows_whether_the_program_failed(program):
    start = (
        "import atexit, sys, bireme_jax; status = bireme_jax._ExitStatus()\n"
        "atexit.register(lambda: print(status.failed()))\n"
    )
    env = {"PYTHONPATH": startup.__path__[0]}
    command = [sys.executable, "-S", "-c", start + program]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.stdout == f"{done.returncode != 0}\n"


def test_trainers_are_numbered_across_roles_and_use_only_their_own_gpus():
    roles = {
        "ps": {"command": "p"},
        "big": {"command": "t", "replicas": 2, "resources": {"gpus": 2}},
        "small": {"command": "t", "resources": {"gpus": 0.5}},
    }
    job = from_document({"framework": "jax", "roles": roles}, Path("/"))
    bundle = Bundle((("ps", 0), ("big", 0), ("big", 1), ("small", 0)), Amounts())
    grant = Grant("fd00::1", "eth0", tuple("34567"), tuple(range(70, 75)), 1)
    plan = planning.make_plan(job, [bundle], [grant], keep_callers_gpus=False)
    service, *trainers = ({**replica.defaults, **replica.env} for replica in plan.replicas)
    assert not [name for name in service if "JAX" in name]
    names = ("JAX_PROCESS_ID", "CUDA_VISIBLE_DEVICES", "JAX_LOCAL_DEVICE_IDS")
    assert [[env[name] for name in names] for env in trainers] == [
        ["0", "3,4", "0,1"],
        ["1", "5,6", "0,1"],
        ["2", "7", "0"],
    ]
    assert [env.get("XLA_PYTHON_CLIENT_PREALLOCATE") for env in trainers] == [None, None, "false"]
    for env in trainers:
        assert (env["JAX_COORDINATOR_ADDRESS"], env["JAX_NUM_PROCESSES"]) == ("[fd00::1]:70", "3")
