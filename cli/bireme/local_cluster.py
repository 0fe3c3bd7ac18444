"""Starting, looking at and ending the local cluster."""

import contextlib
import math
from dataclasses import dataclass

from bireme import stored
from bireme_jobs.errors import InputError
from bireme_jobs.plan import Amounts
from bireme_launcher.cluster.local import lifecycle
from bireme_launcher.cluster.local.lifecycle import IDLE, Settings
from bireme_launcher.protocol.cluster import ListNodes

# Far more than any machine has, and few enough to list.
_MOST = 4096


@dataclass(frozen=True)
class ClusterStatus:
    running: bool
    pid: int | None = None
    address: str | None = None
    # Running or queued.
    jobs: int = 0
    total: Amounts | None = None
    free: Amounts | None = None
    # Seconds; None for never.
    idle: float | None = None


def check_counts(cpus: int | None, gpus: int | None) -> None:
    if max(cpus or 0, gpus or 0) > _MOST:
        raise InputError(f"at most {_MOST} CPUs or GPUs can be declared.")


def up(cpus: int | None, gpus: int | None, idle: float | None) -> ClusterStatus:
    """With neither count, a cluster that is already up keeps its size."""
    sized = cpus is not None or gpus is not None
    running = lifecycle.connect(Settings(cpus, gpus, idle or IDLE) if sized else None)
    with contextlib.closing(running.client):
        if idle:
            running.client.ask(lifecycle.SetIdle(idle))
        return status()


def status() -> ClusterStatus:
    if (running := lifecycle.find()) is None:
        return ClusterStatus(running=False)
    with contextlib.closing(running.client):
        # Another install's types may not be ours.
        node = running.client.ask(ListNodes())[0] if running.current else None
    hello = running.hello
    idle = hello["idle"] if math.isfinite(hello["idle"]) else None
    total, free = (node.total, node.free) if node else (None, None)
    return ClusterStatus(True, hello["pid"], hello["address"], hello["jobs"], total, free, idle)


def down() -> tuple[bool, list[str]]:
    """Whether it was up, and the IDs of what had to be stopped first."""
    going = [
        row.id
        for row in stored.list_stored(None)
        if row.address is None and row.state in ("pending", "running")
    ]
    for identity in going:
        stored.stop(identity, wait=False)
    for identity in going:
        stored.stop(identity)
    return lifecycle.down(), going
