"""What happens in a run. The journal holds these, and all that is shown is derived from them.

Their names and fields are a stored format: add to them, with defaults, but change none.
"""

import time as clock
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bireme_jobs.failures.model import Diagnosis
from bireme_jobs.plain import from_plain, to_plain
from bireme_launcher.result import GpuUse, Host, Layer, State
from bireme_launcher.store.files import DiskError


@dataclass(frozen=True)
class Event:
    # Seconds since the epoch.
    time: float = field(default_factory=clock.time, kw_only=True)


@dataclass(frozen=True)
class Waiting(Event):
    reason: str


@dataclass(frozen=True)
class ReplicaAssignment:
    role: str
    index: int
    host: str
    gpus: tuple[str, ...]


@dataclass(frozen=True)
class Planned(Event):
    seats: tuple[ReplicaAssignment, ...]
    hosts: tuple[Host, ...]
    commit: str | None = None


@dataclass(frozen=True)
class Prepared(Event):
    node: int
    ready: bool


@dataclass(frozen=True)
class Attempted(Event):
    attempt: int


@dataclass(frozen=True)
class Started(Event):
    """`name` is a replica's, such as "trainer.0", or a setup's, such as "setup@0"."""

    name: str


@dataclass(frozen=True)
class Ready(Event):
    name: str


@dataclass(frozen=True)
class Measured(Event):
    name: str
    metric: str
    value: float
    # How many values of this metric the replica had reported, this one included.
    count: int
    step: int | None = None
    # By `log_metric`, and so not to be seen in the log.
    called: bool = False


@dataclass(frozen=True)
class Placed(Event):
    name: str
    layers: tuple[Layer, ...]


@dataclass(frozen=True)
class Dumping(Event):
    """Its stacks follow in the log."""

    name: str
    log_size: int


@dataclass(frozen=True)
class Stopping(Event):
    name: str
    log_size: int


@dataclass(frozen=True)
class Exited(Event):
    name: str
    exit_code: int
    signal: str | None
    peak_memory: int = 0
    gpu_use: tuple[GpuUse, ...] = ()


@dataclass(frozen=True)
class Fault(Event):
    """The cluster or a disk let the job down."""

    kind: str
    message: str
    node: int | None = None


@dataclass(frozen=True)
class Swept(Event):
    node: int


@dataclass(frozen=True)
class Closed(Event):
    node: int


@dataclass(frozen=True)
class Warned(Event):
    message: str


@dataclass(frozen=True)
class Diagnosed(Event):
    """Why the attempt failed. A first one may come while the other replicas are being stopped."""

    diagnosis: Diagnosis
    cluster_fault: bool = False


@dataclass(frozen=True)
class Ended(Event):
    state: State


def disk_kind(error: Exception) -> str:
    full = isinstance(error, DiskError) or getattr(error, "errno", 0) in DiskError.NUMBERS
    return "disk_full" if full else "cluster_fault"


_KINDS = {kind.__name__.lower(): kind for kind in Event.__subclasses__()}


def to_record(event: Event) -> dict[str, Any]:
    return {"event": type(event).__name__.lower(), **to_plain(event)}


def from_record(record: Mapping[str, Any]) -> Event:
    return from_plain(_KINDS.get(record["event"], Event), record)
