"""One run, from the queue to its result."""

import functools
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path

from bireme_jobs.errors import ClusterError, classify
from bireme_jobs.failures.model import Diagnosis
from bireme_jobs.plan import Bundle, Plan
from bireme_jobs.scheduling import planning
from bireme_launcher.controller import review
from bireme_launcher.controller.allocation import Allocation
from bireme_launcher.controller.attempt import Attempt
from bireme_launcher.controller.context import TICK, RunContext
from bireme_launcher.controller.node_group import NodeGroup
from bireme_launcher.controller.output_keeper import OutputKeeper
from bireme_launcher.controller.preparation import Preparation
from bireme_launcher.controller.restart import Outcome, Restart, RestartPolicy, backoff
from bireme_launcher.controller.stopping import StopRequest
from bireme_launcher.protocol.cluster import LOOPBACK
from bireme_launcher.protocol.launch import Gathered, Launch
from bireme_launcher.result import RunResult, State
from bireme_launcher.store import events
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.history import controller_lost
from bireme_launcher.store.recorder import Recorder, Watcher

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
        past: Sequence[events.Event] = (),
    ) -> None:
        """With a `past`, it goes on with a run that has ended."""
        self._allocation, self._job, self._cache = allocation, launch.job, cache
        self._recorder = Recorder(entry, watcher, past)
        self._context = RunContext(launch, self._recorder, stop)
        self._policy = RestartPolicy(launch.job.max_restarts)
        self._restarts = 0
        self._nodes: NodeGroup | None = None
        # Both are of those nodes. The keeper is there once they have all of the output.
        self._output: OutputKeeper | None = None
        self._attempt: Attempt | None = None
        self._spoiled = self._queued = False
        self._deadline = math.inf

    def run(self, bundles: tuple[Bundle, ...], regather: Regather = None) -> RunResult:
        for warning in self._context.launch.warnings:
            self._context.warn(warning)
        try:
            while True:
                state = self._guarded(lambda: self._try(bundles, regather))
                if self._restart(state) is Restart.SAME_NODES:
                    state = self._guarded(self._back_off, state)
                if self._restart(state) is not Restart.SAME_NODES:
                    state = self._guarded(functools.partial(self._wrap_up, state), state)
                    self._leave_nodes()
                    # Asked again, since a stop or the deadline may have come meanwhile.
                    if self._restart(state) is Restart.NEW_NODES:
                        state = self._back_off()
                    if self._restart(state) is not Restart.NEW_NODES:
                        return self._finish(state)
                self._restarts += 1
        finally:
            self._leave_nodes()

    def _finish(self, state: State) -> RunResult:
        if state == "stopped" and self._context.stop.abandoned:
            state = self._fail(Diagnosis(controller_lost()), cluster_fault=True)
        return self._recorder.finish(events.Ended(state))

    def _restart(self, state: State) -> Restart:
        kind = fault.kind if (fault := self._context.fault) else None
        outcome = Outcome(state, self._attempt is not None, kind, self._spoiled)
        return self._policy.decide(self._restarts, outcome, time_left=self._time_left())

    def _time_left(self) -> bool:
        return time.monotonic() < self._deadline and not self._context.stopped()

    def _back_off(self) -> State:
        if delay := backoff(self._job.restart_delay, self._restarts):
            self._recorder.record(events.Delayed(delay))
        until = time.monotonic() + delay
        while time.monotonic() < until and self._time_left():
            if self._output:  # the last checkpoint must not wait on its node for all that time
                self._output.tick(time.monotonic())
            time.sleep(TICK)
        return "stopped" if self._context.stopped() else "failed"

    def _guarded(self, step: Callable[[], State], so_far: State = "running") -> State:
        """Whatever goes wrong becomes the run's failure, under the name of whose fault it is."""
        try:
            return step()
        except Exception as error:
            fault, context = events.Fault.of(classify(error)), self._context
        self._recorder.record(fault)
        if so_far == "failed":  # its cause stays the one that we name
            context.warn(fault.message)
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
        else:
            context.next_attempt()
            if self._output and not self._await(self._output, self._output.share(self._nodes.live)):
                return self._fail_by_fault()
        assert self._nodes and self._output
        if context.attempt < 0:
            context.next_attempt()
        plan = self._plan(self._nodes)
        attempt = self._attempt = Attempt(context, self._nodes, self._output, plan, self._deadline)
        verdict = attempt.run()
        for warning in review.of_stopping(attempt.endings, done=attempt.done):
            context.warn(warning)
        if verdict.reason == "stopped":
            for warning in review.of_handlers(attempt.endings):
                context.warn(warning)
            return "stopped"
        # A log that could not be kept is a failure; a node that went after its work is not.
        all_ended = attempt.done and attempt.endings.ended.keys() == attempt.endings.logs.keys()
        if context.fault and not (all_ended and context.fault.kind == "node_lost"):
            self._spoiled = attempt.done
            return self._fail_by_fault()
        if verdict.reason != "done":
            self._spoiled = verdict.reason == "tripped"
            return self._fail(attempt.diagnose(verdict))
        for unsaved in (attempt.unrecovered(), review.of_saving(self._job, attempt.endings)):
            if unsaved.failure:
                self._spoiled = True
                return self._fail(unsaved)
        missed = review.of_expectations(self._job, self._recorder.history.result())
        self._spoiled = missed.failure is not None and missed.failure.kind == "fail_if"
        return self._fail(missed) if missed.failure else "succeeded"

    def _take_nodes(self, bundles: tuple[Bundle, ...], regather: Regather) -> State | None:
        """Queue for nodes and get them ready. A state means that the attempt ends here."""
        context, allocation = self._context, self._allocation
        context.fault = None
        try:
            bundles = allocation.lay_out(context.launch) if self._restarts else bundles
        except ClusterError as error:
            # The loss of a node is the cause, and this only its result.
            context.warn(f"No restart: {error.message}")
            return "failed"
        if again := context.attempt >= 0:
            context.next_attempt()
        if not allocation.secure(context.launch, bundles, self._waiting, context.stopped):
            return "stopped"
        if self._queued and regather:
            context.launch = regather()
        nodes = self._nodes = NodeGroup(allocation, context.folder)
        nodes.begin(context.launch)
        plan = self._plan(nodes)
        seats = tuple(
            events.ReplicaAssignment(r.role, r.index, r.host, r.gpus) for r in plan.replicas
        )
        self._recorder.record(events.Planned(seats, nodes.hosts, context.launch.spec.commit))
        preparation = Preparation(context, nodes, plan, self._cache)
        if not preparation.run():
            if context.fault:
                return self._fail_by_fault()
            return self._fail(preparation.failure) if preparation.failure else "stopped"
        output = OutputKeeper(context, nodes)
        if again and not self._await(output, output.share(nodes.live, gather=False)):
            return self._fail_by_fault()
        self._output = output
        return None

    def _await(self, output: OutputKeeper, sharing: Future[Gathered] | None) -> bool:
        faults = output.shared(sharing.result()) if sharing else []
        for fault in faults:
            self._recorder.record(self._context.met(fault))
        return not faults

    def _waiting(self, reason: str) -> None:
        self._queued = True
        self._recorder.record(events.Waiting(reason))

    def _plan(self, nodes: NodeGroup) -> Plan:
        inherits = self._context.launch.spec.caller is not None
        return planning.make_plan(
            self._job, nodes.bundles, nodes.grants, keep_callers_gpus=inherits
        )

    def _wrap_up(self, state: State) -> State:
        """Bring the output home, if replicas ran on these nodes."""
        if self._nodes and self._output and self._attempt:
            # Until it is known to be home, whatever goes wrong here.
            self._nodes.keeping = set(self._nodes.live)
            self._spoiled |= self._output.collect(done=self._attempt.done)
            result = self._recorder.history.result()
            for warning in review.warnings(self._job, result, self._context.folder):
                self._context.warn(warning)
        return state

    def _leave_nodes(self) -> None:
        nodes, self._nodes, self._attempt, self._output = self._nodes, None, None, None
        if nodes:
            for fault in nodes.end():
                self._context.warn(f"A node could not clean up after the run: {fault.message}")
            # Or a restart could write the same checkpoint as a replica that is cut off.
            while time.monotonic() < nodes.fenced_at and not self._context.stopped():
                time.sleep(0.1)
        if self._context.fault:
            self._allocation.release()

    def _fail_by_fault(self) -> State:
        from bireme_launcher.controller import explain

        fault, nodes = self._context.fault, self._nodes
        assert fault
        host = nodes.grants[fault.node].host if nodes and fault.node is not None else LOOPBACK
        endings = self._attempt.endings.ended if self._attempt else {}
        return self._fail(explain.of_fault(fault, host, endings), cluster_fault=fault.of_cluster)

    def _fail(self, diagnosis: Diagnosis, *, cluster_fault: bool = False) -> State:
        self._context.diagnosed(diagnosis, cluster_fault=cluster_fault)
        return "failed"
