"""A cluster, as a connected Ray driver sees it: a placement group and an actor a node."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from bireme_jobs.errors import BiremeError, InternalError, NodeLost, classify
from bireme_jobs.plan import Autoscaler, Node
from bireme_launcher.cluster import autoscaler, hosts, ray_private
from bireme_launcher.cluster.links import AGENT_DIED, GIVEN_UP, Links, Transport
from bireme_launcher.node.agent import Agent
from bireme_launcher.protocol import cluster as calls
from bireme_launcher.protocol.calls import Call, R, Service, failed
from bireme_launcher.protocol.cluster import LEASE, Reserve
from bireme_launcher.protocol.node import RenewLease

# Threads, so that calls pass while a poll waits.
AGENT_OPTIONS: dict[str, Any] = {
    "num_cpus": 0,
    "max_concurrency": 8,
    "concurrency_groups": {"lease": 1},
}
# Older Rays have no such error: they wait until they know whether an actor is dead.
_UNAVAILABLE: Any = getattr(ray.exceptions, "ActorUnavailableError", ())


class RayAgent(Agent):
    def __init__(self, lease: float | None, node: int) -> None:
        ray_private.lend_pynvml()
        gpus = tuple(str(gpu) for gpu in ray.get_gpu_ids())
        super().__init__(gpus, ray.util.get_node_ip_address(), ray.__version__, lease, node)

    # On a thread of its own, since polls and transfers can take all the others.
    @ray.method(concurrency_group="lease")
    def renew(self, call: RenewLease) -> BiremeError | None:
        return self.serve(call)


def survey() -> list[Node]:
    free = ray_private.free_resources()
    return [
        _node(node, free.get(node["NodeID"], {}))
        for node in sorted(_alive(), key=lambda n: (n["NodeManagerAddress"], n["NodeID"]))
        if not _is_closed_head(node)
    ]


def _find_autoscaler() -> Autoscaler | None:
    """It must run on the head."""
    alive = _alive()
    heads = (_node(n, {}) for n in alive if hosts.HEAD in n["Resources"] and not _is_closed_head(n))
    return autoscaler.find(ray.get_runtime_context().gcs_address, next(heads, None), len(alive))


def _alive() -> list[Any]:
    return [node for node in ray.nodes() if node["Alive"]]


def _is_closed_head(node: Any) -> bool:
    """`ray start --head --num-cpus=0` is how its owner keeps work off it."""
    return hosts.HEAD in node["Resources"] and not node["Resources"].get("CPU")


def _node(node: Any, free: hosts.Resources) -> Node:
    total = node["Resources"]
    sizes = hosts.amounts_in(total), hosts.amounts_in(free)
    return Node(node["NodeID"], node["NodeManagerAddress"], *sizes, hosts.gpu_types_in(total))


def _on_the_head(function: Callable[[], R]) -> R:
    # On a worker, each such task would put off the time when the autoscaler stops that node.
    task = ray.remote(function).options(num_cpus=0, resources={hosts.HEAD: 0.001})
    found: R = answer(task.remote())
    return found


def answer(reference: Any, wait: float | None = None) -> Any:
    """What `Service.serve` returned, with its error raised."""
    try:
        value = ray.get(reference, timeout=wait)
    except RayError as error:
        if _is_our_bug(error):
            raise InternalError.of(error) from error
        raise
    if isinstance(value, BiremeError):
        raise value
    return value


def _is_our_bug(error: BaseException) -> bool:
    # Raised in a task, or as an actor started. Ray keeps the cause only for a task.
    if isinstance(error, RayTaskError):
        return isinstance(classify(error.cause), InternalError)
    return getattr(error, "actor_init_failed", False) and "ray.exceptions." not in str(error)


@dataclass(frozen=True)
class RayTransport(Transport):
    agents: Sequence[Any]

    def send(self, node: int, message: object) -> Future[Any]:
        agent = self.agents[node]
        method = agent.renew if isinstance(message, RenewLease) else agent.serve
        future: Future[Any] = method.remote(message).future()
        return future

    def share(self, call: Call[Any]) -> object:
        return ray.put(call)

    def fault(self, error: BaseException) -> BiremeError | None:
        if not isinstance(error, RayError | ConnectionError):
            return classify(error)
        return InternalError.of(error) if _is_our_bug(error) else None

    def why_broken(self, node: int, error: BaseException) -> str:
        # Ray first calls a dead actor unavailable, and learns a moment later why.
        for _ in range(5 if isinstance(error, _UNAVAILABLE) else 0):
            try:
                ray.get(self.agents[node].renew.remote(RenewLease(0)), timeout=0.4)
            except (RayError, ConnectionError) as later:
                if _died(later):
                    return _why(later)
                time.sleep(0.1)
        return _why(error)


@dataclass(eq=False)
class Reservation:
    request: Reserve
    group: Any = None
    # The nodes that the group is tied to, if any.
    hosts: tuple[str, ...] = ()
    agents: list[Any] = field(default_factory=list)
    links: Links | None = None


class RayCluster(Service):
    # How long an agent's replicas outlive its last renewal. None: for ever.
    _lease: float | None = LEASE

    def __init__(self) -> None:
        self._reservations: dict[str, Reservation] = {}
        self._requests: dict[str, Any] = {}
        self._agent: Any = ray.remote(**AGENT_OPTIONS)(RayAgent)
        self._client = ray.util.client.ray.is_connected()

    def submit(self, call: Call[R]) -> Future[R]:
        if not isinstance(call, calls.ToNode):
            return super().submit(call)
        try:
            return self._links(call.reservation).submit(call.node, call.call)
        except Exception as error:
            return failed(classify(error))

    @calls.ToNode.handler
    def _to_node(self, call: calls.ToNode[Any]) -> Any:
        return self._links(call.reservation).ask(call.node, call.call)

    def _links(self, reservation: str) -> Links:
        if (held := self._reservations.get(reservation)) is None:
            raise NodeLost(GIVEN_UP)
        assert held.links, "the reservation has not been granted"
        return held.links

    @calls.ListNodes.handler
    def _list_nodes(self, call: calls.ListNodes) -> Sequence[Node]:
        # Ray's client has no call for what is free on each node.
        return _on_the_head(survey) if self._client else survey()

    @functools.cached_property
    def _head(self) -> Any:
        return next(node for node in _alive() if hosts.HEAD in node["Resources"])

    @property
    def _closed_head(self) -> hosts.Resources | None:
        return self._head["Resources"] if _is_closed_head(self._head) else None

    @calls.FindAutoscaler.handler
    def _autoscaler(self, call: calls.FindAutoscaler) -> Autoscaler | None:
        # A controller is on the head already. A driver may spell the cluster's address otherwise.
        context = None if self._client else ray.get_runtime_context()
        if context and context.get_actor_id() and context.get_node_id() == self._head["NodeID"]:
            return _find_autoscaler()
        return _on_the_head(_find_autoscaler)

    @calls.RequestNodes.handler
    def _request_nodes(self, call: calls.RequestNodes) -> str:
        bundles = [hosts.demand(bundle, self._closed_head) for bundle in call.group.bundles]
        strategy = "STRICT_SPREAD" if call.group.spread else "PACK"
        group = ray.util.placement_group(bundles, strategy=strategy)
        name: str = group.id.hex()
        self._requests[name] = group
        return name

    @calls.IsMet.handler
    def _is_met(self, call: calls.IsMet) -> bool:
        state: str = ray.util.placement_group_table(self._requests[call.request])["state"]
        return state == "CREATED"

    @Reserve.handler
    def _reserve(self, call: Reserve) -> str:
        name = os.urandom(8).hex()
        self._reservations[name] = Reservation(call)
        return name

    @calls.AwaitGrant.handler
    def _await_grant(self, call: calls.AwaitGrant) -> bool:
        held = self._reservations[call.reservation]
        if held.group is None:
            held.group = self._group(held.request)
        # Ray waits in whole seconds, and not at all for 0.
        if not held.group.wait(max(1, round(call.seconds))):
            self._steer(held)
            return False
        held.agents = self._start_agents(held)
        held.links = Links(RayTransport(held.agents), len(held.agents))
        if call.reservation not in self._reservations:  # released while we waited
            held.links.close()
        elif self._lease:
            held.links.keep_leases()
        return True

    def _steer(self, held: Reservation) -> None:
        """Name the nodes if there is room now and Ray has not found it.

        Ray places bundles greedily, and can give away the only node that suits a later one.
        """
        if held.group.bundle_count < 2 or held.request.exclusive:
            return
        bundles = [hosts.resources(bundle) for bundle in held.request.bundles]
        free = hosts.free_hosts(bundles, self._list_nodes(calls.ListNodes()))
        if free != held.hosts and not held.group.wait(1):
            ray.util.remove_placement_group(held.group)
            held.group = self._spread(list(map(hosts.tied, bundles, free)) or bundles)
            held.hosts = free

    def _group(self, request: Reserve) -> Any:
        bundles = [hosts.resources(bundle) for bundle in request.bundles]
        if request.exclusive:
            bundles = hosts.whole_nodes(bundles, self._list_nodes(calls.ListNodes()))
        return self._spread(bundles)

    def _spread(self, bundles: list[dict[str, float]]) -> Any:
        fence = hosts.fence(bundles, self._closed_head)
        return ray.util.placement_group(bundles + fence, strategy="STRICT_SPREAD")

    def _new_agent(self, node: int = 0, **options: object) -> Any:
        return self._agent.options(**options).remote(self._lease, node)

    def _start_agents(self, held: Reservation) -> list[Any]:
        return [
            self._new_agent(
                node,
                num_gpus=bundle.amounts.gpus,
                scheduling_strategy=PlacementGroupSchedulingStrategy(held.group, node),
            )
            for node, bundle in enumerate(held.request.bundles)
        ]

    @calls.Release.handler
    def _release(self, call: calls.Release) -> None:
        if held := self._reservations.pop(call.reservation, None):
            self._retire(held)
        _remove(self._requests.pop(call.reservation, None))

    def _retire(self, held: Reservation) -> None:
        self._close_agents(held)
        # This also kills the actors in it.
        _remove(held.group)

    def _close_agents(self, held: Reservation) -> list[Any]:
        """The replicas must be dead before their GPUs go to another job. Returns who answered."""
        return [held.agents[node] for node in held.links.close()] if held.links else []


def _remove(group: Any) -> None:
    if group:
        with contextlib.suppress(RayError, ConnectionError):
            ray.util.remove_placement_group(group)


def _died(error: BaseException) -> bool:
    return isinstance(error, RayActorError) and not isinstance(error, _UNAVAILABLE)


def _why(error: BaseException) -> str:
    """Ray's own text runs to a page, and lists causes that are only guesses."""
    if isinstance(error, ConnectionError):
        return "the connection to the cluster broke"
    text = str(error)
    if "running low on memory" in text:
        return "Ray killed our actor because the node ran low on memory"
    if _died(error) and "worker process has died" in text:
        return AGENT_DIED
    return "its raylet died, or the network to it broke"
