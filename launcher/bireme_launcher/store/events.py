"""What happens in a run. The journal holds these, and all that is shown is derived from them.

Their tags and fields are a stored format: add to them, with defaults, but change none.
"""

import time as clock
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from bireme_jobs.backports import dataclass_transform
from bireme_jobs.errors import BiremeError, DiskError, NodeLost
from bireme_jobs.failures.model import Diagnosis, LostChild
from bireme_jobs.plain import from_plain, to_plain
from bireme_launcher.result import ERRORS, GpuUse, Host, Layer, PserverWait, State, TableShard

_BY_TAG: dict[str, type["Event"]] = {}


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class _Recorded:
    """Makes each subclass a frozen dataclass, with as little generated code as will do.

    Every command imports them all, and `dataclass` compiles each method that it adds.
    """

    def __init_subclass__(cls) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__
        dataclass(frozen=True, eq=False, repr=False)(cls)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"


class Event(_Recorded):
    tag: ClassVar[str]
    # Seconds since the epoch.
    time: float = field(default_factory=clock.time, kw_only=True)

    def __init_subclass__(cls, *, tag: str) -> None:
        cls.tag, _BY_TAG[tag] = tag, cls
        super().__init_subclass__()


class Waiting(Event, tag="waiting"):
    reason: str


@dataclass(frozen=True)
class ReplicaAssignment:
    role: str
    index: int
    host: str
    gpus: tuple[str, ...]


class Planned(Event, tag="planned"):
    seats: tuple[ReplicaAssignment, ...]
    hosts: tuple[Host, ...]
    commit: str | None = None


class Prepared(Event, tag="prepared"):
    node: int
    ready: bool


class Attempted(Event, tag="attempted"):
    attempt: int
    # The one replica that starts again. None: all of them.
    replica: str | None = None


class Resumed(Event, tag="resumed"):
    """A run that had ended, or whose controller died, goes on."""


class Delayed(Event, tag="delayed"):
    """A restart waits out `restart_delay`."""

    seconds: float
    replica: str | None = None


class Started(Event, tag="started"):
    """`name` is a replica's, such as "trainer.0", or a setup's, such as "setup@0"."""

    name: str


class Ready(Event, tag="ready"):
    name: str


class Measured(Event, tag="measured"):
    name: str
    metric: str
    value: float
    # How many values of this metric the replica had reported, this one included.
    count: int
    step: int | None = None
    # By `log_metric`, and so not to be seen in the log.
    called: bool = False


class Placed(Event, tag="placed"):
    name: str
    layers: tuple[Layer, ...]


class Held(Event, tag="held"):
    """A pserver has these rows."""

    name: str
    shards: tuple[TableShard, ...]


class Waited(Event, tag="waited"):
    """A trainer's totals so far."""

    name: str
    wait: PserverWait


class Dumping(Event, tag="dumping"):
    """Its stacks follow in the log."""

    name: str
    log_size: int
    # One of its processes is stopped, as by SIGSTOP.
    frozen: bool = False


class Stopping(Event, tag="stopping"):
    name: str
    log_size: int


class Saving(Event, tag="saving"):
    """It is given time to stop, since it is writing this file."""

    name: str
    file: str


class Killed(Event, tag="killed"):
    """It was sent SIGKILL."""

    name: str
    # How long after SIGTERM.
    seconds: float
    # It had a handler for that, and so may not have been done with it.
    handled: bool


class Cut(Event, tag="cut"):
    """We ended it while it was writing these files."""

    name: str
    files: tuple[str, ...]
    # If not, they may be no more than logs.
    sure: bool


class Exited(Event, tag="exited"):
    name: str
    exit_code: int
    signal: str | None
    peak_memory: int = 0
    gpu_use: tuple[GpuUse, ...] = ()
    step: int | None = None
    # The program below it that had ended before we stopped it, leaving only its wrapper.
    lost_child: LostChild | None = None
    # It had a handler for the SIGTERM that we sent it.
    handled: bool = False


class Fault(Event, tag="fault"):
    """Something other than the job ended the attempt: the cluster, a disk, bad input or our bug."""

    kind: str
    message: str
    node: int | None = None
    hint: str | None = None

    @staticmethod
    def of(error: BiremeError, node: int | None = None) -> "Fault":
        kinds = {"node_lost": NodeLost, "disk_full": DiskError, **ERRORS}
        kind = next((k for k, its in kinds.items() if isinstance(error, its)), "cluster_fault")
        return Fault(kind, error.message, node, error.hint)

    @property
    def of_cluster(self) -> bool:
        return self.kind not in ERRORS


class Swept(Event, tag="swept"):
    node: int


class Closed(Event, tag="closed"):
    node: int


class Stranded(Event, tag="stranded"):
    """Part of $BIREME_OUTPUT could not be copied, and is still in `folder` on `host`."""

    host: str
    folder: str
    reason: str
    disk_full: bool = False
    # None: it is the head's copy of the whole.
    node: int | None = None


class Recovered(Event, tag="recovered"):
    """What was `Stranded` there has been fetched."""

    host: str
    folder: str


class Warned(Event, tag="warned"):
    message: str


class Diagnosed(Event, tag="diagnosed"):
    """Why the attempt failed. A first one may come while the other replicas are being stopped."""

    diagnosis: Diagnosis
    cluster_fault: bool = False
    # Only the replica that failed is restarted.
    alone: bool = False


class Ended(Event, tag="ended"):
    state: State


def to_record(event: Event) -> dict[str, Any]:
    return {"event": event.tag, **to_plain(event)}


def from_record(record: Mapping[str, Any]) -> Event:
    return from_plain(_BY_TAG.get(record["event"], Event), record)
