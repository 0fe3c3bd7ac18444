"""One run's work on one node."""

import contextlib
import os
import queue
import signal
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bireme_jobs.plan import ReplicaPlan
from bireme_jobs.scheduling.planning import thread_counts
from bireme_jobs.spec import Command
from bireme_launcher.builds.builder import Builder
from bireme_launcher.node import environment, reaper
from bireme_launcher.node.gpu_usage import GpuMonitor
from bireme_launcher.node.outbox import Outbox
from bireme_launcher.node.ports import accepts
from bireme_launcher.node.processes import Processes
from bireme_launcher.node.startup.sitecustomize import DUMP_SIGNAL
from bireme_launcher.protocol.launch import RunSpec
from bireme_launcher.store import events, layout
from bireme_launcher.store.files import remove
from bireme_launcher.workspace.cache import Cache
from bireme_launcher.workspace.mirror import Blobs


class _GaveUp(Exception):
    pass


class NodeRun:
    def __init__(
        self, node: int, cache: Cache, blobs: Blobs, order: RunSpec, folder: str | None
    ) -> None:
        """`folder` is the run's own, where the node shares the controller's disk."""
        self._node, self._cache, self._order = node, cache, order
        self._spool = None if folder else cache.hold_any("spools", os.urandom(8).hex())
        self.folder = self._spool.path if self._spool else Path(str(folder))
        (self.folder / layout.OUTPUT).mkdir(parents=True, exist_ok=True)
        self.outbox = Outbox(self._spool.path if self._spool else None)
        self._inherited = order.caller.environ if order.caller else environment.node_environ()
        self.builder = Builder(cache, blobs, order, self._inherited, self._pause)
        self._support = environment.install_support(cache.root, order.support)
        self._stopped = threading.Event()
        self._over = threading.Event()
        self._threads: list[threading.Thread] = []
        self._setup_ended: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._files: dict[str, tuple[str, ...]] = {}
        self._gpus: dict[str, tuple[str, ...]] = {}
        self._peaks: dict[str, int] = {}
        self._monitor = GpuMonitor()

    def begin(self, processes: Processes) -> None:
        self._processes = processes
        self._spawn(self._sample)

    def _spawn(self, work: Any, *arguments: object) -> None:
        self._threads.append(threading.Thread(target=work, args=arguments, daemon=True))
        self._threads[-1].start()

    def _pause(self) -> None:
        if self._stopped.wait(0.05):
            raise _GaveUp

    def prepare(self, gpus: tuple[str, ...] | None, archive: Path | None) -> None:
        """Ends with a `Prepared` event."""
        self._spawn(self._prepare, gpus, archive)

    def _prepare(self, gpus: tuple[str, ...] | None, archive: Path | None) -> None:
        ready = False
        try:
            self.builder.open()
            self.builder.build(lambda: self._run_setup(gpus), archive)
            ready = True
        except _GaveUp:
            pass
        except Exception as error:
            self.outbox.put(events.Fault(events.disk_kind(error), str(error), self._node))
        finally:
            self.outbox.put(events.Prepared(self._node, ready))

    def _run_setup(self, gpus: tuple[str, ...] | None) -> None:
        assert self._order.build
        setup, name = self._order.build.setup, layout.setup_name(self._node)
        own = {} if gpus is None else {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}
        own |= thread_counts(setup.resources.cpus)
        self._start(name, setup.command, {}, {**own, **setup.env}, layout.setup_log(self._node))
        if self._stopped.is_set():  # the order to stop may have passed us
            self._processes.send("stop", signal=signal.SIGKILL)
        if self._setup_ended.get() or self._stopped.is_set():
            raise _GaveUp

    def start(self, replicas: Sequence[ReplicaPlan], attempt: int, probed: Sequence[str]) -> None:
        for replica in replicas:
            report = layout.report(replica.name, attempt)
            own = {
                "BIREME_OUTPUT": str(self.folder / layout.OUTPUT),
                "BIREME_ATTEMPT": str(attempt),
                "BIREME_REPORT": str(self.folder / report),
                **replica.env,
            }
            self._gpus[replica.name] = replica.gpus
            log = layout.log(replica.name, attempt)
            self._start(replica.name, replica.command, replica.defaults, own, log, report)
        if waiting := [replica for replica in replicas if replica.name in probed]:
            self._spawn(self._probe, waiting)

    def _start(
        self,
        name: str,
        command: Command,
        defaults: Mapping[str, str],
        own: Mapping[str, str],
        *files: str,
    ) -> None:
        cwd, secrets = self.builder.workdir, self._order.secrets
        own = {"PWD": str(cwd), **secrets, **self.builder.variables, **own}
        env = environment.compose(self._inherited, defaults, own, self._support)
        log = self.folder / files[0]
        self._files[name], self._peaks[name] = files, 0
        for path in files:
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            self.outbox.watch(path)
        argv = environment.argv(command)
        hidden = {"RAY_AUTH_TOKEN": env.get("RAY_AUTH_TOKEN", ""), **secrets}
        self._processes.start(name, argv, cwd, env, log, environment.masks(hidden))

    def _probe(self, waiting: list[ReplicaPlan]) -> None:
        seen: set[str] = set()
        while waiting and not self._over.wait(0.05):
            for replica in list(waiting):
                if replica.name in self._processes.pids:
                    seen.add(replica.name)
                    if accepts(replica.host, replica.port):
                        self.outbox.put(events.Ready(replica.name))
                        waiting.remove(replica)
                elif replica.name in seen:
                    waiting.remove(replica)

    def _sample(self) -> None:
        pause = 0.25
        while not self._over.wait(pause):
            pause = min(pause * 2, 1.0)
            pids = dict(self._processes.pids)
            trees = reaper.families(list(pids.values()))
            for name, pid in pids.items():
                self._peaks[name] = max(self._peaks.get(name, 0), sum(trees[pid].values()))
            holders = {n: (self._gpus[n], trees[p]) for n, p in pids.items() if self._gpus.get(n)}
            if holders:
                self._monitor.sample(holders)

    def stop(self, *, now: bool) -> None:
        self._stopped.set()
        self._processes.send("stop", signal=signal.SIGKILL if now else signal.SIGTERM)

    def dump(self) -> None:
        self._processes.send("dump", signal=DUMP_SIGNAL)

    def hear(self, told: dict[str, Any]) -> None:
        """Turn the reaper's word into an event."""
        name, kind = told.get("name", ""), told["event"]
        event: events.Event
        if kind == "started":
            event = events.Started(name, time=told["time"])
        elif kind == "stopping":
            event = events.Stopping(name, told["size"])
        elif kind == "dumping":
            event = events.Dumping(name, told["size"])
        elif kind == "exited":
            peak = max(told["peak"], self._peaks.get(name, 0))
            use = self._monitor.summary().get(name, ()) if self._gpus.get(name) else ()
            event = events.Exited(name, *_ending(told["status"]), peak, use, time=told["time"])
        elif kind == "unwritable":
            message = f"cannot write the log of {name}: {told['reason']}"
            event = events.Fault("disk_full", message, self._node)
        else:
            event = events.Fault("node_lost", "the replicas' parent process died", self._node)
        self.outbox.put(event, after=self._files.get(name, ()))
        if kind == "gone" or (kind == "exited" and name == layout.setup_name(self._node)):
            self._setup_ended.put(told.get("status", 1))

    def sweep(self) -> None:
        """Ends with a `Swept` event, when no process is left and all logs are home."""
        self._processes.sweep()
        self._monitor = GpuMonitor()
        self.outbox.put(events.Swept(self._node), after=None)

    def end(self, *, keep_spool: bool) -> None:
        self._stopped.set()
        self._over.set()
        self._processes.sweep()
        for thread in self._threads:
            thread.join()
        self.builder.close()
        self.outbox.put(events.Closed(self._node))
        if self._spool:
            with contextlib.suppress(OSError):
                if not keep_spool:
                    remove(self._spool.path)
                    remove(f"{self._spool.path}.lock")  # its name is never used again
                self._cache.trim(self._order.cache_limit)
            self._spool.release()


def _ending(status: int) -> tuple[int, str | None]:
    """The exit code and the signal. A shell reports its child's death as 128 plus the number."""
    code = 128 - status if status < 0 else status
    if status < 0 or 128 < code < 160:
        with contextlib.suppress(ValueError):
            return code, signal.Signals(code - 128).name
    return code, None
