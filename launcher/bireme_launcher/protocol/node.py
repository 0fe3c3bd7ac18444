"""Every message to a node. `node.agent` and its parts answer them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bireme_jobs.plan import Grant, ReplicaPlan
from bireme_launcher.protocol.calls import Call
from bireme_launcher.protocol.launch import RunSpec
from bireme_launcher.result import Host
from bireme_launcher.store.events import Event

# Large transfers go in pieces of this size.
PIECE = 4 << 20

# A relative path, an offset and a length.
Span = tuple[str, int, int]
# A blob's name, an offset, the bytes there, and whether they are its last.
Piece = tuple[str, int, bytes, bool]


@dataclass(frozen=True)
class NodeUpdate:
    # A file's path in the run's folder, and what was appended to it.
    pieces: tuple[tuple[str, bytes], ...]
    events: tuple[Event, ...]


# From the driver, for as long as a reservation lasts.


class UseGpus(Call[None]):
    gpus: tuple[str, ...]


class RenewLease(Call[None]):
    seconds: float


class Close(Call[None]):
    """Leave no process behind, so that the actor can serve another job."""


# From the controller, in the order of a run.


class Begin(Call[tuple[Grant, Host]]):
    node: int
    spec: RunSpec
    # The run's folder. None if the node cannot reach it, and so must send its logs.
    folder: str | None
    ports: int


class MovePorts(Call[tuple[int, ...]]):
    """Take as many as before, from `first` or the nearest place after it."""

    first: int


class Poll(Call[NodeUpdate]):
    seconds: float


class Prepare(Call[None]):
    """Find or make the build. Ends with a `Prepared` event."""

    gpus: tuple[str, ...] | None
    # The name of a build that another node made, and that was shipped here.
    archive: str | None


class PackBuild(Call[None]):
    """Write the build to `folder`/build.tar."""

    folder: str


class Start(Call[None]):
    replicas: Sequence[ReplicaPlan]
    attempt: int
    # The names of those that are ready when their port accepts.
    probed: Sequence[str]


class DumpStacks(Call[None]):
    pass


class Stop(Call[None]):
    # SIGKILL in place of SIGTERM.
    now: bool


class Sweep(Call[None]):
    """Kill what is left. Ends with a `Swept` event, which follows the last of the logs."""


class End(Call[None]):
    """Ends with a `Closed` event."""


# From a workspace that ships files. A `folder` is relative to the run's.


class FindMissingBlobs(Call[set[str]]):
    project: str
    names: Collection[str]


class PutBlobs(Call[None]):
    project: str
    pieces: Sequence[Piece]


class ListFiles(Call[dict[str, int]]):
    """Their sizes, leaving out those that `WriteFiles` put there and nobody has changed."""

    folder: str


class ReadFiles(Call[list[bytes]]):
    folder: str
    spans: Sequence[Span]


class WriteFiles(Call[None]):
    folder: str
    spans: Sequence[Span]
    contents: Sequence[bytes]
