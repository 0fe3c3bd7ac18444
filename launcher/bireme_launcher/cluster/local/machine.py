"""What this machine offers as a local cluster."""

import math
import os
from dataclasses import dataclass

from bireme_jobs.plan import Amounts, Node
from bireme_launcher.cluster.local.gpus import GpuLedger, type_names
from bireme_launcher.cluster.local.lifecycle import Settings
from bireme_launcher.node import cgroup, gpu_usage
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

    @property
    def gpu_types(self) -> tuple[str, ...]:
        """As in Ray, the first GPU gives the whole machine its type."""
        return type_names(self.devices[0].name) if self.devices and self.gpus else ()

    def ledger(self) -> GpuLedger:
        return GpuLedger(self.gpus, {device.index: device.uuid for device in self.devices})

    def node(self, visible_gpus: str | None) -> Node:
        amounts = Amounts(self.cpus, len(self.ledger().allowed(visible_gpus)), self.memory)
        return Node("local", LOOPBACK, amounts, amounts, self.gpu_types)


def _cpus() -> int:
    return math.ceil(min(len(os.sched_getaffinity(0)), cgroup.cpu_quota()))


def _memory() -> int:
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return int(min(installed, cgroup.memory_limit()))
