"""The variables and the command line of a process that we start."""

import os
import shutil
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path

from bireme_jobs.frameworks.base import NCCL_INTERFACE
from bireme_jobs.spec import Command
from bireme_launcher.node import cgroup, network
from bireme_launcher.protocol.launch import SHORTEST_SECRET, Caller, ProcessAttributes, digest
from bireme_launcher.store.files import remove
from bireme_launcher.store.private import private_folder
from bireme_launcher.workspace.cache import node_home

# A run that is started from inside another must not take that one's for its own.
_OURS = (
    *("PREFIX", "CHECKOUT", "COMMIT", "PLACEMENT", "STALENESS", "GPUS"),
    *("ENDPOINTS_", "RPC_", "TESTS", "JAX"),
)
_DEFAULTS = {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}


def raylet_as_caller() -> Caller:
    """What the node's raylet was started with: a worker's own variables have Ray's additions."""
    told = os.environ.get("RAY_RAYLET_PID", "")
    pid = int(told) if told.isdigit() and os.path.exists(f"/proc/{told}") else os.getppid()
    try:
        pairs = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
        environ = dict(os.fsdecode(pair).split("=", 1) for pair in pairs if b"=" in pair)
    except OSError:
        environ = dict(os.environ)
    if "/ray/core/libjemalloc" in environ.get("LD_PRELOAD", ""):
        del environ["LD_PRELOAD"]
    return Caller(environ, ProcessAttributes.of(pid), str(node_home()))


def compose(
    inherited: Mapping[str, str],
    defaults: Mapping[str, str],
    own: Mapping[str, str],
    support: Path,
    cores: int | None = None,
) -> dict[str, str]:
    """`cores` is how many the process may be scheduled on."""
    cores = cores or len(os.sched_getaffinity(0))
    ours = tuple(f"BIREME_{name}" for name in _OURS)
    kept = {name: value for name, value in inherited.items() if not name.startswith(ours)}
    chosen = {**kept, **own}
    env = {**_DEFAULTS, **defaults}
    if (usable := cgroup.usable_cores(cores)) < cores:
        # Libraries count the cores that they may run on, and do not see a quota.
        env.setdefault("OMP_NUM_THREADS", str(usable))
    if NCCL_INTERFACE in env and network.nccl_knows_better(env[NCCL_INTERFACE], chosen):
        del env[NCCL_INTERFACE]
    env |= chosen
    path = [env.get("PATH") or os.defpath]
    if prefix := own.get("BIREME_PREFIX"):
        path.insert(0, f"{prefix}/bin")
    # Last, so that there is a `python` even where Bireme's virtualenv is not active.
    if (beside := os.path.dirname(sys.executable)) not in path[-1].split(":"):
        path.append(beside)
    env["PATH"] = ":".join(path)
    env["PYTHONPATH"] = ":".join(filter(None, [str(support), env.get("PYTHONPATH")]))
    return env


def argv(command: Command) -> list[str]:
    if isinstance(command, str):
        return [shutil.which("bash") or "/bin/sh", "-c", "--", command]
    return list(command)


def masks(secrets: Mapping[str, str]) -> tuple[str, ...]:
    """A key of several lines is often printed line by line."""
    texts = {text for value in secrets.values() for text in (value, *value.splitlines())}
    return tuple(text.strip() for text in texts if len(text.strip()) >= SHORTEST_SECRET)


def install_support(root: Path, files: Mapping[str, bytes]) -> Path:
    """A folder that holds `bireme_worker` and nothing else of ours."""
    folder = private_folder(root / "support") / digest({n: data.hex() for n, data in files.items()})
    if not folder.exists():
        draft = folder.with_name(f".{folder.name}.{uuid.uuid4().hex}")
        for name, data in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(data)
        try:
            draft.rename(folder)
        except OSError:  # another run was quicker
            remove(draft)
    return folder
