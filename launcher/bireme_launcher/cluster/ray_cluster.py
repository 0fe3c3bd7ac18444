"""A cluster, as a connected Ray driver sees it: a placement group and an actor a node."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import ActorDiedError, ActorUnavailableError, RayError, RayTaskError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from bireme_jobs.errors import BiremeError, InternalError, NodeLost, classify
from bireme_jobs.plan import Amounts, Bundle, Node
from bireme_launcher.node.agent import Agent
from bireme_launcher.protocol import cluster as calls
from bireme_launcher.protocol.calls import Service
from bireme_launcher.protocol.cluster import GIVE_UP, LEASE, Reserve
from bireme_launcher.protocol.node import Close, RenewLease

_BEAT = 2.0
# A node's first worker has to fetch our code, which takes long on a loaded cluster.
_FIRST_ANSWER = 180.0
_ACTOR_DIED = "our actor there died"
_TYPE = "accelerator_type:"


class RayAgent(Agent):
    def __init__(self, lease: float | None) -> None:
        gpus = tuple(str(gpu) for gpu in ray.get_gpu_ids())
        node = ray.get_runtime_context().get_node_id()
        host = next(n["NodeManagerAddress"] for n in ray.nodes() if n["NodeID"] == node)
        super().__init__(gpus, host, ray.__version__, lease)


def survey() -> list[Node]:
    from ray._private.state import available_resources_per_node

    free = available_resources_per_node()
    return [
        Node(
            id=node["NodeID"],
            host=node["NodeManagerAddress"],
            total=_amounts(node["Resources"]),
            free=_amounts(free.get(node["NodeID"], {})),
            gpu_types=tuple(k[len(_TYPE) :] for k in node["Resources"] if k.startswith(_TYPE)),
        )
        for node in sorted(ray.nodes(), key=lambda n: (n["NodeManagerAddress"], n["NodeID"]))
        if node["Alive"]
    ]


def _amounts(resources: Mapping[str, float]) -> Amounts:
    return Amounts(
        resources.get("CPU", 0), resources.get("GPU", 0), int(resources.get("memory", 0))
    )


def _resources(bundle: Bundle, least_memory: int) -> dict[str, float]:
    amounts = bundle.amounts
    wanted = {"CPU": amounts.cpus, "GPU": amounts.gpus, "memory": max(amounts.memory, least_memory)}
    if bundle.gpu_type:
        wanted[_TYPE + bundle.gpu_type] = 0.001
    return {name: amount for name, amount in wanted.items() if amount}


def free_hosts(bundles: Sequence[Mapping[str, float]], nodes: Sequence[Node]) -> tuple[str, ...]:
    """A node of its own for each bundle; empty if there is not room for all."""
    taken: dict[int, int] = {}

    def place(bundle: int, tried: set[int]) -> bool:
        for number, node in sorted(enumerate(nodes), key=lambda pair: pair[0] in taken):
            if number not in tried and _holds(node, node.free, bundles[bundle]):
                tried.add(number)
                if number not in taken or place(taken[number], tried):
                    taken[number] = bundle
                    return True
        return False

    if not all(place(bundle, set()) for bundle in range(len(bundles))):
        return ()
    return tuple(nodes[number].host for number in sorted(taken, key=taken.__getitem__))


def _holds(node: Node, room: Amounts, bundle: Mapping[str, float]) -> bool:
    has = _resources(Bundle((), room), 0) | {_TYPE + name: 1 for name in node.gpu_types}
    return all(has.get(name, 0) >= amount for name, amount in bundle.items())


def answer(reference: Any, wait: float | None = None) -> Any:
    """What `Service.serve` returned, with its error raised."""
    try:
        value = ray.get(reference, timeout=wait)
    except RayError as error:
        # Raised in a task, or as an actor started. Ray keeps the cause only for a task.
        if isinstance(error, RayTaskError):
            ours = isinstance(classify(error.cause), InternalError)
        else:
            ours = getattr(error, "actor_init_failed", False) and "ray.exceptions." not in str(
                error
            )
        if ours:
            raise InternalError.of(error) from error
        raise
    if isinstance(value, BiremeError):
        raise value
    return value


@dataclass(eq=False)
class Reservation:
    request: Reserve
    group: Any = None
    # The nodes that the group is tied to, if any.
    hosts: tuple[str, ...] = ()
    agents: list[Any] = field(default_factory=list)
    # Node to the reason.
    lost: dict[int, str] = field(default_factory=dict)
    # Node to the time by which its lease has surely run out.
    expires: dict[int, float] = field(default_factory=dict)
    released: threading.Event = field(default_factory=threading.Event)


class RayCluster(Service):
    def __init__(self) -> None:
        self._reservations: dict[str, Reservation] = {}
        self._agent: Any = ray.remote(num_cpus=0)(RayAgent)
        self._client = ray.util.client.ray.is_connected()

    @calls.ListNodes.handler
    def _list_nodes(self, call: calls.ListNodes) -> Sequence[Node]:
        if not self._client:
            return survey()
        # Ray's client has no call for what is free on each node.
        nodes: list[Node] = answer(ray.remote(survey).options(num_cpus=0).remote())
        return nodes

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
        return True

    def _steer(self, held: Reservation) -> None:
        """Name the nodes if there is room now and Ray has not found it.

        Ray places bundles greedily, and can give away the only node that suits a later one.
        """
        if len(held.request.bundles) < 2 or held.request.exclusive:
            return
        bundles = [_resources(bundle, 1) for bundle in held.request.bundles]
        hosts = free_hosts(bundles, self._list_nodes(calls.ListNodes()))
        if hosts != held.hosts and not held.group.wait(1):
            ray.util.remove_placement_group(held.group)
            for bundle, host in zip(bundles, hosts, strict=False):
                bundle[f"node:{host}"] = 0.001
            held.group = ray.util.placement_group(bundles, strategy="STRICT_SPREAD")
            held.hosts = hosts

    def _group(self, request: Reserve) -> Any:
        # Ray refuses an empty bundle, so every one takes at least a byte of memory. One that
        # takes all of a node's memory then has that node to itself.
        bundles = [_resources(bundle, 1) for bundle in request.bundles]
        if request.exclusive:
            nodes = sorted(
                self._list_nodes(calls.ListNodes()),
                key=lambda node: node.free.memory - node.total.memory,
            )
            for bundle in bundles:
                fitting = [node for node in nodes if _holds(node, node.total, bundle)]
                if fitting:
                    nodes.remove(chosen := fitting[-1])
                    bundle["memory"] = chosen.total.memory
                    # Left to itself, Ray might find that much memory on a larger node.
                    if len({node.total.memory for node in (chosen, *nodes)}) > 1:
                        bundle[f"node:{chosen.host}"] = 0.001
        return ray.util.placement_group(bundles, strategy="STRICT_SPREAD")

    def _new_agent(self, lease: float | None, **options: object) -> Any:
        # Threads, so that calls and heartbeats pass while a poll waits.
        return self._agent.options(max_concurrency=8, **options).remote(lease)

    def _start_agents(self, held: Reservation) -> list[Any]:
        agents = [
            self._new_agent(
                LEASE,
                num_gpus=bundle.amounts.gpus,
                scheduling_strategy=PlacementGroupSchedulingStrategy(held.group, node),
            )
            for node, bundle in enumerate(held.request.bundles)
        ]
        held.expires = dict.fromkeys(range(len(agents)), math.inf)
        threading.Thread(target=self._keep_lease, args=(held, agents), daemon=True).start()
        return agents

    def _keep_lease(self, held: Reservation, agents: list[Any]) -> None:
        # Counted in beats, not read off the clock: a pause of our own is no fault of a node's.
        patience = [_FIRST_ANSWER] * len(agents)
        beats: list[Any] = [None] * len(agents)
        with contextlib.suppress(RayError, ConnectionError):
            while not held.released.is_set():
                for node, agent in enumerate(agents):
                    if beats[node] is None:
                        beats[node] = agent.serve.remote(RenewLease(LEASE))
                held.released.wait(_BEAT)
                for node, beat in enumerate(beats):
                    patience[node] -= _BEAT
                    if ray.wait([beat], timeout=0)[0]:
                        beats[node] = None
                        with contextlib.suppress(RayError, BiremeError):
                            answer(beat)
                            patience[node] = GIVE_UP
                            held.expires[node] = time.monotonic() + GIVE_UP
                    if patience[node] <= 0:
                        held.lost[node] = f"it has not answered for {LEASE:.0f} s"

    @calls.ToNode.handler
    def _to_node(self, call: calls.ToNode[Any]) -> Any:
        node = call.node
        if (held := self._reservations.get(call.reservation)) is None:
            raise NodeLost("the reservation was given up")
        try:
            if node not in held.lost:
                reference = held.agents[node].serve.remote(call.call)
                while node not in held.lost and not held.released.is_set():
                    if ray.wait([reference], timeout=0.5)[0]:
                        return answer(reference)
        except (RayError, ConnectionError) as error:
            held.lost[node] = _why(self._settled(held.agents[node], error))
            if held.lost[node] == _ACTOR_DIED:  # and its reaper has killed the replicas
                held.expires.pop(node, None)
        lost = NodeLost(held.lost.get(node, "the reservation was given up"))
        lost.linger = min(GIVE_UP, max(0.0, held.expires.get(node, 0) - time.monotonic()))
        raise lost

    def _settled(self, agent: Any, error: Exception) -> Exception:
        """Ray first calls a dead actor unavailable, and learns a moment later why."""
        for _ in range(5 if isinstance(error, ActorUnavailableError) else 0):
            try:
                ray.get(agent.serve.remote(RenewLease(0)), timeout=0.4)
            except ActorDiedError as died:
                return died
            except (RayError, ConnectionError):
                time.sleep(0.1)
        return error

    @calls.Release.handler
    def _release(self, call: calls.Release) -> None:
        if held := self._reservations.pop(call.reservation, None):
            self._retire(held)

    def _retire(self, held: Reservation) -> None:
        held.released.set()
        self._close_agents(held)
        # This also kills the actors in it.
        if held.group:
            with contextlib.suppress(RayError, ConnectionError):
                ray.util.remove_placement_group(held.group)

    def _close_agents(self, held: Reservation) -> list[Any]:
        """The replicas must be dead before their GPUs go to another job. Returns who answered."""
        closed, deadline = [], time.monotonic() + 15
        with contextlib.suppress(RayError, ConnectionError):
            live = [agent for node, agent in enumerate(held.agents) if node not in held.lost]
            for agent, reference in [(agent, agent.serve.remote(Close())) for agent in live]:
                with contextlib.suppress(RayError, BiremeError):
                    answer(reference, max(0.1, deadline - time.monotonic()))
                    closed.append(agent)
        return closed


def _why(error: Exception) -> str:
    """Ray's own text runs to a page, and lists causes that are only guesses."""
    if isinstance(error, ConnectionError):
        return "the connection to the cluster broke"
    text = str(error)
    if "running low on memory" in text:
        return "Ray killed our actor because the node ran low on memory"
    if isinstance(error, ActorDiedError) and "worker process has died" in text:
        return _ACTOR_DIED
    return "its raylet died, or the network to it broke"
