"""The nodes of one run: orders go out to them, and their news comes back through one queue."""

import dataclasses
import functools
import queue
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from bireme_jobs.errors import ClusterError
from bireme_jobs.plan import Grant
from bireme_jobs.scheduling import planning
from bireme_launcher.client.gather import Launch
from bireme_launcher.controller.allocation import Allocation
from bireme_launcher.node.outbox import NodeUpdate
from bireme_launcher.protocol.cluster import NodeLost
from bireme_launcher.result import Host
from bireme_launcher.store import events, layout
from bireme_launcher.workspace import shipping

Inbox = queue.SimpleQueue[events.Event | None]


class NodeGroup:
    def __init__(self, allocation: Allocation, launch: Launch, folder: Path, inbox: Inbox) -> None:
        self._allocation, self._launch, self._folder, self._inbox = (
            allocation,
            launch,
            folder,
            inbox,
        )
        self.local = launch.order.caller is not None
        self.bundles = allocation.bundles
        self.grants: list[Grant] = []
        self.hosts: tuple[Host, ...] = ()
        self.lost: set[int] = set()
        # When the replicas on lost nodes are surely dead.
        self.fenced_at = 0.0
        self._listeners: dict[int, threading.Thread] = {}
        self._orders: dict[int, queue.SimpleQueue[Callable[[], object] | None]] = {}
        self._couriers: list[threading.Thread] = []

    @property
    def live(self) -> list[int]:
        return [node for node in range(len(self.bundles)) if node not in self.lost]

    def call(self, node: int) -> shipping.Call:
        return functools.partial(self._allocation.call, node)

    def muster(self) -> None:
        """Raises what any node raises."""
        job, order = self._launch.job, self._launch.order

        def begin(node: int) -> tuple[Grant, Host]:
            ports = planning.ports_needed(job, self.bundles[node])
            folder = str(self._folder) if self.local else None
            grant, host = self.call(node)("begin", node, order, folder, ports)
            self._orders[node] = queue.SimpleQueue()
            self._listeners[node] = _thread(self._listen, node)
            self._couriers.append(_thread(self._carry, node))
            return grant, host

        answers = self._allocation.each(begin)
        self.grants = [grant for grant, _ in answers]
        self.hosts = tuple(host for _, host in answers)
        if planning.needs_same_ports(job):
            self._align_ports()

    def _align_ports(self) -> None:
        for _ in range(100):
            firsts = {grant.ports[0] for grant in self.grants}
            if len(firsts) == 1:
                return
            for node, grant in enumerate(self.grants):
                ports = self.call(node)("move_ports", min(firsts) + 1)
                self.grants[node] = dataclasses.replace(grant, ports=ports)

    def tell(self, method: str, *arguments: object, nodes: Iterable[int] | None = None) -> None:
        """Each node takes its orders in turn, and a silent one holds up no other."""
        for node in self.live if nodes is None else nodes:
            self.do(node, functools.partial(self.call(node), method, *arguments))

    def do(self, node: int, work: Callable[[], object]) -> None:
        self._orders[node].put(work)

    def _carry(self, node: int) -> None:
        while work := self._orders[node].get():
            try:
                work()
            except NodeLost:
                pass  # the listener reports it
            except Exception as error:  # the run would wait for ever for an order that was dropped
                self._inbox.put(events.Fault(events.disk_kind(error), str(error), node))

    def _listen(self, node: int) -> None:
        try:
            while True:
                news: NodeUpdate = self.call(node)("news", 5.0)
                try:
                    shipping.append(self._folder, news.pieces)
                except ClusterError as error:
                    self._inbox.put(events.Fault("disk_full", error.message))
                for event in news.events:
                    if isinstance(event, events.Closed):
                        return
                    self._inbox.put(event)
        except ClusterError as error:
            linger = error.linger if isinstance(error, NodeLost) else 0
            self.fenced_at = max(self.fenced_at, time.monotonic() + linger)
            self._inbox.put(events.Fault("node_lost", error.message, node))

    def bring_output_home(self) -> list[str]:
        """Returns warnings. A name that several nodes used is kept apart for all but the first."""
        target, taken, warnings = self._folder / layout.OUTPUT, set[str](), []
        for node in [] if self.local else self.live:
            call = self.call(node)
            try:
                ends = call("sizes", layout.OUTPUT)
                read = functools.partial(call, "read", layout.OUTPUT)
                shipping.fetch(read, {p: n for p, n in ends.items() if p not in taken}, target)
                again = {path: size for path, size in ends.items() if path in taken}
                shipping.fetch(read, again, target / f"node-{node}")
                taken |= ends.keys()
            except ClusterError as error:
                self.lost.add(node)  # and so it keeps its files
                host = self.grants[node].host
                warnings.append(f"$BIREME_OUTPUT was not brought home from {host}: {error.message}")
        return warnings

    def dismiss(self) -> None:
        for node, orders in self._orders.items():
            if node not in self.lost:
                self.tell("end", nodes=[node])
            orders.put(None)
        # With a node lost, releasing the reservation is what ends the waits.
        if self.lost or len(self._orders) < len(self.bundles):
            self._allocation.release()
        for thread in (*self._couriers, *self._listeners.values()):
            thread.join(timeout=60)


def _thread(work: Callable[[int], None], node: int) -> threading.Thread:
    thread = threading.Thread(target=work, args=(node,), daemon=True)
    thread.start()
    return thread
