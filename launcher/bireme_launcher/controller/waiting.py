"""What a job does while the cluster has no room for it: queue, or ask for more nodes.

A request for nodes is not the job's reservation. An autoscaler starts nothing for a reservation,
which names things that its node types do not; and only the nodes that come decide the layout.
"""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from bireme_jobs.errors import ClusterError, NodeLost
from bireme_jobs.plan import Autoscaler, Bundle, Node
from bireme_jobs.scheduling import growth, packing, shortfall
from bireme_jobs.scheduling.needs import Needs
from bireme_jobs.spec import JobSpec
from bireme_jobs.wording import counted
from bireme_launcher.protocol.calls import Endpoint
from bireme_launcher.protocol.cluster import FindAutoscaler, IsMet, Release, RequestNodes

# Reports with no node on its way, before a request counts as declined. The first is older than
# the request, and the second may have been under way.
_QUIET_ROUNDS = 4
# Seconds without a report, which comes every 5 s, before the autoscaler counts as dead.
_SILENCE = 60
# Seconds for the room that a request held to show as free, and to be reserved.
_HANDOVER = 5
# Seconds in the queue before requests that brought nothing are made again.
_AGAIN = 30


@dataclass
class _Pending:
    request: growth.Request
    # The nodes that were up when it was made.
    before: set[str]
    # When the autoscaler last reported.
    heard: float
    groups: list[str] = field(default_factory=list)
    blocks: list[str] = field(default_factory=list)
    quiet: set[float] = field(default_factory=set)
    round: float | None = None
    # The last launch that failed, and when. The next try may be a while in failing.
    failure: str | None = None
    failed: float = 0.0


class Wait:
    def __init__(
        self,
        cluster: Endpoint,
        job: JobSpec,
        *,
        exclusive: bool,
        wait_for_nodes: bool,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._cluster, self._job, self._clock = cluster, job, clock
        self._exclusive, self._wait_for_nodes = exclusive, wait_for_nodes
        self._pending: _Pending | None = None
        self._tried: set[growth.Request] = set()
        # A request that was met, until it is clear whether that helped.
        self._last_met: _Pending | None = None
        # Whether a vague request brought nodes in vain. To repeat it would do so for ever.
        self._misled = False
        # Whether the last request brought nodes, and whether all have been tried with no such luck.
        self._brought = self._exhausted = False
        self._resume = 0.0

    def step(self, nodes: Sequence[Node]) -> tuple[tuple[Bundle, ...], str | None]:
        """What to queue for now, if anything, and what the job is waiting for, if that is news.

        Raises ClusterError when it is clear that the job will never fit.
        """
        if bundles := packing.on_free_room(self._job, self.open_nodes(nodes)):
            asked = bool(self._tried)
            # If another job takes this room first, we begin again.
            self._tried.clear()
            self._last_met = None
            self.close()
            return bundles, None if asked else self._in_queue(bundles, nodes)
        bundles = packing.on_live_nodes(self._job, nodes)
        autoscaler = self._cluster.ask(FindAutoscaler())
        if not bundles:
            # It raises if no node that may come would help.
            waits = self._wait_for_nodes
            packing.pack(self._job, nodes, wait_for_nodes=waits, autoscaler=autoscaler)
        if autoscaler or not bundles:
            self._follow(autoscaler)
            if not self._pending and self._clock() >= self._resume:
                self._ask(nodes, autoscaler, may_queue=bool(bundles))
        else:
            self.close()
        return () if self._pending else bundles, self._reason(bundles, nodes, autoscaler)

    def open_nodes(self, nodes: Sequence[Node]) -> list[Node]:
        """Every job of ours takes some memory, and one that has a node to itself takes all."""
        if self._exclusive:
            return [node for node in nodes if node.free.memory >= node.total.memory]
        return [node for node in nodes if node.free.memory]

    def close(self) -> None:
        """Withdraw the request, which would keep nodes from being stopped."""
        pending, self._pending = self._pending, None
        for group in pending.groups + pending.blocks if pending else ():
            with contextlib.suppress(NodeLost):
                self._cluster.ask(Release(group))

    def _follow(self, autoscaler: Autoscaler | None) -> None:
        """End the request if it has been met or declined."""
        if not (pending := self._pending):
            return
        if all(self._cluster.ask(IsMet(group)) for group in pending.groups):
            self._last_met, self._resume = pending, self._clock() + _HANDOVER
            self.close()
        elif autoscaler and self._declined(pending, autoscaler):
            self.close()

    def _declined(self, pending: _Pending, autoscaler: Autoscaler) -> bool:
        if autoscaler.round != pending.round:
            pending.round, pending.heard = autoscaler.round, self._clock()
        if autoscaler.failure or self._clock() - pending.failed > _SILENCE:
            pending.failure, pending.failed = autoscaler.failure, self._clock()
        if autoscaler.starting or pending.failure:
            pending.quiet.clear()
        else:
            pending.quiet.add(autoscaler.round)
        if pending.failure and pending.blocks:
            return True  # launches may fail for hours, and other jobs can use those CPUs
        # After a failure the autoscaler may decline a type of node that it will try again.
        refused = not pending.failure and not set(pending.groups).isdisjoint(autoscaler.declined)
        silent = self._clock() - pending.heard > _SILENCE
        return refused or silent or len(pending.quiet) >= _QUIET_ROUNDS

    def _ask(self, nodes: Sequence[Node], autoscaler: Autoscaler | None, may_queue: bool) -> None:
        met, self._last_met, self._brought = self._last_met, None, False
        if met:
            # Nodes that are of no use to the job may have met it, and then none is started.
            old = [node for node in nodes if node.id in met.before]
            if autoscaler and not met.blocks and (again := growth.elsewhere(met.request, old)):
                self._place(again, nodes)
                return
            self._brought = len(old) < len(nodes)
            self._misled |= self._brought and met.request.vague
        possible = growth.requests(self._job, nodes, autoscaler, exclusive=self._exclusive)
        usable = [request for request in possible if not (request.vague and self._misled)]
        if all(request in self._tried for request in usable):
            self._exhausted = not (usable and self._brought)
            self._tried.clear()
            if may_queue:
                self._resume = self._clock() + _AGAIN
                return
            # Known node types that hold the job will come, when other nodes make way for them.
            if not (self._wait_for_nodes or (usable and autoscaler and autoscaler.node_types)):
                raise self._refusal(nodes)
        if request := next((r for r in usable if r not in self._tried), None):
            self._tried.add(request)
            self._place(request, nodes)

    def _place(self, request: growth.Request, nodes: Sequence[Node]) -> None:
        pending = self._pending = _Pending(request, {node.id for node in nodes}, self._clock())
        for names, groups in ((pending.blocks, request.blocks), (pending.groups, request.groups)):
            for group in groups:
                names.append(self._cluster.ask(RequestNodes(group)))

    def _shortfall(self, nodes: Sequence[Node]) -> ClusterError:
        needs = Needs.of(self._job)
        return needs.refusal([needs.room(node.total, node.gpu_types) for node in nodes])

    def _refusal(self, nodes: Sequence[Node]) -> ClusterError:
        if self._misled:
            return ClusterError(
                f"The autoscaler's nodes do not suit the job: {self._shortfall(nodes).message}",
                "It can choose by memory or by type of GPU only if its node types list "
                "`memory` or `accelerator_type:NAME` among their resources.",
            )
        lack = f" {self._shortfall(nodes).message}" if nodes else ""
        return ClusterError(
            f"The job needs {self._in_all()}, and the autoscaler starts no node for it.{lack}",
            "No node type holds a replica, or the job needs more nodes than the cluster may have, "
            "or the autoscaler has stopped: see `ray status`. --wait-for-nodes keeps asking.",
        )

    def _in_all(self) -> str:
        return shortfall.in_all(Needs.of(self._job).demands)

    def _in_queue(self, bundles: tuple[Bundle, ...], nodes: Sequence[Node]) -> str:
        return "a node to itself" if self._exclusive else packing.waiting_for(bundles, nodes)

    def _reason(
        self, bundles: tuple[Bundle, ...], nodes: Sequence[Node], autoscaler: Autoscaler | None
    ) -> str | None:
        if autoscaler is None and bundles:
            return self._in_queue(bundles, nodes)
        wanted = self._in_queue(bundles, nodes) if bundles else self._in_all()
        if autoscaler is None:
            return f"more nodes to join: the job needs {wanted}"
        if self._pending and self._pending.failure:
            return f"{wanted}; the autoscaler failed to start {self._pending.failure}"
        if autoscaler.starting and (self._pending or not self._exhausted):
            return f"{wanted}; the autoscaler is starting {counted(autoscaler.starting, 'node')}"
        if self._exhausted:
            return f"{wanted}; the autoscaler starts no node for that"
        return f"{wanted}; the autoscaler has been asked for nodes" if self._pending else None
