"""One run's work on one node."""

import contextlib
import functools
import os
import queue
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from bireme_jobs.errors import ClusterError, classify
from bireme_jobs.frameworks import ends_by_itself
from bireme_jobs.plan import ReplicaPlan
from bireme_jobs.scheduling.planning import make_plan, thread_counts
from bireme_jobs.spec import JOB_ITSELF, STOP_GRACE, JobSpec
from bireme_launcher.builds.builder import SetupRun
from bireme_launcher.builds.node_builds import NodeBuilds
from bireme_launcher.node import environment
from bireme_launcher.node.farewell import Terms
from bireme_launcher.node.outbox import Outbox
from bireme_launcher.node.ports import accepts
from bireme_launcher.node.processes import Processes
from bireme_launcher.node.replicas import Replicas
from bireme_launcher.node.run_sandbox import RunSandbox
from bireme_launcher.protocol import node as calls
from bireme_launcher.protocol.calls import Service
from bireme_launcher.protocol.launch import Caller
from bireme_launcher.protocol.sandbox import Sandbox
from bireme_launcher.store import events, layout
from bireme_launcher.store.files import remove
from bireme_launcher.workspace.cache import KEEP, Cache
from bireme_launcher.workspace.files import Files
from bireme_launcher.workspace.mirror import Blobs


class _GaveUp(Exception):
    pass


class NodeRun(Service):
    def __init__(self, node: int, begin: calls.Begin, caller: Caller, processes: Processes) -> None:
        self._node, self._spec, self._processes = node, begin.spec, processes
        self._cache, self._inherited = Cache(Path(caller.cache)), caller.environ
        self._cores = len(caller.attributes.cores)
        # Logs and output wait in a spool where the run's own folder is out of reach.
        self._spool = None if begin.folder else self._cache.hold_any("spools", os.urandom(8).hex())
        self.folder = self._spool.path if self._spool else Path(str(begin.folder))
        (self.folder / layout.OUTPUT).mkdir(parents=True, exist_ok=True)
        self.outbox = Outbox(self._spool.path if self._spool else None)
        self._replicas = Replicas(processes, self.folder / layout.OUTPUT, self.outbox.put)
        self.blobs = Blobs(self._cache)
        self.files = Files(self.folder, self._replicas.being_written)
        self._builds = NodeBuilds(self._cache, self.blobs, self._spec, self._inherited, self._pause)
        asked = self._spec.sandbox or Sandbox()
        self._sandbox = RunSandbox(asked, processes, self._builds, self._cache, self.folder)
        self._support = environment.install_support(self._cache.root, self._spec.support)
        self._stopped = threading.Event()
        self._over = threading.Event()
        self._threads: list[threading.Thread] = []
        self._setup_ended: queue.Queue[int] = queue.Queue()
        self._files: dict[str, tuple[str, ...]] = {}
        self._told_to_stop: set[str] = set()
        # Whether a replica has ended of its own accord.
        self._finished = False
        self._spawn(self._sample)

    def _spawn(self, work: Callable[[], None]) -> None:
        self._threads.append(threading.Thread(target=self._reporting()(work), daemon=True))
        self._threads[-1].start()

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        """For work that no call waits for: the controller would never hear of its end."""
        try:
            yield
        except Exception as error:
            self.outbox.put(events.Fault.of(classify(error), self._node))

    def _pause(self) -> None:
        if self._stopped.wait(0.05):
            raise _GaveUp

    @calls.Prepare.handler
    def _prepare(self, call: calls.Prepare) -> None:
        archive = self.blobs.folder(call.archive) / call.archive if call.archive else None

        def run_setup(owner: str, build: Path) -> SetupRun:
            return self._run_setup(owner, build, call.gpus[owner])

        def prepare() -> None:
            ready = False
            with self._reporting(), contextlib.suppress(_GaveUp):
                self._builds.open(call.gpus.keys())
                try:
                    for warning in self._builds.build(run_setup, archive):
                        self.outbox.put(events.Warned(warning))
                finally:
                    self._send_setup_traces()
                self._sandbox.mount_for_replicas()
                ready = True
            self.outbox.put(events.Prepared(self._node, ready), after=None)

        self._spawn(prepare)

    def _send_setup_traces(self) -> None:
        for owner, builder in self._builds.builders.items():
            if builder.spec and self._spec.sandbox and self._spec.sandbox.trace_setup:
                file = layout.setup_trace(layout.setup_name(self._node, owner))
                self._sandbox.copy_setup_trace(builder, self.folder / file)
                self.outbox.watch(file)

    @calls.PackBuild.handler
    def _pack_build(self, call: calls.PackBuild) -> None:
        (self.folder / call.folder).mkdir(exist_ok=True)
        self._builds.builders[JOB_ITSELF].pack(self.folder / call.folder / "build.tar")

    def _run_setup(self, owner: str, build: Path, gpus: tuple[str, ...]) -> SetupRun:
        setup, name = self._spec.builds[owner].setup, layout.setup_name(self._node, owner)
        own = {"CUDA_VISIBLE_DEVICES": ",".join(gpus), **thread_counts(setup.resources.cpus)}
        layers, argv = self._sandbox.mount_for_setup(build), environment.argv(setup.command)
        trace = self._sandbox.trace_setup(owner, build, argv)
        env = self._environment(owner, self._inherited, {}, {**own, **setup.env})
        self._start(name, owner, argv, env, trace, layout.setup_log(name))
        if self._stopped.is_set():  # the call to stop may have passed us
            self._processes.stop(signal.SIGKILL)
        failed = self._setup_ended.get() or self._stopped.is_set()
        return SetupRun(tuple(layers), _GaveUp() if failed else None)

    @calls.Start.handler
    def _start_replicas(self, call: calls.Start) -> None:
        attempt, inherits = call.attempt, self._spec.caller is not None
        plan = make_plan(
            call.job, call.bundles, call.grants, keep_callers_gpus=inherits, attempt=attempt
        )
        replicas = [r for r in plan.replicas if r.node == self._node and r.name in call.names]
        for replica in replicas:
            report = layout.report(replica.name, attempt)
            own = {
                "BIREME_OUTPUT": str(self.folder / layout.OUTPUT),
                "BIREME_ATTEMPT": str(attempt),
                "BIREME_REPORT": str(self.folder / report),
                **replica.env,
            }
            files = [layout.log(replica.name, attempt), report]
            log, terms = self.folder / files[0], _terms(call.job, replica.role)
            self._replicas.add(replica.name, replica.gpus, log, self.folder / report, terms)
            if self._spec.sandbox:
                files.append(layout.tests(replica.name, attempt))
                own["BIREME_TESTS"] = str(self.folder / files[-1])
            argv, opened = environment.argv(replica.command), layout.trace(replica.name, attempt)
            if trace := self._sandbox.trace_replica(replica.role, self.folder / opened, argv):
                files.append(opened)
            inherited = {**self._inherited, **self._spec.file_variables[replica.role]}
            env = self._environment(replica.role, inherited, replica.defaults, own)
            self._start(replica.name, replica.role, argv, env, trace, *files)
        if waiting := [replica for replica in replicas if replica.role in call.probed]:
            self._spawn(lambda: self._probe(waiting))

    def _environment(
        self,
        owner: str,
        inherited: Mapping[str, str],
        defaults: Mapping[str, str],
        own: Mapping[str, str],
    ) -> dict[str, str]:
        cwd, built = self._builds.workdir(owner), self._builds.of(owner).variables
        own = {"PWD": str(cwd), **self._spec.secrets[owner], **built, **own}
        return environment.compose(inherited, defaults, own, self._support, self._cores)

    def _start(
        self,
        name: str,
        owner: str,
        argv: list[str],
        env: Mapping[str, str],
        trace: Mapping[str, Any] | None,
        *files: str,
    ) -> None:
        log = self.folder / files[0]
        self._files[name] = files
        for path in files:
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            self.outbox.watch(path)
        hidden = ({"RAY_AUTH_TOKEN": env.get("RAY_AUTH_TOKEN", "")}, *self._spec.secrets.values())
        masks = tuple({mask for secrets in hidden for mask in environment.masks(secrets)})
        self._processes.start(name, argv, self._builds.workdir(owner), env, log, masks, trace)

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
        pause = 0.1
        try:
            while not self._over.wait(pause):
                pause = min(pause * 2, 1.0)
                self.outbox.put_memory(self._replicas.measure())
        except Exception as error:  # no reason to lose the job
            why = classify(error).message
            self.outbox.put(events.Warned(f"Memory and GPU use are no longer measured: {why}"))

    @calls.Stop.handler
    def _stop(self, call: calls.Stop) -> None:
        self._stopped.set()
        self._processes.stop(signal.SIGKILL if call.now else signal.SIGTERM)

    @calls.DumpStacks.handler
    def _dump_stacks(self, call: calls.DumpStacks) -> None:
        self._processes.dump_stacks(None if call.names is None else list(call.names))

    @calls.MarkStopping.handler
    def _mark_stopping(self, call: calls.MarkStopping) -> None:
        self._processes.stop(None)

    @calls.Dismiss.handler
    def _dismiss(self, call: calls.Dismiss) -> None:
        self._spawn(lambda: self._replicas.dismiss(call.names, self._over, patient=call.patient))

    def hear(self, told: dict[str, Any]) -> None:
        """Pass on what the reaper says."""
        name, kind = told.get("name", ""), told["event"]
        with self._reporting():
            self.outbox.put(self._event(name, told), after=self._files.get(name, ()))
        if kind == "stopping":
            self._told_to_stop.add(name)
        elif kind == "exited" and name in self._replicas:
            self._finished |= name not in self._told_to_stop
            with contextlib.suppress(OSError):
                if self._spool:
                    (self._spool.path / KEEP).touch()
        if kind == "gone" or (kind == "exited" and "@" in name):
            self._setup_ended.put(told.get("status", 1))

    def _event(self, name: str, told: dict[str, Any]) -> events.Event:
        match told["event"]:
            case "started":
                return events.Started(name, time=told["time"])
            case "stopping":
                return events.Stopping(name, told["size"])
            case "dumping":
                return events.Dumping(name, told["size"], told["frozen"])
            case "exited":
                code, signal_name = _ending(told["status"])
                exited = events.Exited(name, code, signal_name, told["peak"], time=told["time"])
                return self._replicas.exited(exited)
            case "unstarted":
                error = OSError(told["errno"], f"cannot start {name}: {told['reason']}")
                return events.Fault.of(classify(error), self._node)
            case "unwritable":
                message = f"cannot write the log of {name}: {told['reason']}"
                return events.Fault("disk_full", message, self._node)
            case "crashed":
                raise RuntimeError(f"the replicas' parent process crashed:\n{told['traceback']}")
        return events.Fault("node_lost", "the replicas' parent process died", self._node)

    @calls.Sweep.handler
    def _sweep(self, call: calls.Sweep) -> None:
        if call.patient:
            self._replicas.await_strays(self._stopped)
        self._processes.sweep()
        self._replicas.forget()
        if any(builder.replaced() for builder in self._builds.builders.values()):
            why = "another run's setup installed over this run's build."
            self.outbox.put(events.Fault.of(ClusterError(why), self._node))
        self.outbox.put(events.Swept(self._node), after=None)

    def end(self, *, keep_spool: bool) -> None:
        self._stopped.set()
        self._over.set()
        self._processes.sweep()
        for thread in self._threads:
            thread.join()
        for owner, builder in self._builds.builders.items():
            used = functools.partial(self._sandbox.replicas_used, owner)
            with contextlib.suppress(OSError):
                builder.after_run(used, finished=self._finished)
        self._sandbox.close()
        self._builds.close()
        self.blobs.release()
        self.outbox.put(events.Closed(self._node))
        if self._spool:
            with contextlib.suppress(OSError):
                if not keep_spool:
                    remove(self._spool.path)
                    remove(f"{self._spool.path}.lock")  # its name is never used again
                self._cache.trim(self._spec.cache_limit)
            self._spool.release()


def _terms(job: JobSpec, role: str) -> Terms:
    """For a job that is done. A service that ends by itself may first sleep through a barrier."""
    own = job.roles[role].stop_grace
    grace = job.stop_grace if own is None else own
    settle = 1.0 if ends_by_itself(job, role) else 0.03
    return Terms(grace, own is None and grace == STOP_GRACE, patient=True, settle=settle)


def _ending(status: int) -> tuple[int, str | None]:
    """The exit code and the signal. A shell reports its child's death as 128 plus the number."""
    code = 128 - status if status < 0 else status
    if status < 0 or 128 < code < 160:
        with contextlib.suppress(ValueError):
            return code, signal.Signals(code - 128).name
    return code, None
