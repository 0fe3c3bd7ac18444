"""The local cluster's scheduling, inside its daemon."""

import dataclasses
import threading
from collections.abc import Sequence
from typing import Any

import ray

from bireme_jobs.plan import Node
from bireme_launcher.cluster.local.gpus import GpuLedger
from bireme_launcher.cluster.ray_cluster import RayCluster, Reservation, answer
from bireme_launcher.protocol.cluster import AwaitGrant, FindAutoscaler, ListNodes, Reserve
from bireme_launcher.protocol.node import UseGpus

_SPARE_AGENTS = 2


class LocalScheduler(RayCluster):
    """The placement group holds a job's resources, but its actor is reused from job to job.

    A new Ray worker takes longer to start than all the rest of a warm run.
    """

    # No network lies between us and the agent.
    _lease = None

    def __init__(self, ledger: GpuLedger) -> None:
        super().__init__()
        self._ledger = ledger
        self._changed = threading.Condition()
        self._gpus: dict[Reservation, dict[str, str]] = {}
        self._queue: list[Reservation] = []
        self._spare: list[Any] = [self._new_agent()]

    @property
    def jobs(self) -> int:
        return len(self._reservations)

    @ListNodes.handler
    def _list_nodes(self, call: ListNodes) -> Sequence[Node]:
        visible = call.visible_gpus
        with self._changed:
            total, free = len(self._ledger.allowed(visible)), self._ledger.free(visible)
        return [
            dataclasses.replace(
                node,
                total=dataclasses.replace(node.total, gpus=total),
                free=dataclasses.replace(node.free, gpus=free),
            )
            for node in super()._list_nodes(call)
        ]

    @FindAutoscaler.handler
    def _autoscaler(self, call: FindAutoscaler) -> None:
        return None

    @Reserve.handler
    def _reserve(self, call: Reserve) -> str:
        name = super()._reserve(call)
        with self._changed:
            self._queue.append(self._reservations[name])
            self._hand_out()
        return name

    def _hand_out(self) -> None:
        """In order of arrival, but one that does not fit holds up nobody."""
        for held in list(self._queue):
            amount = held.request.bundles[0].amounts.gpus
            if (taken := self._ledger.take(amount, held.request.visible_gpus)) is not None:
                self._gpus[held] = taken
                self._queue.remove(held)
        self._changed.notify_all()

    @AwaitGrant.handler
    def _await_grant(self, call: AwaitGrant) -> bool:
        held = self._reservations[call.reservation]
        with self._changed:
            if not self._changed.wait_for(lambda: held in self._gpus, call.seconds):
                return False
        return super()._await_grant(call)

    def _group(self, request: Reserve) -> Any:
        # Ray's own choice of GPUs would differ from the ledger's, and with fractions could block.
        (bundle,) = request.bundles
        amounts = dataclasses.replace(bundle.amounts, gpus=0)
        bundles = (dataclasses.replace(bundle, amounts=amounts),)
        return super()._group(dataclasses.replace(request, bundles=bundles))

    def _start_agents(self, held: Reservation) -> list[Any]:
        gpus = tuple(self._gpus[held].values())
        while True:
            with self._changed:
                spare = self._spare.pop() if self._spare else None
            agent = spare or self._new_agent()
            try:
                answer(agent.serve.remote(UseGpus(gpus)))
            except ray.exceptions.RayActorError:
                if spare is None:
                    raise
            else:
                return [agent]

    def _retire(self, held: Reservation) -> None:
        closed = self._close_agents(held)
        with self._changed:
            kept = closed[: _SPARE_AGENTS - len(self._spare)]
            self._spare += kept
            if held in self._queue:
                self._queue.remove(held)
            taken = self._gpus.pop(held, {})
            self._ledger.give_back(held.request.bundles[0].amounts.gpus, list(taken))
            self._hand_out()
        if not kept:
            for agent in held.agents:
                ray.kill(agent)
        if held.group:
            ray.util.remove_placement_group(held.group)
