"""A job's place on a cluster, which several runs in a row may use."""

import contextlib
import time
from collections.abc import Callable

from bireme_jobs.errors import NodeLost
from bireme_jobs.plan import Bundle
from bireme_jobs.scheduling import packing
from bireme_launcher.controller.waiting import Wait
from bireme_launcher.protocol.calls import Endpoint, Relay
from bireme_launcher.protocol.cluster import (
    AwaitGrant,
    FindAutoscaler,
    ListNodes,
    Release,
    Reserve,
    ToNode,
    ToSpool,
)
from bireme_launcher.protocol.launch import Launch


class Allocation:
    def __init__(
        self,
        connect: Callable[[], Endpoint],
        *,
        exclusive: bool = False,
        wait_for_nodes: bool = False,
    ) -> None:
        self._connect = connect
        self._cluster: Endpoint
        self._exclusive, self._wait_for_nodes = exclusive, wait_for_nodes
        self._name: str | None = None
        self._shape: object = None
        # Whether the last layout was more than a forecast.
        self._on_live_nodes = False
        self.bundles: tuple[Bundle, ...] = ()

    def lay_out(self, launch: Launch) -> tuple[Bundle, ...]:
        """Raises ClusterError if the job can never fit."""
        if self._name and self._shape == _shape(launch):
            return self.bundles
        self.release()
        cluster = self._connect()
        nodes = cluster.ask(ListNodes(launch.visible_gpus))
        bundles = packing.on_live_nodes(launch.job, nodes)
        self._on_live_nodes = bool(bundles)
        return bundles or packing.pack(
            launch.job,
            nodes,
            wait_for_nodes=self._wait_for_nodes,
            autoscaler=cluster.ask(FindAutoscaler()),
        )

    def secure(
        self,
        launch: Launch,
        bundles: tuple[Bundle, ...],
        on_wait: Callable[[str], None],
        given_up: Callable[[], bool],
    ) -> bool:
        """False if the caller gave up first."""
        if self._name and self._shape == _shape(launch):
            return True
        if self._on_live_nodes:
            self._ask_for(launch, bundles)
        cluster, said, room = self._connect(), None, set[str]()
        wait = Wait(
            cluster, launch.job, exclusive=self._exclusive, wait_for_nodes=self._wait_for_nodes
        )
        with contextlib.closing(wait):
            while not (self._name and self._cluster.ask(AwaitGrant(self._name, 1))):
                if given_up():
                    self.release()
                    return False
                nodes = cluster.ask(ListNodes(launch.visible_gpus))
                # Room may have come free in another shape than we asked for, or a node have left.
                better, reason = wait.step(nodes)
                if reason and reason != said:
                    on_wait(said := reason)
                # An exclusive reservation is cut to the nodes that were emptiest when it was made.
                before, room = room, {node.id for node in wait.open_nodes(nodes)}
                if not better:
                    self.release()
                    time.sleep(1)
                elif (
                    not self._name or better != self.bundles or (self._exclusive and room - before)
                ):
                    self._ask_for(launch, better)
        self._shape = _shape(launch)
        return True

    def _ask_for(self, launch: Launch, bundles: tuple[Bundle, ...]) -> None:
        self.release()
        self._cluster = self._connect()
        self._name = self._cluster.ask(Reserve(bundles, self._exclusive, launch.visible_gpus))
        self.bundles = bundles

    def node(self, number: int) -> Endpoint:
        reservation = str(self._name)
        return Relay(self._cluster, lambda call: ToNode(reservation, number, call))

    def spool(self, host: str, folder: str) -> Endpoint:
        return Relay(self._cluster, lambda call: ToSpool(host, folder, call))

    def release(self) -> None:
        name, self._name, self._shape = self._name, None, None
        if name:
            with contextlib.suppress(NodeLost):
                self._cluster.ask(Release(name))


def _shape(launch: Launch) -> object:
    job = launch.job
    roles = [(n, r.replicas, r.resources, r.spread, r.service) for n, r in job.roles.items()]
    return roles, job.framework, job.setup and job.setup.resources, launch.visible_gpus
