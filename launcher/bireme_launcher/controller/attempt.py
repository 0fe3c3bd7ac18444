"""One attempt at a job: the supervisor's decisions, carried out."""

import math
import time

from bireme_jobs.failures.model import Diagnosis, Ending
from bireme_jobs.plan import Plan, ReplicaPlan
from bireme_launcher.controller.context import TICK, RunContext
from bireme_launcher.controller.follow import Follower
from bireme_launcher.controller.node_group import NodeGroup
from bireme_launcher.controller.supervisor import Action, Supervisor, Verdict
from bireme_launcher.protocol.node import DumpStacks, Start, Stop, Sweep
from bireme_launcher.store import events, layout

# A longer gap between two looks means that we were suspended, not that the job was silent.
_AWAY = 2.0
_CATCH_UP = 1.0
# Replicas that outlast SIGTERM by this much do not delay the naming of the cause.
_SLOW_TO_STOP = 0.5


class Attempt:
    def __init__(
        self, context: RunContext, nodes: NodeGroup, plan: Plan, number: int, deadline: float
    ) -> None:
        self._context, self._nodes, self._plan, self._number = context, nodes, plan, number
        self._replicas = {replica.name: replica for replica in plan.replicas}
        self._supervisor = Supervisor(context.job, time.monotonic(), deadline)
        self._followers: dict[str, Follower] = {}
        self._stopped_at: dict[str, int] = {}
        self._dumps: dict[str, int] = {}
        self._announce_at = math.inf
        self.endings: dict[str, Ending] = {}

    def run(self) -> Verdict:
        context, supervisor = self._context, self._supervisor
        context.recorder.record(events.Attempted(self._number))
        looked = time.monotonic()
        while True:
            now = time.monotonic()
            if now - looked >= TICK:
                if now - looked > _AWAY:
                    supervisor.output(None, now)
                    self._catch_up()
                for follower in self._followers.values():
                    self._look(follower, last=False)
                if (wanted := context.folder / layout.STACKS_WANTED).exists():
                    wanted.unlink()
                    self._nodes.tell(DumpStacks())
                behind = any(follower.behind for follower in self._followers.values())
                looked = now - TICK * behind
            if context.stopped():
                supervisor.stop(now, at_once=context.stop.now)
            self._act(supervisor.decide(now), now)
            if supervisor.finished:
                break
            if now > self._announce_at:
                self._announce_at = math.inf
                self._announce()
            for event in context.poll(self._nodes, max(0.0, looked + TICK - time.monotonic())):
                self._hear(event)
        self._sweep()
        for follower in self._followers.values():  # of replicas that were lost with their node
            self._look(follower, last=True)
        assert supervisor.verdict
        return supervisor.verdict

    def _sweep(self) -> None:
        """Kill what is left on every node, and hear the events up to the last."""
        waiting = set(self._nodes.live)
        self._nodes.tell(Sweep())
        while waiting - self._nodes.lost:
            for event in self._context.poll(self._nodes):
                if isinstance(event, events.Swept):
                    waiting.discard(event.node)
                    continue
                self._hear(event)
                # After any other fault, the node may never finish its sweep.
                if isinstance(event, events.Fault) and event.kind != "disk_full":
                    waiting -= {event.node}

    def _catch_up(self) -> None:
        """Hear what happened while we were suspended, before any deadline is judged."""
        until = time.monotonic() + _CATCH_UP
        while time.monotonic() < until:
            for event in self._context.poll(self._nodes):
                self._hear(event)

    def _act(self, actions: list[Action], now: float) -> None:
        if roles := {action.role for action in actions if action.kind == "start"}:
            self._start([replica for replica in self._plan.replicas if replica.role in roles])
        for action in actions:
            if action.kind == "dump":
                self._nodes.tell(DumpStacks())
            elif action.kind != "start":
                self._nodes.tell(Stop(now=action.kind == "kill"))
            if action.kind == "terminate":
                self._announce_at = now + _SLOW_TO_STOP

    def _start(self, replicas: list[ReplicaPlan]) -> None:
        job, folder = self._context.job, self._context.folder
        for replica in replicas:
            name = replica.name
            log, report = layout.log(name, self._number), layout.report(name, self._number)
            ready = job.roles[replica.role].ready_log
            self._followers[name] = Follower(
                name, folder / log, folder / report, job.metrics, ready
            )
        for node in {replica.node for replica in replicas}:
            there = [replica for replica in replicas if replica.node == node]
            probed = [r.name for r in there if self._supervisor.awaits_port(r.role)]
            self._nodes.tell(Start(there, self._number, probed), [node])

    def _look(self, follower: Follower, *, last: bool) -> None:
        before = follower.size
        found = list(follower.look(last=last))
        if follower.size > before or last:
            watcher = self._context.recorder.watcher
            watcher.output(follower.name, follower.log.path, follower.size, last=last)
        if follower.size > before or follower.reported:
            self._supervisor.output(follower.name, time.monotonic())
        for event in found:
            self._hear(event)

    def _hear(self, event: events.Event) -> None:
        now = time.monotonic()
        match event:
            case events.Ready():
                self._supervisor.ready(event.name)
            case events.Stopping():
                self._stopped_at[event.name] = event.log_size
            case events.Dumping():
                self._dumps[event.name] = event.log_size
            case events.Exited() if event.name in self._followers:
                self._look(self._followers.pop(event.name), last=True)
                self._exited(event, now)
            case events.Fault():
                # Replicas that a node failed to start will never exit either.
                there = {name for name, r in self._replicas.items() if r.node == event.node}
                self._supervisor.lost(there, now)
        self._context.recorder.record(event)

    def _exited(self, event: events.Exited, now: float) -> None:
        replica = self._replicas[event.name]
        ending = self.endings[event.name] = Ending(
            replica.role,
            replica.index,
            str(self._context.folder / layout.log(event.name, self._number)),
            event.exit_code,
            event.signal,
            event.time,
            stopped_at=self._stopped_at.get(event.name),
        )
        echo = False
        if event.exit_code and ending.stopped_at is None and self._followers:
            # Imported late: a run that succeeds never pays for the reader's patterns.
            from bireme_jobs.failures.blame import is_echo

            echo = is_echo(ending)
        self._supervisor.exited(event.name, event.exit_code, now, echo=echo)

    def _announce(self) -> None:
        verdict = self._supervisor.verdict
        if verdict and verdict.reason == "failed" and not self._context.fault:
            from bireme_launcher.controller import explain

            found = explain.completed(
                self.diagnose(verdict), self._context.job, self._context.folder
            )
            self._context.recorder.record(events.Diagnosed(found))

    def diagnose(self, verdict: Verdict) -> Diagnosis:
        from bireme_launcher.controller import explain

        return explain.of_attempt(self._context.job, verdict, self.endings, self._dumps)
