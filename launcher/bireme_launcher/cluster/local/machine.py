"""What this machine offers as a local cluster."""

import contextlib
import math
import os
from dataclasses import dataclass
from pathlib import Path

from bireme_jobs.plan import Amounts, Node
from bireme_launcher.cluster.local.gpus import GpuLedger
from bireme_launcher.cluster.local.lifecycle import Settings
from bireme_launcher.node import gpu_usage
from bireme_launcher.protocol.cluster import LOOPBACK


@dataclass(frozen=True)
class Machine:
    cpus: int
    memory: int
    gpus: tuple[str, ...]
    devices: tuple[gpu_usage.Device, ...]

    @staticmethod
    def measure(settings: Settings) -> "Machine":
        devices = tuple(gpu_usage.devices())
        named = [part.strip() for part in (settings.visible_gpus or "").split(",")]
        if settings.gpus is None:
            # NVML lists the GPU, not its MIG slices.
            gpus = [n for n in named if n.startswith("MIG-")] or [d.index for d in devices]
        elif len(named) >= settings.gpus and all(n and not n.startswith("-") for n in named):
            gpus = named[: settings.gpus]
        else:
            gpus = [str(number) for number in range(settings.gpus)]
        return Machine(settings.cpus or _cpus(), _memory(), tuple(gpus), devices)

    def ledger(self) -> GpuLedger:
        return GpuLedger(self.gpus, {device.index: device.uuid for device in self.devices})

    def node(self, visible_gpus: str | None) -> Node:
        amounts = Amounts(self.cpus, len(self.ledger().allowed(visible_gpus)), self.memory)
        # Ray calls an "NVIDIA A100-SXM4-80GB" an "A100".
        types = {d.name.partition(" ")[2].replace("-", " ").partition(" ")[0] for d in self.devices}
        return Node("local", LOOPBACK, amounts, amounts, tuple(sorted(types)))


def _cgroup(*files: str) -> list[float]:
    """A container's limit, under either version of cgroups; empty if it has none."""
    with contextlib.suppress(OSError, ValueError):
        words = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files).split()
        return [float(word) for word in words] if float(words[0]) > 0 else []
    return []


def _cpus() -> int:
    quota = _cgroup("cpu.max") or _cgroup("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    cores = len(os.sched_getaffinity(0))
    return min(cores, math.ceil(quota[0] / quota[1])) if quota else cores


def _memory() -> int:
    limit = _cgroup("memory.max") or _cgroup("memory/memory.limit_in_bytes")
    return int(min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limit]))
