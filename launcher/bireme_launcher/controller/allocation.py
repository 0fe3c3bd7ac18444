"""A job's place on a cluster, which several runs in a row may use."""

import concurrent.futures
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from bireme_jobs.plan import Bundle
from bireme_jobs.scheduling import packing
from bireme_launcher.client.gather import Launch
from bireme_launcher.protocol.cluster import Cluster, Request

T = TypeVar("T")


class Allocation:
    def __init__(
        self,
        connect: Callable[[], Cluster],
        *,
        exclusive: bool = False,
        wait_for_nodes: bool = False,
    ) -> None:
        self._connect = connect
        self._cluster: Cluster
        self._exclusive, self._wait_for_nodes = exclusive, wait_for_nodes
        self._name: str | None = None
        self._shape: object = None
        self.bundles: tuple[Bundle, ...] = ()

    def lay_out(self, launch: Launch) -> tuple[Bundle, ...]:
        """Raises ClusterError if the job can never fit."""
        if self._name and self._shape == _shape(launch):
            return self.bundles
        self.release()
        nodes = self._connect().nodes(launch.visible_gpus)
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
        while not self._cluster.granted(str(self._name), 1):
            if given_up():
                self.release()
                return False
            nodes = self._cluster.nodes(launch.visible_gpus)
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
        self._name = self._cluster.reserve(Request(bundles, self._exclusive, launch.visible_gpus))
        self.bundles = bundles

    def call(self, node: int, method: str, *arguments: object) -> Any:
        return self._cluster.call(str(self._name), node, method, *arguments)

    def each(self, work: Callable[[int], T], nodes: Iterable[int] | None = None) -> list[T]:
        """Do `work` for all nodes at once."""
        chosen = list(range(len(self.bundles)) if nodes is None else nodes)
        if len(chosen) < 2:
            return [work(node) for node in chosen]
        with concurrent.futures.ThreadPoolExecutor(min(len(chosen), 64)) as pool:
            return list(pool.map(work, chosen))

    def release(self) -> None:
        name, self._name, self._shape = self._name, None, None
        if name:
            self._cluster.release(name)


def _shape(launch: Launch) -> object:
    job = launch.job
    roles = [(n, r.replicas, r.resources, r.spread, r.service) for n, r in job.roles.items()]
    return roles, job.framework, job.setup and job.setup.resources, launch.visible_gpus
