"""What came of a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from bireme_jobs.errors import BiremeError, InputError, InternalError
from bireme_jobs.failures.model import Failure, Part

State = Literal["pending", "running", "succeeded", "failed", "stopped"]

# The kinds of failure for which neither the job nor the cluster is to blame.
ERRORS = {"input_error": InputError, "internal_error": InternalError}


@dataclass(frozen=True)
class Layer:
    """Where `bireme_worker.place` put one layer."""

    name: str
    type: str
    device: str
    parameters: int
    bytes: int


@dataclass(frozen=True)
class TableShard:
    """What one pserver holds of one table."""

    table: str
    rows: int
    bytes: int
    # Of its optimizer's state.
    state_bytes: int = 0


@dataclass(frozen=True)
class PserverWait:
    """A trainer's steps after its first, without the time that it took to save and load."""

    steps: int
    # How often it waited for answers. Each time, it had asked all pservers at once.
    exchanges: int
    seconds: float
    # The part of `seconds` that it waited for pservers, and through them for other trainers.
    waited: float


@dataclass(frozen=True)
class GpuUse:
    """What NVML saw of one replica on one GPU. None where the driver does not tell."""

    gpu: str
    name: str | None = None
    # Percent, of the whole device.
    mean_utilization: float | None = None
    peak_memory: int | None = None
    used: bool | None = None


@dataclass(frozen=True)
class ReplicaResult:
    role: str
    index: int
    host: str
    gpus: tuple[str, ...]
    log: str
    exit_code: int | None = None
    signal: str | None = None
    # Seconds since the epoch.
    started: float | None = None
    ended: float | None = None
    # We told it to stop, so its exit code says nothing about it.
    stopped: bool = False
    part: Part | None = None
    # The last value of each metric.
    metrics: Mapping[str, float] = field(default_factory=dict)
    peak_memory: int | None = None
    # Layer name to device.
    placement: Mapping[str, str] = field(default_factory=dict)
    layers: tuple[Layer, ...] = ()
    gpu_use: tuple[GpuUse, ...] = ()
    # The attempt that started it last.
    attempt: int = 0
    # The last step that it printed or reported.
    step: int | None = None
    # While it runs: the seconds since it last wrote anything, and its resident bytes.
    silent_for: float | None = None
    memory: int | None = None
    # Of a pserver, and of a trainer that uses pservers.
    shards: tuple[TableShard, ...] = ()
    pserver_wait: PserverWait | None = None

    @property
    def name(self) -> str:
        return f"{self.role}.{self.index}"


@dataclass(frozen=True)
class Host:
    """The hardware and versions of a node that a run used."""

    host: str
    platform: str
    cpus: int
    memory: int
    python: str
    ray: str
    gpus: tuple[str, ...] = ()
    driver: str | None = None


@dataclass(frozen=True)
class Attempt:
    """From a start or restart to the next failure, or to the run's end."""

    number: int
    started: float
    ended: float | None = None
    state: State = "running"
    failure: Failure | None = None
    # The replica that it restarted while the others went on. None: it started the whole job.
    replica: str | None = None
    # The mean of the last values that replicas reported during it.
    metrics: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class RunResult:
    id: str
    name: str
    state: State
    folder: str
    restarts: int = 0
    # Of the last attempt.
    replicas: tuple[ReplicaResult, ...] = ()
    failure: Failure | None = None
    # The cluster or this machine is to blame for `failure`, not the job.
    cluster_fault: bool = False
    last_step: str | None = None
    advice: str | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    # Why a pending run has not started.
    waiting_for: str | None = None
    commit: str | None = None
    started: float | None = None
    ended: float | None = None
    # On how many nodes setup really ran, and how long the slowest took.
    builds: int = 0
    setup_seconds: float = 0.0
    hosts: tuple[Host, ...] = ()
    attempts: tuple[Attempt, ...] = ()

    @property
    def finished(self) -> bool:
        return self.state not in ("pending", "running")


def error_of(result: RunResult) -> BiremeError | None:
    """What ended a run that says nothing of the job or the cluster: bad input, or a bug of ours."""
    if (failure := result.failure) and failure.kind in ERRORS:
        return ERRORS[failure.kind](failure.message, result.advice)
    return None
