"""Makes the runs, bisect and sweep that are kept from a release, and copies them for a test."""

import contextlib
import copy
import json
import re
import shutil
from pathlib import Path

from compat.tour import FULL_JOB, make_repository
from support.cli import Bireme, wait_until, write_job

# Stored files hold absolute paths, so they are made at two that say nothing of the machine.
PROJECT, STATE = Path("/tmp/project"), Path("/tmp/state")
# The bisect refuses to resume under other values.
ENVIRONMENT = {"WHY": "too deep", "VIRTUAL_ENV": "/tmp/venv", "CONDA_PREFIX": "/tmp/conda"}

_LAYER = {"name": "table", "type": "Embedding", "device": "cpu", "parameters": 8, "bytes": 32}
_TRAIN = f"""
import bireme_worker, os
bireme_worker.log_metric("auc", 0.75, step=3)
print({json.dumps({"layers": [_LAYER]})!r}, file=open(os.environ["BIREME_REPORT"], "a"))
print("step 3 loss 0.5")
bireme_worker._report.warn("a rule matched nothing")
"""


def restore(source, target, *, state, project):
    """Copy a file or folder, as if it had been written with that BIREME_HOME and project."""
    for path in [source] if source.is_file() else source.rglob("*"):
        if path.is_file():
            text = path.read_text().replace(str(STATE), str(state))
            text = text.replace(str(PROJECT), str(project))
            (copied := target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            copied.write_text(text)
    return target


@contextlib.contextmanager
def _neutral():
    with contextlib.ExitStack() as stack:
        for folder in (PROJECT, STATE):
            folder.mkdir()
            stack.callback(shutil.rmtree, folder)
        bireme = Bireme(STATE, env={**ENVIRONMENT, "TOKEN": "open sesame"})
        stack.callback(bireme, "cluster", "down")
        yield bireme


def _job(name, command, resources=None, **keys):
    roles = {"t": {"command": command, "resources": resources or {}}}
    return write_job(PROJECT, {"name": name, "roles": roles, **keys})


def _status(bireme, identity):
    return bireme("status", identity, "--json", code=0).json


def _make_runs(bireme):
    holder = bireme.run(_job("stopped", "sleep 600", {"cpus": 4}), "--detach")["id"]
    wait_until(lambda: _status(bireme, holder)["state"] == "running")
    full = copy.deepcopy(FULL_JOB)
    full["roles"]["trainer"]["command"] = ["python", "-c", _TRAIN]
    queued = bireme.run(write_job(PROJECT, full), "--detach")["id"]
    wait_until(lambda: _status(bireme, queued)["waiting_for"])
    bireme("stop", holder, code=0)
    wait_until(lambda: _status(bireme, queued)["state"] == "succeeded")
    hang = "import time; print('step 7', flush=True); time.sleep(600)"
    bireme.run(_job("hung", ["python", "-c", hang], timeout="2s"), code=1)
    # Without the replica's parent, the node counts as lost.
    bireme.run(_job("lost", "sleep 1; kill -9 $PPID"), code=3)


def _make_sweep(bireme):
    command = "echo loss $N; while test $N = 9 -a -e hold; do sleep 1; done; test $N -lt 5"
    job = _job("half-sweep", command, metrics=FULL_JOB["metrics"], timeout="1h", stop_grace="7s")
    (PROJECT / "hold").touch()
    grid = ("--over", "roles.t.resources.cpus=99,1", "--over", "env.N=1,9")
    sweep = bireme("sweep", job, *grid, "-j", 1, "--detach", "--json", code=0, cwd=PROJECT).json
    wait_until(lambda: any("9" in log.read_text() for log in Path(sweep["folder"]).rglob("*.log")))
    bireme("stop", sweep["id"], code=0)
    (PROJECT / "hold").unlink()


def _make_bisect(bireme):
    make_repository(PROJECT)
    job = _job("half-bisect", '/bin/sh check.sh "$WHY"', timeout="1h")
    ends = ("--good", "main~15", "--bad", "main", "--skip", "main~3", "--first-parent")
    flags = ("--deterministic", "--verify-revert", "--match", "too deep", "--pin", "check.sh")
    bireme("bisect", "--job", job, *ends, *flags, "--max-runs", 3, code=1, cwd=PROJECT)


def record_runs(target):
    """`runs/` as BIREME_HOME had it, and in `printed/` what `list` and `status` made of it."""
    with _neutral() as bireme:
        bireme("cluster", "up", "--cpus", 4, "--gpus", 1, code=0)
        _make_runs(bireme)
        _make_sweep(bireme)
        _make_bisect(bireme)
        printed = {"list": bireme("list", "--json", code=0).json}
        printed |= {row["name"]: _status(bireme, row["id"]) for row in printed["list"]["runs"]}
        shutil.copytree(STATE / "runs", target / "runs")
    (target / "printed").mkdir()
    for name, value in printed.items():
        (target / "printed" / f"{name}.json").write_text(json.dumps(value, indent=1) + "\n")
    for path in target.rglob("*.json*"):  # the kernel's release would tell of the machine
        path.write_text(re.sub(r'"Linux-[^"]*"', '"Linux"', path.read_text()))


def record_detached(target, address):
    with _neutral() as bireme:
        bireme.run(_job("away", "sleep 5"), "--detach", "--address", address)
        shutil.copytree(STATE / "runs", target)
