"""What NVML says about a node's GPUs, and about each replica's use of them.

NVML is optional, and any one of its calls may be refused. Whatever it does not tell is None.
"""

import ctypes
import functools
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bireme_launcher.result import GpuUse

# A GPU counts as unused only after it was watched this long, in seconds, with no longer gap.
_ENOUGH = 5.0
_LONGEST_GAP = 3.0
# An open context shows an intent to work, and a first batch can be slow to come.
_ENOUGH_WITH_CONTEXT = 10.0

# nvmlReturn_t
_SUCCESS, _NOT_FOUND = 0, 6


@dataclass(frozen=True)
class Device:
    index: str
    uuid: str
    name: str


def devices() -> list[Device]:
    """The GPUs that NVML can reach, whatever CUDA_VISIBLE_DEVICES says."""
    found = []
    for index in range(_ask("nvmlDeviceGetCount") or 0):
        handle = _ask("nvmlDeviceGetHandleByIndex", index)
        uuid = None if handle is None else _text(_ask("nvmlDeviceGetUUID", handle))
        if uuid is not None:
            name = _text(_ask("nvmlDeviceGetName", handle))
            found.append(Device(str(index), uuid, name or "unknown GPU"))
    return found


def driver_version() -> str | None:
    return _text(_ask("nvmlSystemGetDriverVersion"))


@functools.cache
def _nvml() -> Any:
    """The initialised binding, or None."""
    try:
        # Much cheaper than importing the binding only to learn that there is no driver.
        ctypes.CDLL("libnvidia-ml.so.1")
        import pynvml
    except (OSError, ImportError):
        return None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def _ask(function: str, *arguments: object, empty: Collection[int] = ()) -> Any:
    """NVML's answer, or None. The error codes in `empty` mean an empty list."""
    binding = _nvml()
    if binding is None or not hasattr(binding, function):
        return None
    try:
        return getattr(binding, function)(*arguments)
    except binding.NVMLError as error:
        return [] if error.value in empty else None
    except UnicodeDecodeError:  # Some drivers under WSL fill names with garbage.
        return None


def _text(value: str | bytes | None) -> str | None:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


@dataclass(frozen=True)
class _Reading:
    """One look at one GPU."""

    utilization: int | None
    # The pids that have a context, with their bytes.
    contexts: Mapping[int, int | None] | None
    # The pids that did any work since the last look. Unlike `utilization`, this has no gaps.
    workers: frozenset[int] | None

    @property
    def busy(self) -> bool:
        return bool(self.utilization or self.workers)


@dataclass
class _Gpu:
    handle: Any
    name: str | None
    # Whether CUDA surely means this device by the id that the replicas were given.
    certain: bool
    # Microseconds since the epoch, as NVML stamps its samples.
    seen_until: int = field(default_factory=lambda: time.time_ns() // 1000)

    def read(self) -> _Reading:
        rates = _ask("nvmlDeviceGetUtilizationRates", self.handle)
        return _Reading(None if rates is None else rates.gpu, self._contexts(), self._workers())

    def _contexts(self) -> dict[int, int | None] | None:
        compute = _ask("nvmlDeviceGetComputeRunningProcesses_v3", self.handle)
        if compute is None:  # Drivers before 510.
            compute = _ask("nvmlDeviceGetComputeRunningProcesses_v2", self.handle)
        if compute is None:
            return None
        graphics = _ask("nvmlDeviceGetGraphicsRunningProcesses_v3", self.handle) or []
        return {process.pid: process.usedGpuMemory for process in [*graphics, *compute]}

    def _workers(self) -> frozenset[int] | None:
        # The binding raises even for success when there is no sample.
        samples = _ask(
            "nvmlDeviceGetProcessUtilization",
            self.handle,
            self.seen_until,
            empty=(_SUCCESS, _NOT_FOUND),
        )
        if samples is None:
            return None
        self.seen_until = max([self.seen_until, *(sample.timeStamp for sample in samples)])
        return frozenset(s.pid for s in samples if s.smUtil or s.memUtil or s.encUtil or s.decUtil)


def _counts_in_bus_order(pid: int) -> bool:
    try:
        variables = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    except OSError:
        return False
    return b"CUDA_DEVICE_ORDER=PCI_BUS_ID" in variables


def _open(gpu: str, pids: Collection[int]) -> _Gpu | None:
    """The device that one entry of CUDA_VISIBLE_DEVICES names for these processes."""
    certain = True
    if gpu.startswith("MIG-"):
        handle = _ask("nvmlDeviceGetHandleByUUID", gpu)
    else:
        present = devices()
        # CUDA takes any unique prefix of a UUID.
        named = [
            device
            for device in present
            if device.index == gpu or (gpu.startswith("GPU-") and device.uuid.startswith(gpu))
        ]
        if len(named) != 1:
            return None
        handle = _ask("nvmlDeviceGetHandleByIndex", int(named[0].index))
        # NVML counts in bus order. CUDA puts the fastest first, unless it is told otherwise.
        certain = (
            gpu.startswith("GPU-")
            or len({device.name for device in present}) == 1
            or any(_counts_in_bus_order(pid) for pid in pids)
        )
    if handle is None:
        return None
    return _Gpu(handle, _text(_ask("nvmlDeviceGetName", handle)), certain)


@dataclass
class _Watch:
    """The evidence about one replica on one GPU."""

    began: float
    latest: float
    # The pids that were on the GPU at the first look.
    earlier: frozenset[int]
    utilization_sum: int = 0
    utilization_count: int = 0
    peak_memory: int | None = None
    # NVML named one of the replica's own pids.
    recognized: bool = False
    context_since: float | None = None
    worked: bool = False
    # Something happened, or was hidden, that could have been the replica's work.
    doubt: bool = False

    def add(self, now: float, reading: _Reading, own: set[int], others: set[int] | None) -> None:
        """Count a look while the replica runs. `others` is None if it has the GPU to itself."""
        if now - self.latest > _LONGEST_GAP or None in (reading.utilization, reading.contexts):
            self.doubt = True
        self.latest = now
        if reading.utilization is not None:
            self.utilization_sum += reading.utilization
            self.utilization_count += 1
        self.weigh(reading, own, others)

    def weigh(self, reading: _Reading, own: set[int], others: set[int] | None) -> None:
        contexts = reading.contexts or {}
        present = {*contexts, *(reading.workers or ())}
        mine = present & own
        self.recognized |= bool(mine)
        if others is None and not self.recognized:
            # In a container NVML may speak of the host's pids. The GPU is reserved for this
            # replica, so whatever came to it after the replica began is taken to be its own.
            mine = present - self.earlier

        sizes = [size for pid, size in contexts.items() if pid in mine and size is not None]
        if sizes:
            self.peak_memory = max(self.peak_memory or 0, sum(sizes))
        if mine and self.context_since is None:
            self.context_since = self.latest

        if reading.busy:
            suspects = reading.workers or frozenset(contexts)
            if mine & (reading.workers or set()) or (suspects and suspects <= mine):
                self.worked = True
            # An unknown pid may be the replica's after all: its name on the host, a child that
            # came and went, or an MPS server that works for it.
            elif mine or not suspects or not suspects <= (others or set()):
                self.doubt = True
        elif reading.workers is None and present - (others or set()):
            # `utilization` covers as little as a sixth of a second, so bursts can slip through.
            self.doubt = True

    def result(self, gpu: str, device: _Gpu) -> GpuUse:
        if not (device.certain or self.recognized):
            return GpuUse(gpu)
        count = self.utilization_count
        mean = self.utilization_sum / count if count else None
        return GpuUse(gpu, device.name, mean, self.peak_memory, self._used())

    def _used(self) -> bool | None:
        if self.worked:
            return True
        if self.context_since is None:
            long_enough = self.latest - self.began >= _ENOUGH
        else:
            long_enough = self.latest - self.context_since >= _ENOUGH_WITH_CONTEXT
        return False if long_enough and not self.doubt else None


class GpuMonitor:
    """Follows the replicas of one attempt on one node. Any thread may call it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._gpus: dict[str, _Gpu | None] = {}
        # By replica. Pids pile up, because NVML can report work after its process has gone.
        self._pids: dict[str, set[int]] = {}
        self._watches: dict[str, dict[str, _Watch]] = {}
        self._running: dict[str, Sequence[str]] = {}

    def sample(self, replicas: Mapping[str, tuple[Sequence[str], Collection[int]]]) -> None:
        """Take one look; call it about once a second.

        `replicas` gives each running replica's GPUs, as CUDA_VISIBLE_DEVICES spells them, and
        the pids of all its processes.
        """
        running = {name: gpus for name, (gpus, pids) in replicas.items() if gpus and pids}
        with self._lock:
            for name in replicas:
                self._watches.setdefault(name, {})
            for name in running:
                self._pids.setdefault(name, set()).update(replicas[name][1])
            ended = {name: gpus for name, gpus in self._running.items() if name not in running}
            self._running = running
            self._look(running, ended)

    def summary(self) -> dict[str, tuple[GpuUse, ...]]:
        """Each replica's use of those of its GPUs that NVML knows.

        `used` is False only if no work on that GPU could have been the replica's.
        """
        with self._lock:
            self._look({}, self._running)
            return {
                name: tuple(
                    watch.result(gpu, device)
                    for gpu, watch in watches.items()
                    if (device := self._gpus[gpu])
                )
                for name, watches in self._watches.items()
            }

    def _look(
        self, running: Mapping[str, Sequence[str]], ended: Mapping[str, Sequence[str]]
    ) -> None:
        """Those that ended get one more look, for the work of their last second."""
        holders = {**running, **ended}
        for gpu in dict.fromkeys(gpu for gpus in holders.values() for gpu in gpus):
            names = [name for name, gpus in holders.items() if gpu in gpus]
            if gpu not in self._gpus:
                self._gpus[gpu] = _open(gpu, self._pids[names[0]])
            if (device := self._gpus[gpu]) is None:
                continue
            reading, now = device.read(), self._clock()
            for name in names:
                fresh = _Watch(now, now, frozenset(reading.contexts or ()))
                self._watches[name].setdefault(gpu, fresh)
            for name in names:
                watch, own = self._watches[name][gpu], self._pids[name]
                if name in running:
                    watch.add(now, reading, own, self._others(name, gpu))
                else:
                    watch.weigh(reading, own, self._others(name, gpu))

    def _others(self, name: str, gpu: str) -> set[int] | None:
        """The pids of the replicas that share the GPU with this one; None if none does."""
        sharing = [other for other, held in self._watches.items() if other != name and gpu in held]
        return {pid for other in sharing for pid in self._pids[other]} if sharing else None
