"""One run, from the queue to its result."""

import functools
import math
import time
from collections.abc import Callable
from pathlib import Path

from bireme_jobs.errors import ClusterError, classify
from bireme_jobs.failures.model import Diagnosis
from bireme_jobs.plan import Bundle, Plan
from bireme_jobs.scheduling import planning
from bireme_launcher.controller import review
from bireme_launcher.controller.allocation import Allocation
from bireme_launcher.controller.attempt import Attempt
from bireme_launcher.controller.context import RunContext
from bireme_launcher.controller.node_group import NodeGroup
from bireme_launcher.controller.preparation import Preparation
from bireme_launcher.controller.restart import Outcome, Restart, RestartPolicy
from bireme_launcher.controller.stopping import StopRequest
from bireme_launcher.protocol.cluster import LOOPBACK
from bireme_launcher.protocol.launch import Launch
from bireme_launcher.result import RunResult, State
from bireme_launcher.store import events, layout
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.recorder import Recorder, Watcher
from bireme_launcher.store.runs import write_job

# Reads the caller's files again, for they may change while the job queues.
Regather = Callable[[], Launch] | None


class Controller:
    def __init__(
        self,
        allocation: Allocation,
        launch: Launch,
        entry: Entry,
        stop: StopRequest,
        watcher: Watcher,
        cache: Path,
    ) -> None:
        self._allocation, self._job, self._cache = allocation, launch.job, cache
        write_job(entry, launch.job)
        self._recorder = Recorder(entry, watcher)
        self._context = RunContext(launch, self._recorder, stop)
        self._policy = RestartPolicy(launch.job.max_restarts)
        self._number = 0
        self._nodes: NodeGroup | None = None
        # The latest on those nodes.
        self._attempt: Attempt | None = None
        self._queued = False
        self._deadline = math.inf

    def run(self, bundles: tuple[Bundle, ...], regather: Regather = None) -> RunResult:
        for warning in self._context.launch.warnings:
            self._warn(warning)
        try:
            while True:
                state = self._guarded(lambda: self._try(bundles, regather))
                if self._restart(state) is not Restart.SAME_NODES:
                    state = self._guarded(functools.partial(self._wrap_up, state), state)
                    self._leave_nodes()
                    # Asked again, since a stop or the deadline may have come meanwhile.
                    if self._restart(state) is not Restart.NEW_NODES:
                        return self._recorder.finish(events.Ended(state))
                self._number += 1
        finally:
            self._leave_nodes()

    def _restart(self, state: State) -> Restart:
        fault = self._context.fault
        outcome = Outcome(state, self._attempt is not None, fault.kind if fault else None)
        time_left = time.monotonic() < self._deadline and not self._context.stopped()
        return self._policy.decide(self._number, outcome, time_left=time_left)

    def _guarded(self, step: Callable[[], State], so_far: State = "running") -> State:
        """Whatever goes wrong becomes the run's failure, under the name of whose fault it is."""
        try:
            return step()
        except Exception as error:
            fault, context = events.Fault.of(classify(error)), self._context
        self._recorder.record(fault)
        if so_far == "failed":  # its cause stays the one that we name
            self._warn(fault.message)
            return so_far
        # The loss of a node makes later calls fail too, but excuses no bug of ours.
        context.fault = context.fault if context.fault and fault.of_cluster else fault
        return self._fail_by_fault()

    def _try(self, bundles: tuple[Bundle, ...], regather: Regather) -> State:
        context = self._context
        if self._nodes is None:
            if state := self._take_nodes(bundles, regather):
                return state
            self._deadline = min(self._deadline, time.monotonic() + (self._job.timeout or math.inf))
        assert self._nodes
        plan = self._plan(self._nodes)
        self._attempt = Attempt(context, self._nodes, plan, self._number, self._deadline)
        verdict = self._attempt.run()
        if verdict.reason == "stopped":
            return "stopped"
        # A log that could not be kept is a failure; a node that went after its work is not.
        if context.fault and (verdict.reason, context.fault.kind) != ("done", "node_lost"):
            return self._fail_by_fault()
        if verdict.reason != "done":
            return self._fail(self._attempt.diagnose(verdict))
        missed = review.of_expectations(self._job, self._recorder.history.result())
        return self._fail(missed) if missed.failure else "succeeded"

    def _take_nodes(self, bundles: tuple[Bundle, ...], regather: Regather) -> State | None:
        """Queue for nodes and get them ready. A state means that the attempt ends here."""
        context, allocation = self._context, self._allocation
        context.fault = None
        try:
            bundles = allocation.lay_out(context.launch) if self._number else bundles
            if not allocation.secure(context.launch, bundles, self._waiting, context.stopped):
                return "stopped"
        except ClusterError as error:
            if not self._number:
                raise
            # The loss of a node is the cause, and this only its result.
            self._warn(f"No restart: {error.message}")
            return "failed"
        if self._queued and regather:
            context.launch = regather()
        nodes = self._nodes = NodeGroup(allocation, context.folder)
        nodes.begin(context.launch)
        replicas = self._plan(nodes).replicas
        seats = tuple(events.ReplicaAssignment(r.role, r.index, r.host, r.gpus) for r in replicas)
        self._recorder.record(events.Planned(seats, nodes.hosts, context.launch.spec.commit))
        preparation = Preparation(context, nodes, self._cache)
        if not preparation.run():
            if context.fault:
                return self._fail_by_fault()
            return self._fail(preparation.failure) if preparation.failure else "stopped"
        for node in nodes.live if self._number else ():
            context.launch.workspace.restore_output(nodes[node], context.folder / layout.OUTPUT)
        return None

    def _waiting(self, reason: str) -> None:
        self._queued = True
        self._recorder.record(events.Waiting(reason))

    def _plan(self, nodes: NodeGroup) -> Plan:
        inherits = self._context.launch.spec.caller is not None
        return planning.make_plan(
            self._job, nodes.bundles, nodes.grants, keep_callers_gpus=inherits, attempt=self._number
        )

    def _wrap_up(self, state: State) -> State:
        """Bring the output home, if replicas ran on these nodes."""
        if (nodes := self._nodes) and self._attempt:
            output, live = self._context.folder / layout.OUTPUT, {n: nodes[n] for n in nodes.live}
            for node, error in self._context.launch.workspace.collect_output(live, output).items():
                nodes.lost.add(node)  # and so it keeps its files
                host = nodes.grants[node].host
                self._warn(f"$BIREME_OUTPUT could not be copied back from {host}: {error.message}")
            for warning in review.warnings(self._job, self._recorder.history.result()):
                self._warn(warning)
        return state

    def _leave_nodes(self) -> None:
        nodes, self._nodes, self._attempt = self._nodes, None, None
        if nodes:
            for fault in nodes.end():
                self._warn(f"A node could not clean up after the run: {fault.message}")
            # Or a restart could write the same checkpoint as a replica that is cut off.
            while time.monotonic() < nodes.fenced_at and not self._context.stopped():
                time.sleep(0.1)
        if self._context.fault:
            self._allocation.release()

    def _warn(self, message: str) -> None:
        self._recorder.record(events.Warned(message))

    def _fail_by_fault(self) -> State:
        from bireme_launcher.controller import explain

        fault, nodes = self._context.fault, self._nodes
        assert fault
        host = nodes.grants[fault.node].host if nodes and fault.node is not None else LOOPBACK
        endings = self._attempt.endings if self._attempt else {}
        return self._fail(explain.of_fault(fault, host, endings), cluster_fault=fault.of_cluster)

    def _fail(self, diagnosis: Diagnosis, *, cluster_fault: bool = False) -> State:
        from bireme_launcher.controller import explain

        found = explain.completed(diagnosis, self._job, self._context.folder)
        self._recorder.record(events.Diagnosed(found, cluster_fault))
        return "failed"
