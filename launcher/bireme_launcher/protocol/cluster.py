"""What a controller needs of a cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from bireme_jobs.errors import ClusterError
from bireme_jobs.plan import Bundle, Node

# A node that hears nothing for this long kills its replicas, since Ray can take minutes to
# notice a partition. We give a silent node up a little later, when they are surely dead.
LEASE = 30.0
GIVE_UP = LEASE + 2


class NodeLost(ClusterError):
    """A node, or our actor on it, is gone or out of reach."""

    # For how many more seconds its replicas may live on.
    linger = 0.0


class ClientServerDied(ClusterError):
    """The process that the head forks for each `ray://` client did not start."""


@dataclass(frozen=True)
class Request:
    bundles: tuple[Bundle, ...]
    # Share the nodes with no other job of ours.
    exclusive: bool = False
    # The caller's CUDA_VISIBLE_DEVICES. Only the local cluster heeds it.
    visible_gpus: str | None = None


class Cluster(Protocol):
    def nodes(self, visible_gpus: str | None = None) -> Sequence[Node]: ...

    def reserve(self, request: Request) -> str:
        """Join the queue. The answer names the reservation."""

    def granted(self, reservation: str, wait: float) -> bool: ...

    def call(self, reservation: str, node: int, method: str, *arguments: object) -> Any:
        """Call a method of the `Agent` on one of a granted reservation's nodes."""

    def release(self, reservation: str) -> None: ...
