"""Getting every node ready: the files shipped, and setup run where it must."""

import functools
import math
import os
import time
from collections.abc import Sequence
from pathlib import Path

from bireme_jobs.failures.model import Diagnosis
from bireme_jobs.plan import Plan
from bireme_jobs.scheduling import planning
from bireme_jobs.spec import JOB_ITSELF
from bireme_launcher.controller.context import RunContext
from bireme_launcher.controller.node_group import NodeGroup
from bireme_launcher.protocol.calls import Endpoint
from bireme_launcher.protocol.node import PackBuild, Prepare, Stop
from bireme_launcher.store import events, layout
from bireme_launcher.workspace import transfer
from bireme_launcher.workspace.cache import Cache, Hold
from bireme_launcher.workspace.shipped import ship


class Preparation:
    def __init__(self, context: RunContext, nodes: NodeGroup, plan: Plan, cache: Path) -> None:
        """`cache` is the controller's own, where it keeps builds to pass on."""
        self._context, self._nodes, self._cache = context, nodes, Cache(cache)
        # For each node, as in `Prepare`. A role's setup has the GPUs of one of its replicas.
        self._gpus: list[dict[str, tuple[str, ...]]] = [{} for _ in nodes.grants]
        for replica in plan.replicas:
            owner, grant = context.launch.spec.builder_of(replica.role), nodes.grants[replica.node]
            gpus = replica.gpus if owner else planning.setup_gpus(context.job, grant)
            self._gpus[replica.node].setdefault(owner, gpus)
        self._running: dict[str, float] = {}
        self._sizes: dict[str, int] = {}
        self._stop_began = math.inf
        self._killed = False
        self.failure: Diagnosis | None = None

    def run(self) -> bool:
        """False if it failed, was stopped or met a fault."""
        build, chosen = self._context.launch.spec.builds.get(JOB_ITSELF), self._nodes.live
        reached = self._context.launch.workspace.path_on_nodes(self._cache.root)
        if reached or not (build and build.setup.share):
            return self._prepare(chosen, None)
        while not (hold := self._cache.hold("archives", build.key)):  # another run is making it
            if self._context.stopped():
                return False
            time.sleep(0.1)
        try:
            if not list(hold.path.glob("*.tar")):
                chosen.sort(key=lambda node: JOB_ITSELF not in self._gpus[node])
                if not self._prepare(chosen[:1], None):
                    return False
                self._take_build(chosen.pop(0), hold)
            return self._prepare(chosen, next(hold.path.glob("*.tar")))
        finally:
            self._cache.trim(self._context.launch.spec.cache_limit)
            hold.release()

    def _take_build(self, node: int, hold: Hold) -> None:
        from bireme_launcher.workspace.files import Files

        there, draft = self._nodes[node], hold.path / "draft"
        there.ask(PackBuild("share"))
        transfer.copy(there, Files(draft), "share")
        # Nodes keep it by name, and another build of the same key need not be the same.
        (draft / "share" / "build.tar").rename(hold.path / f"{os.urandom(12).hex()}.tar")

    def _stage(self, number: int, archive: Path | None, node: Endpoint) -> None:
        launch = self._context.launch
        launch.workspace.stage(node, launch.spec.folders)
        archive = archive if JOB_ITSELF in self._gpus[number] else None
        if archive:  # as a project of its own, so that it is evicted on its own
            ship(node, archive.name, {archive.name: archive})
        node.ask(Prepare(self._gpus[number], archive.name if archive else None))

    def _prepare(self, chosen: Sequence[int], archive: Path | None) -> bool:
        context, nodes = self._context, self._nodes
        for node in chosen:
            nodes.do(node, functools.partial(self._stage, node, archive))
        waiting, ready = set(chosen), True
        while waiting - nodes.lost:
            for event in context.poll(nodes):
                if isinstance(event, events.Prepared):
                    waiting.discard(event.node)
                    ready &= event.ready
                    continue
                if isinstance(event, events.Fault) and event.node is not None:
                    waiting.discard(event.node)
                if isinstance(event, events.Started) and archive and not _owner(event.name):
                    why = "the shared build refers to paths that differ there"
                    context.recorder.record(events.Warned(f"Setup ran on a second node: {why}."))
                self._hear(event)
            self._watch(time.monotonic())
        return ready and not (context.fault or self.failure or context.stopped())

    def _log(self, name: str) -> Path:
        return self._context.folder / layout.setup_log(name)

    def _show(self, name: str, *, last: bool) -> None:
        size = self._log(name).stat().st_size if self._log(name).exists() else 0
        if last or size != self._sizes.get(name, 0):
            self._sizes[name] = size
            self._context.recorder.watcher.output(name, self._log(name), size, last=last)

    def _hear(self, event: events.Event) -> None:
        if isinstance(event, events.Exited):
            self._show(event.name, last=True)
            self._running.pop(event.name, None)
            if event.exit_code and self._stop_began == math.inf:
                self._fail(event, None)
        elif isinstance(event, events.Started):
            self._running[event.name] = time.monotonic()
        self._context.recorder.record(event)

    def _fail(self, exited: events.Exited, timeout: float | None) -> None:
        from bireme_launcher.controller import explain

        self.failure = self.failure or explain.of_setup(exited, self._log(exited.name), timeout)

    def _watch(self, now: float) -> None:
        context = self._context
        for name, since in self._running.items():
            self._show(name, last=False)
            timeout = context.launch.spec.builds[_owner(name)].setup.timeout
            if timeout and now - since > timeout:
                self._fail(events.Exited(name, 0, None), timeout)
        if self._stop_began == math.inf and (self.failure or context.fault or context.stopped()):
            self._stop_began = now
            self._nodes.tell(Stop(now=False))
        if not self._killed and (
            context.stop.now or now > self._stop_began + context.job.stop_grace
        ):
            self._killed = True
            self._nodes.tell(Stop(now=True))


def _owner(name: str) -> str:
    return layout.setup_parts(name)[1]
