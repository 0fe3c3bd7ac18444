"""A job's place on a cluster, which several runs in a row may use."""

import contextlib
from collections.abc import Callable

from bireme_jobs.errors import NodeLost
from bireme_jobs.plan import Bundle
from bireme_jobs.scheduling import packing
from bireme_launcher.protocol.calls import Endpoint, Relay
from bireme_launcher.protocol.cluster import (
    AwaitGrant,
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
        self.bundles: tuple[Bundle, ...] = ()

    def lay_out(self, launch: Launch) -> tuple[Bundle, ...]:
        """Raises ClusterError if the job can never fit."""
        if self._name and self._shape == _shape(launch):
            return self.bundles
        self.release()
        nodes = self._connect().ask(ListNodes(launch.visible_gpus))
        return packing.pack(launch.job, nodes, wait_for_nodes=self._wait_for_nodes)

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
        self._ask_for(launch, bundles)
        said = None
        while not self._cluster.ask(AwaitGrant(str(self._name), 1)):
            if given_up():
                self.release()
                return False
            nodes = self._cluster.ask(ListNodes(launch.visible_gpus))
            # Room may have come free in another shape than we asked for, or a node may have left.
            better = packing.pack(launch.job, nodes, wait_for_nodes=self._wait_for_nodes)
            if better != self.bundles:
                self._ask_for(launch, better)
            reason = "a node to itself" if self._exclusive else packing.waiting_for(better, nodes)
            if reason != said:
                on_wait(said := reason)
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
