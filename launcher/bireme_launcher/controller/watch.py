"""Watching the running replicas' files, for the supervisor and for the record."""

import dataclasses
import time
from collections.abc import Mapping

from bireme_launcher.controller.context import TICK, RunContext
from bireme_launcher.controller.follow import Follower, Trip, trips
from bireme_launcher.controller.supervisor import DUMP_WAIT, Supervisor
from bireme_launcher.store import events
from bireme_launcher.store.vitals import Vitals, write_vitals

# Each look costs a few system calls for each replica, so a larger job is looked at less often.
_REPLICAS_A_TICK = 100
_TICKS_A_REPORT = 10


class Watch:
    def __init__(self, context: RunContext, supervisor: Supervisor) -> None:
        self._context, self._supervisor = context, supervisor
        count = sum(role.replicas for role in context.job.roles.values())
        self.tick = TICK * max(1, count / _REPLICAS_A_TICK)
        self.followers: dict[str, Follower] = {}
        self.has_begun = False
        self.trip: Trip | None = None
        self._heard: dict[str, float] = {}
        self._muted: dict[str, float] = {}
        self._began = self._reported = time.monotonic()

    @property
    def behind(self) -> bool:
        return any(follower.behind for follower in self.followers.values())

    def follow(self, follower: Follower) -> None:
        self.followers[follower.name], self._heard[follower.name] = follower, time.monotonic()
        self.has_begun = True

    def mute(self, name: str, now: float) -> None:
        """The stacks that we asked for are no sign of life."""
        self._muted[name] = now + DUMP_WAIT + self.tick

    def look(self, now: float, memory: Mapping[str, int]) -> None:
        for follower in self.followers.values():
            self._read(follower, now, last=False)
        if now - self._reported >= _TICKS_A_REPORT * self.tick and self.followers:
            self._reported = now
            vitals = {
                name: Vitals(follower.step, now - self._heard[name], memory.get(name))
                for name, follower in self.followers.items()
            }
            write_vitals(self._context.folder, vitals)
            used = sum(vital.memory or 0 for vital in vitals.values())
            for metric, value in (("duration", now - self._began), ("peak_memory", used)):
                if trips(self._context.job.fail_if, metric, value):
                    self._tripped(Trip(None, metric, value), now)

    def exited(self, event: events.Exited) -> events.Exited:
        return dataclasses.replace(event, step=self.finish(event.name))

    def finish(self, name: str) -> int | None:
        """Read its files to the end. Returns its last step."""
        follower = self.followers.pop(name)
        self._read(follower, time.monotonic(), last=True)
        return follower.step

    def _read(self, follower: Follower, now: float, *, last: bool) -> None:
        name, before, recorder = follower.name, follower.size, self._context.recorder
        found = list(follower.look(last=last))
        if follower.size > before or last:
            recorder.watcher.output(name, follower.log.path, follower.size, last=last)
        spoke = follower.size > before and now > self._muted.get(name, 0)
        if spoke or follower.reported or follower.stepped:
            self._heard[name] = now
            self._supervisor.output(name, now)
        if follower.stepped:
            self._supervisor.stepped(name, follower.stepped, now)
        for event in found:
            if isinstance(event, events.Ready):
                self._supervisor.ready(name)
            recorder.record(event)
        if follower.trip:
            self._tripped(follower.trip, now)

    def _tripped(self, trip: Trip, now: float) -> None:
        self.trip = self.trip or trip
        self._supervisor.tripped(now)
