"""Whether this machine, and the cluster that it would use, can run jobs."""

import os
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from bireme.views.terminal.text import size
from bireme_jobs.errors import BiremeError
from bireme_jobs.jobfile import loader
from bireme_jobs.plan import Autoscaler, NodeType
from bireme_jobs.wording import counted
from bireme_launcher.client.launcher import Launcher
from bireme_launcher.client.preview import autoscaler_of
from bireme_launcher.cluster import ray_versions
from bireme_launcher.node import gpu_usage
from bireme_launcher.store.entry import Entry, home
from bireme_launcher.store.private import private_folder

_LITTLE_DISK = 1 << 30
_LITTLE_SHARED_MEMORY = 256 << 20


@dataclass(frozen=True)
class Check:
    name: str
    state: Literal["ok", "warning", "failed"]
    detail: str


def checks(address: str | None) -> Iterator[Check]:
    versions = f"Bireme {version('bireme')}, Ray {version('ray')}"
    yield Check("versions", "ok", f"{versions}, Python {platform.python_version()}")
    yield _git()
    yield _home()
    shared = shutil.disk_usage("/dev/shm").free if os.path.isdir("/dev/shm") else 0
    if shared < _LITTLE_SHARED_MEMORY:
        advice = "data loaders die of SIGBUS when it fills; in Docker, raise --shm-size"
        yield Check("/dev/shm", "warning", f"only {size(shared)} is free: {advice}")
    yield _gpus()
    try:
        yield from _cluster(address)
    except BiremeError as error:
        yield Check("cluster", "failed", str(error))


def _git() -> Check:
    if not shutil.which("git"):
        return Check("git", "warning", "not on the PATH; `bisect` and `--commit` need it")
    told = subprocess.run(["git", "--version"], capture_output=True, text=True, check=False)
    return Check("git", "ok", told.stdout.strip())


def _home() -> Check:
    try:
        tempfile.TemporaryFile(dir=private_folder(home() / "runs")).close()
    except BiremeError as error:
        return Check("state", "failed", str(error))
    except OSError as error:
        return Check("state", "failed", f"cannot write {home()}: {error.strerror}; set BIREME_HOME")
    free = shutil.disk_usage(home()).free
    return Check(
        "state", "ok" if free > _LITTLE_DISK else "warning", f"{home()}, {size(free)} free"
    )


def _gpus() -> Check:
    if not (devices := gpu_usage.devices()):
        return Check("GPUs", "ok", "NVML shows none on this machine")
    names = ", ".join(f"{device.index}: {device.name}" for device in devices)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    limit = "" if visible is None else f'; CUDA_VISIBLE_DEVICES is "{visible}"'
    return Check("GPUs", "ok", f"{names}; driver {gpu_usage.driver_version()}{limit}")


def _autoscaler(autoscaler: Autoscaler) -> Check:
    if autoscaler.failure:
        return Check("autoscaler", "warning", f"it failed to start {autoscaler.failure}")
    if autoscaler.node_types is None:
        return Check("autoscaler", "ok", "jobs ask it for nodes; Ray does not tell of which types")
    types = ", ".join(map(_node_type, autoscaler.node_types))
    return Check("autoscaler", "ok", f"up to {counted(autoscaler.most, 'node')}: {types}")


def _node_type(kind: NodeType) -> str:
    total = kind.total
    has = [counted(total.cpus, "CPU")]
    has += [counted(total.gpus, " ".join((*kind.gpu_types, "GPU")))] if total.gpus else []
    # Ray gives every live node a resource that names it.
    has += [f"{n:g} of {name}" for name, n in total.custom.items() if not name.startswith("node:")]
    return f"{kind.name} ({', '.join(has)}; at most {kind.most})"


def _cluster(address: str | None) -> Iterator[Check]:
    """A real job, with one replica on each node, proves the whole path."""
    with Launcher(address) as launcher, tempfile.TemporaryDirectory() as folder:
        nodes = launcher.nodes()
        gpus = sum(node.total.gpus for node in nodes)
        cpus = sum(node.total.cpus for node in nodes)
        sizes = f"nodes: {len(nodes)}, CPUs: {cpus:g}, GPUs: {gpus:g}"
        sizes += " (a head with no CPUs does not count)" if launcher.address else ""
        yield Check("cluster", "ok", f"{launcher.address or 'local'}; {sizes}")
        if not launcher.address and (warning := ray_versions.open_to_others(version("ray"))):
            yield Check("privacy", "warning", warning)
        if autoscaler := autoscaler_of(launcher):
            yield _autoscaler(autoscaler)
        if not nodes:
            why = "not run: the head offers no CPUs, and no worker is up"
            if autoscaler:
                yield Check("test job", "warning", f"{why}; the first job will start one")
            else:
                yield Check("test job", "failed", why)
            return
        probe = {"command": "nice", "replicas": len(nodes), "spread": True}
        document = {"name": "doctor", "timeout": "1m", "roles": {"probe": probe}}
        entry = Entry.create("run", "doctor", launcher.address)
        try:
            with launcher.slot() as slot:
                result = slot.run(loader.from_document(document, Path(folder)), entry)
            if result.failure:
                yield Check("test job", "failed", result.failure.message)
                return
            yield Check("test job", "ok", "ran on every node")
            niced = [r.host for r in result.replicas if Path(r.log).read_text().strip() != "0"]
        finally:
            entry.delete()
        if niced and not launcher.backend.caller(os.environ):
            advice = "start Ray there with RAY_worker_niceness=0"
            yield Check(
                "priority", "warning", f"replicas are niced on {', '.join(niced)}: {advice}"
            )
