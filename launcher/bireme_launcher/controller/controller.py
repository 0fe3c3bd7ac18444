"""One run, from the queue to its result. It needs only a `Cluster` and the standard library."""

import math
import time
from collections.abc import Callable
from pathlib import Path

from bireme_jobs.errors import BiremeError
from bireme_jobs.failures.model import Diagnosis
from bireme_jobs.plan import Bundle, Plan
from bireme_jobs.scheduling import planning
from bireme_launcher.client.gather import Launch
from bireme_launcher.controller import review
from bireme_launcher.controller.allocation import Allocation
from bireme_launcher.controller.attempt import Attempt
from bireme_launcher.controller.context import RunContext
from bireme_launcher.controller.node_group import NodeGroup
from bireme_launcher.controller.preparation import Preparation
from bireme_launcher.controller.stopping import StopRequest
from bireme_launcher.protocol.cluster import NodeLost
from bireme_launcher.result import RunResult, State
from bireme_launcher.store import events, layout
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.recorder import Recorder, Watcher
from bireme_launcher.store.runs import write_job
from bireme_launcher.workspace import shipping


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
        self._attempt = 0
        self._queued = False
        self._deadline: float | None = None

    def run(
        self, bundles: tuple[Bundle, ...], regather: Callable[[], Launch] | None = None
    ) -> RunResult:
        """`regather` reads the caller's files again, for they may change while the job queues."""
        context, self._regather = self._context, regather
        for warning in context.launch.warnings:
            self._recorder.record(events.Warned(warning))
        with context.stop.waking(lambda: context.inbox.put(None)):
            state = self._on_nodes(bundles)
            while self._may_restart(state) and self._lost_a_node():
                self._attempt += 1
                state = self._on_nodes(None)
        return self._recorder.finish(events.Ended(state))

    def _lost_a_node(self) -> bool:
        return self._context.fault is not None and self._context.fault.kind == "node_lost"

    def _may_restart(self, state: State) -> bool:
        in_time = time.monotonic() < (self._deadline or math.inf)
        left = self._attempt < self._job.max_restarts
        return state == "failed" and left and in_time and not self._context.stopped()

    def _on_nodes(self, bundles: tuple[Bundle, ...] | None) -> State:
        """All the attempts that one set of nodes allows. None lays the job out afresh."""
        context, allocation, crew = self._context, self._allocation, None
        earlier, context.fault = context.fault, None
        try:
            bundles = bundles or allocation.lay_out(context.launch)
            if not allocation.secure(context.launch, bundles, self._waiting, context.stopped):
                return "stopped"
            if self._queued and self._regather:
                context.launch = self._regather()
            crew = NodeGroup(allocation, context.launch, context.folder, context.inbox)
            crew.muster()
            return self._work(crew)
        except BiremeError as error:
            if earlier and crew is None:  # the loss is the cause, and this only its result
                self._recorder.record(events.Warned(f"No restart: {error.message}"))
                return "failed"
            kind = "node_lost" if isinstance(error, NodeLost) else events.disk_kind(error)
            context.fault = events.Fault(kind, str(error))
            return self._blame_cluster(None, None)
        finally:
            if crew:
                # Or a restart could write the same checkpoint as a replica that is cut off.
                fenced_at = crew.fenced_at
                crew.dismiss()
                while time.monotonic() < fenced_at and not context.stopped():
                    time.sleep(0.1)
            if context.fault:
                allocation.release()
            while not context.inbox.empty():
                context.inbox.get()

    def _waiting(self, reason: str) -> None:
        self._queued = True
        self._recorder.record(events.Waiting(reason))

    def _work(self, crew: NodeGroup) -> State:
        context = self._context
        plan = self._plan(crew)
        seats = tuple(
            events.ReplicaAssignment(r.role, r.index, r.host, r.gpus) for r in plan.replicas
        )
        self._recorder.record(events.Planned(seats, crew.hosts, context.launch.order.commit))
        preparation = Preparation(context, crew, self._cache)
        if not preparation.run():
            if context.fault:
                return self._blame_cluster(crew, None)
            return self._fail(preparation.failure) if preparation.failure else "stopped"
        if self._attempt and not crew.local:  # on new nodes, so the output must follow
            for node in crew.live:
                shipping.push(crew.call(node), context.folder / layout.OUTPUT, layout.OUTPUT)
        if self._deadline is None:
            self._deadline = time.monotonic() + (self._job.timeout or math.inf)
        state = self._try(crew, plan)
        while self._may_restart(state) and not context.fault:
            self._attempt += 1
            state = self._try(crew, self._plan(crew))
        result = self._recorder.history.result()
        for warning in [*crew.bring_output_home(), *review.warnings(self._job, result)]:
            self._recorder.record(events.Warned(warning))
        return state

    def _plan(self, crew: NodeGroup) -> Plan:
        return planning.make_plan(
            self._job,
            crew.bundles,
            crew.grants,
            keep_callers_gpus=crew.local,
            attempt=self._attempt,
        )

    def _try(self, crew: NodeGroup, plan: Plan) -> State:
        attempt = Attempt(self._context, crew, plan, self._attempt, self._deadline or math.inf)
        verdict = attempt.run()
        if verdict.reason == "stopped":
            return "stopped"
        if verdict.reason == "done":
            # A log that could not be kept is a failure; a node that went after its work is not.
            if self._context.fault and not self._lost_a_node():
                return self._blame_cluster(crew, attempt)
            missed = review.of_expectations(self._job, self._recorder.history.result())
            return self._fail(missed) if missed.failure else "succeeded"
        if self._context.fault:
            return self._blame_cluster(crew, attempt)
        return self._fail(attempt.diagnose(verdict))

    def _blame_cluster(self, crew: NodeGroup | None, attempt: Attempt | None) -> State:
        from bireme_launcher.controller import explain

        fault = self._context.fault
        assert fault
        remote = crew and not crew.local and fault.node is not None
        host = crew.grants[fault.node or 0].host if crew and remote else None
        found = explain.of_fault(fault, host, attempt.endings if attempt else {})
        return self._fail(found, cluster_fault=True)

    def _fail(self, diagnosis: Diagnosis, *, cluster_fault: bool = False) -> State:
        from bireme_launcher.controller import explain

        found = explain.completed(diagnosis, self._job, self._context.folder)
        self._recorder.record(events.Diagnosed(found, cluster_fault))
        return "failed"
