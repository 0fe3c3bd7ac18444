"""What a controller can ask of a cluster. `cluster.ray_cluster` answers."""

from collections.abc import Sequence

from bireme_jobs.plan import Autoscaler, Bundle, Node
from bireme_jobs.scheduling.growth import Group
from bireme_launcher.protocol.calls import Call, R

# A node that hears nothing for this long kills its replicas, since Ray can take minutes to
# notice a partition. We give a silent node up a little later, when they are surely dead.
LEASE = 30.0
GIVE_UP = LEASE + 2

# The address of the local cluster's only node.
LOOPBACK = "127.0.0.1"


class ListNodes(Call[Sequence[Node]]):
    """Those that jobs may run on, which a head that offers no CPUs is not."""

    timeout = 120
    # The caller's CUDA_VISIBLE_DEVICES. Only the local cluster heeds it.
    visible_gpus: str | None = None


class FindAutoscaler(Call[Autoscaler | None]):
    timeout = 120


class RequestNodes(Call[str]):
    """Show an autoscaler a demand until `Release`. The answer is the placement group's id."""

    timeout = 120
    group: Group


class IsMet(Call[bool]):
    """Whether a request has got its room, which it then holds."""

    timeout = 120
    request: str


class Reserve(Call[str]):
    """Join the queue for a node for each bundle. The answer names the reservation."""

    timeout = 30
    bundles: tuple[Bundle, ...]
    # Share the nodes with no other job of ours.
    exclusive: bool = False
    visible_gpus: str | None = None


class AwaitGrant(Call[bool]):
    timeout = 120
    reservation: str
    seconds: float


class ToNode(Call[R]):
    """Pass a call of `protocol.node` to one of a granted reservation's nodes."""

    reservation: str
    node: int
    call: Call[R]


class ToSpool(Call[R]):
    """Pass a call of `protocol.files` to a run's folder on a node where it has no agent."""

    host: str
    folder: str
    call: Call[R]


class Release(Call[None]):
    # Cut off from the cluster, Ray retries for minutes; it then frees all that was ours.
    timeout = 3
    # Or a request for nodes.
    reservation: str
