"""The decisions of one attempt, as a function of what has happened and the time."""

import math
from dataclasses import dataclass
from typing import Literal

from bireme_jobs import frameworks
from bireme_jobs.spec import JobSpec

# How long to hold back before stopping the rest. After a failure: for the replicas that are
# failing in the same way. After an echo: for its cause to exit too.
SETTLE = 0.05
ECHO_WAIT = 3.0
# A service that exits 0 is forgiven if the others finish within this time.
FORGIVE = 5.0
# For stalled replicas to write their stacks.
DUMP_WAIT = 0.5
# A process that is stuck in a driver does not die even of SIGKILL, and must not hold the run.
KILL_WAIT = 2.0

Reason = Literal["done", "failed", "timeout", "stalled", "not_ready", "stopped", "fault"]


@dataclass(frozen=True)
class Action:
    kind: Literal["start", "dump", "terminate", "kill"]
    # The role to start.
    role: str | None = None


@dataclass(frozen=True)
class Verdict:
    reason: Reason
    # The replicas that it concerns: those that were late, or services that left early.
    replicas: tuple[str, ...] = ()


class Supervisor:
    """Tell it what happens, and do what `decide` returns, until it is `finished`."""

    def __init__(self, job: JobSpec, now: float, deadline: float = math.inf) -> None:
        self._job, self._deadline = job, deadline
        self._names = {
            name: [f"{name}.{index}" for index in range(role.replicas)]
            for name, role in job.roles.items()
        }
        self._services = {
            n for r, names in self._names.items() if job.roles[r].service for n in names
        }
        self._needed = {name for role in job.roles.values() for name in role.depends_on}
        self._started: dict[str, float] = {}
        self._running: set[str] = set()
        self._ready: set[str] = set()
        self._left_early: dict[str, float] = {}
        self._last_output = now
        self._plan: list[tuple[float, Action]] = []
        self._give_up_at = math.inf
        self.verdict: Verdict | None = None

    @property
    def finished(self) -> bool:
        return self.verdict is not None and not self._running

    def awaits_port(self, role: str) -> bool:
        return role in self._needed and self._job.roles[role].ready_log is None

    def ready(self, name: str) -> None:
        self._ready.add(name)

    def output(self, name: str | None, now: float) -> None:
        """None stands for time in which we could not listen."""
        if name not in self._services:
            self._last_output = now

    def exited(self, name: str, code: int, now: float, *, echo: bool = False) -> None:
        self._running.discard(name)
        if code and self.verdict is None:
            self._end(Verdict("failed", self._early()), now + (ECHO_WAIT if echo else SETTLE))
        elif (
            code
            and not echo
            and self.verdict
            and self.verdict.reason == "failed"
            and self._holding_back()
        ):
            self._stop_at(min(self._plan[0][0], now + SETTLE))
        elif not code and name not in self._services:
            self._ready.add(name)  # a role that prepares something is ready when it is done
        elif not code and self.verdict is None and not self._may_leave(name):
            self._left_early[name] = now

    def _may_leave(self, name: str) -> bool:
        awaited = name.rpartition(".")[0] in self._needed and name not in self._ready
        return frameworks.ends_by_itself(self._job, name.rpartition(".")[0]) and not awaited

    def _early(self) -> tuple[str, ...]:
        return tuple(self._left_early)

    def lost(self, names: set[str], now: float) -> None:
        """A fault of the cluster. Nothing more will be heard of `names`."""
        self._running -= names
        if self.verdict is None or (self.verdict.reason == "failed" and self._holding_back()):
            self._end(Verdict("fault"), now)

    def stop(self, now: float, *, at_once: bool) -> None:
        if self.verdict is None:
            self._end(Verdict("stopped"), now)
        if at_once and self._plan:
            self._plan = [(now, Action("kill"))]

    def _holding_back(self) -> bool:
        return any(action.kind == "terminate" for _, action in self._plan)

    def _end(self, verdict: Verdict, when: float) -> None:
        self.verdict = verdict
        self._stop_at(when)

    def _stop_at(self, when: float) -> None:
        self._plan = [(when, Action("terminate")), (when + self._job.stop_grace, Action("kill"))]

    def decide(self, now: float) -> list[Action]:
        actions = []
        if self.verdict is None:
            actions += self._start(now)
            self._judge(now)
        while self._running and self._plan and self._plan[0][0] <= now:
            actions.append(self._plan.pop(0)[1])
            if actions[-1].kind == "kill":
                self._give_up_at = now + KILL_WAIT
        if now > self._give_up_at:
            self._running.clear()
        return actions

    def _start(self, now: float) -> list[Action]:
        due = [
            name
            for name, role in self._job.roles.items()
            if name not in self._started
            and all(self._ready.issuperset(self._names[other]) for other in role.depends_on)
        ]
        for name in due:
            self._started[name] = self._last_output = now
            self._running.update(self._names[name])
        return [Action("start", name) for name in due]

    def _judge(self, now: float) -> None:
        working = self._running - self._services
        unstarted = any(not r.service for n, r in self._job.roles.items() if n not in self._started)
        stall = self._job.stall_timeout
        if not working and not unstarted:
            self._end(Verdict("done"), now)
        elif any(now - then > FORGIVE or not working for then in self._left_early.values()):
            self._end(Verdict("failed", self._early()), now)
        elif late := self._late(now):
            self._hang(Verdict("not_ready", late), now)
        elif now > self._deadline:
            self._hang(Verdict("timeout", self._in_order(working or self._running)), now)
        elif working and stall and now - self._last_output > stall:
            self._hang(Verdict("stalled", self._in_order(working)), now)

    def _in_order(self, names: set[str]) -> tuple[str, ...]:
        return tuple(name for group in self._names.values() for name in group if name in names)

    def _late(self, now: float) -> tuple[str, ...]:
        return tuple(
            name
            for role_name, since in self._started.items()
            if (role := self._job.roles[role_name]).service
            and (role_name in self._needed or role.ready_log)
            and now - since > role.ready_timeout
            for name in self._names[role_name]
            if name not in self._ready
        )

    def _hang(self, verdict: Verdict, now: float) -> None:
        self._end(verdict, now + DUMP_WAIT)
        self._plan.insert(0, (now, Action("dump")))
