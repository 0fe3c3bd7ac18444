"""What a command can ask of its driver on a remote cluster, beyond `protocol.cluster`."""

from dataclasses import dataclass

from bireme_jobs.errors import ClusterError
from bireme_jobs.plan import Bundle
from bireme_launcher.protocol.calls import Call, R
from bireme_launcher.protocol.launch import Launch
from bireme_launcher.store.entry import Entry


class ClientServerDied(ClusterError):
    """The process that the head forks for each `ray://` client did not start."""


@dataclass(frozen=True)
class RemoteLocation:
    """Where a detached run's own folder is, until it has ended and all of it is home. Stored."""

    node: str
    folder: str


class Connect(Call[None]):
    timeout = 90


class ToController(Call[R]):
    """Pass a call to a detached run's controller actor, which the first one starts."""

    run: str
    call: Call[R]


class StartRun(Call[RemoteLocation]):
    entry: Entry
    launch: Launch
    bundles: tuple[Bundle, ...]
    wait_for_nodes: bool


class ToRunFolder(Call[R]):
    """Pass a call to the node that has a detached run's folder. None if that node has gone."""

    location: RemoteLocation
    call: Call[R]


class SurveyRun(Call[tuple[bool, dict[str, int]] | None]):
    """Whether its controller lives, and then the sizes of its files."""


class StopRun(Call[None]):
    pass


class DeleteRun(Call[None]):
    pass
