"""Getting every node ready: the files shipped, and setup run where it must."""

import functools
import math
import os
import time
from collections.abc import Sequence
from pathlib import Path

from bireme_jobs.failures.model import Diagnosis
from bireme_jobs.scheduling import planning
from bireme_launcher.controller.context import RunContext
from bireme_launcher.controller.node_group import NodeGroup
from bireme_launcher.store import events, layout
from bireme_launcher.workspace import shipping
from bireme_launcher.workspace.cache import Cache, Hold


class Preparation:
    def __init__(self, context: RunContext, crew: NodeGroup, cache: Path) -> None:
        """`cache` is the controller's own, where it keeps builds to pass on."""
        self._context, self._crew, self._cache = context, crew, Cache(cache)
        self._running: dict[str, float] = {}
        self._sizes: dict[str, int] = {}
        self._stop_began = math.inf
        self._killed = False
        self.failure: Diagnosis | None = None

    def run(self) -> bool:
        """False if it failed, was stopped or met a fault."""
        build, nodes = self._context.launch.order.build, self._crew.live
        if not (build and build.setup.share) or self._crew.local:
            return self._prepare(nodes, None)
        while not (hold := self._cache.hold("archives", build.key)):  # another run is making it
            if self._context.stopped():
                return False
            time.sleep(0.1)
        try:
            if not list(hold.path.glob("*.tar")):
                if not self._prepare(nodes[:1], None):
                    return False
                self._take_build(nodes.pop(0), hold)
            return self._prepare(nodes, next(hold.path.glob("*.tar")))
        finally:
            self._cache.trim(self._context.launch.order.cache_limit)
            hold.release()

    def _take_build(self, node: int, hold: Hold) -> None:
        call = self._crew.call(node)
        call("pack_build", "share")
        draft = hold.path / "draft"
        shipping.fetch(functools.partial(call, "read", "share"), call("sizes", "share"), draft)
        # Nodes keep it by name, and another build of the same key need not be the same.
        (draft / "build.tar").rename(hold.path / f"{os.urandom(12).hex()}.tar")

    def _order(self, node: int, archive: Path | None) -> None:
        job, call = self._context.job, self._crew.call(node)
        shipping.ship_folders(call, self._context.launch)
        if archive:  # as a project of its own, so that it is evicted on its own
            shipping.ship(call, archive.name, {archive.name: archive})
        call("prepare", planning.setup_gpus(job, self._crew.grants[node]), archive and archive.name)

    def _prepare(self, nodes: Sequence[int], archive: Path | None) -> bool:
        context, crew = self._context, self._crew
        for node in nodes:
            crew.do(node, functools.partial(self._order, node, archive))
        waiting, ready = set(nodes), True
        while waiting - crew.lost:
            for event in context.news(crew):
                if isinstance(event, events.Prepared):
                    waiting.discard(event.node)
                    ready &= event.ready
                    continue
                if isinstance(event, events.Fault) and event.node is not None:
                    waiting.discard(event.node)
                if isinstance(event, events.Started) and archive:
                    why = "the shared build refers to paths that differ there"
                    context.recorder.record(events.Warned(f"Setup ran on a second node: {why}."))
                self._hear(event)
            self._watch(time.monotonic())
        return ready and not (context.fault or self.failure or context.stopped())

    def _log(self, name: str) -> Path:
        return self._context.folder / layout.setup_log(layout.setup_node(name))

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
        timeout = context.job.setup.timeout if context.job.setup else None
        for name, since in self._running.items():
            self._show(name, last=False)
            if timeout and now - since > timeout:
                self._fail(events.Exited(name, 0, None), timeout)
        if self._stop_began == math.inf and (self.failure or context.fault or context.stopped()):
            self._stop_began = now
            self._crew.tell("stop", False)
        if not self._killed and (
            context.stop.now or now > self._stop_began + context.job.stop_grace
        ):
            self._killed = True
            self._crew.tell("stop", True)
