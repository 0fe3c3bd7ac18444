"""When a run's output is copied between its nodes and its folder, and what a failed copy means."""

import contextlib
import threading
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future

from bireme_jobs.errors import ClusterError, DiskError, NodeLost
from bireme_jobs.wording import listing
from bireme_launcher.controller.context import RunContext
from bireme_launcher.controller.node_group import NodeGroup
from bireme_launcher.protocol.calls import Endpoint, in_thread
from bireme_launcher.protocol.files import Discard
from bireme_launcher.protocol.launch import Gathered
from bireme_launcher.store import events, layout

# The least time between two copies. Large ones, and many nodes, make it longer.
EVERY = 2.0
_NODES_A_SECOND = 100


class OutputKeeper:
    """It does nothing where the nodes write to the run's folder themselves."""

    def __init__(self, context: RunContext, nodes: NodeGroup) -> None:
        self._context, self._nodes = context, nodes
        self._shared = context.launch.workspace.output(context.folder)
        self._turn = threading.Lock()
        self._copy: Future[Gathered] | None = None
        # When the last whole copy began, and when the next is due.
        self._copied = time.monotonic()
        self._due = self._copied + EVERY

    def _reach(self, nodes: Iterable[int]) -> dict[int, Endpoint]:
        return {node: self._nodes[node] for node in nodes}

    def tick(self, now: float) -> None:
        """Keep copying while the job runs, so that a lost node takes little with it."""
        if self._copy and self._copy.done():
            copy, self._copy = self._copy, None
            for error in self._note(copy.result()).values():
                if not isinstance(error, NodeLost):
                    self._context.warn(
                        f"$BIREME_OUTPUT is not safe from a lost node: {error.message}"
                    )
        if self._shared and not (self._copy or self._nodes.lost) and now > self._due:
            everyone = self._reach(self._nodes.live)
            self._copy = in_thread(lambda: self._gather(everyone))

    def _gather(self, nodes: Mapping[int, Endpoint]) -> Gathered:
        assert self._shared
        with self._turn:
            began = time.monotonic()
            gathered = self._shared.gather(nodes, together=True)
            now = time.monotonic()
            self._copied = self._copied if gathered.errors else began
            self._due = now + max(EVERY, now - began, len(nodes) / _NODES_A_SECOND)
            return gathered

    def share(self, among: Iterable[int], *, gather: bool = True) -> Future[Gathered] | None:
        """Give these nodes what all have finished writing. Pass the answer to `shared`."""
        if (shared := self._shared) is None:
            return None
        everyone, chosen = self._reach(range(len(self._nodes.bundles))), self._reach(among)

        def exchange() -> Gathered:
            gathered = self._gather(everyone) if gather else Gathered({})
            with self._turn:
                return Gathered(gathered.errors or shared.spread(chosen), gathered.clashes)

        return in_thread(exchange)

    def shared(self, gathered: Gathered) -> list[events.Fault]:
        """A replica that started without the checkpoint would begin again at step 0."""
        faults = []
        for node, error in self._note(gathered).items():
            if isinstance(error, NodeLost):
                self._nodes.lose(node, error)
            else:
                error = type(error)(
                    f"$BIREME_OUTPUT could not be copied: {error.message}", error.hint
                )
            faults.append(events.Fault.of(error, node))
        return faults

    def collect(self, *, done: bool) -> bool:
        """The last copy, when no replica is left. Returns whether some output stays on a node."""
        nodes, errors = self._nodes, dict[int, ClusterError]()
        if (shared := self._shared) is None:
            return False
        spools, attempt = nodes.spools(), self._context.attempt
        reached, gone = self._reach(nodes.live) | spools, nodes.lost - spools.keys()
        with self._turn:
            if gone and not done and shared.depends_on(reached, gone):
                errors |= shared.set_aside(reached, str(attempt))
            else:
                errors |= self._note(shared.gather(reached, together=False))
        for node in [node for node, error in errors.items() if isinstance(error, NodeLost)]:
            nodes.lose(node, errors.pop(node))
            gone.add(node)
        for node in spools.keys() - errors.keys():
            with contextlib.suppress(ClusterError):
                spools[node].ask(Discard())
        if done:
            errors |= dict.fromkeys(gone, ClusterError("the node was lost."))
        elif gone:
            others = (
                " What the other nodes wrote since then may be half of a checkpoint, so it is in "
                f"{layout.SET_ASIDE}/{attempt} in the run's folder."
            )
            aside = (self._context.folder / layout.SET_ASIDE / str(attempt)).exists()
            self._context.warn(self._losses(gone) + others * aside)
        nodes.keeping = set(errors)
        for node, error in errors.items():
            place = (nodes.grants[node].host, nodes.folders[node])
            full = isinstance(error, DiskError)
            self._context.recorder.record(events.Stranded(*place, error.message, full, node))
        return bool(errors)

    def _losses(self, gone: Iterable[int]) -> str:
        hosts = listing([self._nodes.grants[node].host for node in sorted(gone)])
        seconds = max(0.0, self._nodes.lost_at - self._copied)
        return (
            f"$BIREME_OUTPUT was last copied from {hosts} {seconds:.0f} s before we gave it up, "
            "and lacks anything that it wrote later."
        )

    def _note(self, gathered: Gathered) -> Mapping[int, ClusterError]:
        if gathered.clashes:
            self._context.warn(
                f"Several nodes wrote {gathered.clashes[0]} in $BIREME_OUTPUT. The first node's "
                "has that name, and the others are under node-N/."
            )
        return gathered.errors
