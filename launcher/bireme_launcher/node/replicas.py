"""The replicas that a node has started: measuring them, and seeing them off."""

import math
import signal
import threading
import time
from collections.abc import Callable, Collection, Mapping
from concurrent import futures
from dataclasses import dataclass, replace
from pathlib import Path

from bireme_jobs.failures.model import LostChild
from bireme_launcher.node import procfs, reaper
from bireme_launcher.node.farewell import Farewell, Look, Terms
from bireme_launcher.node.gpu_usage import GpuMonitor
from bireme_launcher.node.observation import NewFiles, Observation
from bireme_launcher.node.processes import Processes
from bireme_launcher.protocol.calls import in_thread
from bireme_launcher.store import events

_LOOK = 0.02
_HUNG = 10.0
# A save that ends sooner is not worth a line on the screen.
_WORTH_TELLING = 1.0


@dataclass
class _Replica:
    gpus: tuple[str, ...]
    # Its $BIREME_REPORT, by which a process that has left its family is known.
    report: str
    seen: Observation
    terms: Terms
    peak: int = 0
    exited: bool = False
    farewell: Farewell | None = None
    lost_child: LostChild | None = None
    handled: bool = False


class Replicas:
    def __init__(
        self, processes: Processes, output: Path, tell: Callable[[events.Event], None]
    ) -> None:
        self._processes, self._output, self._tell = processes, output, tell
        self._all: dict[str, _Replica] = {}
        self._monitor = GpuMonitor()
        # A look at their files has hung, as it does on a dead network mount.
        self._blind = False

    def __contains__(self, name: str) -> bool:
        return name in self._all

    def add(self, name: str, gpus: tuple[str, ...], log: Path, report: Path, terms: Terms) -> None:
        """Call it before the replica starts. What is left of an earlier one would hold its port."""
        if earlier := self._all.get(name):
            self._processes.clear(name, self._strays().get(earlier.report, []))
        self._all[name] = _Replica(gpus, str(report), Observation(log, self._output), terms)

    def forget(self) -> None:
        self._all, self._monitor = {}, GpuMonitor()

    def _families(self, names: Collection[str]) -> dict[str, dict[int, int]]:
        pids = {name: pid for name in names if (pid := self._processes.pids.get(name))}
        trees = reaper.families(list(pids.values()), self._processes.stopping) if pids else {}
        return {name: trees[pid] for name, pid in pids.items()}

    def measure(self) -> dict[str, int]:
        """Each running replica's resident bytes."""
        replicas = dict(self._all)
        families = self._families(replicas)
        memory = {name: sum(family.values()) for name, family in families.items()}
        for name, family in families.items():
            replicas[name].peak = max(replicas[name].peak, memory[name])
            if replicas[name].farewell is None:
                replicas[name].seen.look(family)
        if holders := {n: (replicas[n].gpus, f) for n, f in families.items() if replicas[n].gpus}:
            self._monitor.sample(holders)
        return memory

    def being_written(self) -> list[str]:
        return [file.path for file in procfs.descriptors(self._processes.everyone()).files]

    def dismiss(self, names: Collection[str], over: threading.Event, *, patient: bool) -> None:
        """Stop those that are here. Returns when they have exited."""
        self._processes.catch_up()
        began, leaving = time.monotonic(), dict[str, tuple[_Replica, Farewell]]()
        for name, family in self._families([n for n in names if n in self._all]).items():
            if (replica := self._all[name]).farewell is None:
                replica.farewell = Farewell(replace(replica.terms, patient=patient), began)
                replica.lost_child = replica.seen.lost_child(family)
                leaving[name] = replica, replica.farewell
        new_files, told = NewFiles(self._output) if patient else None, set[str]()
        while leaving := {name: pair for name, pair in leaving.items() if not pair[0].exited}:
            families = self._families(leaving)
            # The news of the others' exits is on its way.
            living = {n: f for n, f in families.items() if any(map(procfs.lives, f))}
            due: dict[str | None, list[str]] = {}
            for name, look in self._look(living, new_files).items():
                now, farewell = time.monotonic(), leaving[name][1]
                due.setdefault(action := farewell.step(now, look), []).append(name)
                if action == "terminate":
                    leaving[name][0].handled = any(map(procfs.handles_sigterm, living[name]))
                if action == "kill":
                    handled = any(map(procfs.handles_sigterm, living[name]))
                    self._tell(events.Killed(name, now - (farewell.terminated_at or now), handled))
                elif farewell.saving and name not in told and now - began > _WORTH_TELLING:
                    told.add(name)
                    self._tell(events.Saving(name, farewell.saving))
            for action, number in (("terminate", signal.SIGTERM), ("kill", signal.SIGKILL)):
                if action in due:
                    self._processes.stop(number, due[action])
            if over.wait(_LOOK):
                return

    def _look(
        self, families: Mapping[str, Collection[int]], new_files: NewFiles | None
    ) -> dict[str, Look]:
        replicas = self._all

        def look() -> dict[str, Look]:
            age = new_files.age() if new_files else math.inf
            return {
                name: Look(replicas[name].seen.writing(family), any(map(procfs.busy, family)), age)
                for name, family in families.items()
                if name in replicas
            }

        if not self._blind:
            try:
                return in_thread(look).result(_HUNG)
            except futures.TimeoutError:
                self._blind = True
                why = "A file system hangs, so replicas are stopped even if they are saving."
                self._tell(events.Warned(why))
        return dict.fromkeys(families, Look())

    def exited(self, event: events.Exited) -> events.Exited:
        """The event, with what we saw of the replica."""
        if (replica := self._all.get(event.name)) is None:  # a setup
            return event
        replica.exited = True
        if replica.farewell:
            self._tell_cut(event.name, replica.farewell, event.exit_code)
        return replace(
            event,
            peak_memory=max(event.peak_memory, replica.peak),
            gpu_use=self._monitor.summary().get(event.name, ()) if replica.gpus else (),
            lost_child=replica.lost_child,
            handled=replica.handled,
        )

    def _tell_cut(self, name: str, farewell: Farewell, code: int) -> None:
        if (cut := farewell.cut(code)) or farewell.doubtful:
            self._tell(events.Cut(name, cut or tuple(farewell.doubtful), sure=bool(cut)))

    def _strays(self) -> dict[str | None, list[int]]:
        """Every process that we started, by the $BIREME_REPORT of its replica."""
        found: dict[str | None, list[int]] = {}
        for pid in self._processes.everyone():
            found.setdefault(procfs.variable(pid, "BIREME_REPORT"), []).append(pid)
        return found

    def await_strays(self, over: threading.Event) -> None:
        """A replica that is done may have left a process behind to finish its saving."""
        began = time.monotonic()
        left = {n: Farewell(replace(r.terms, settle=0), began) for n, r in self._all.items()}
        while left and (strays := self._strays()):
            families = {name: strays.get(self._all[name].report, []) for name in left}
            for name, look in self._look(families, None).items():
                # The sweep sends SIGKILL, which no handler sees.
                files = [replace(file, handled=False) for file in look.files if file.in_output]
                if left[name].step(time.monotonic(), Look(files)):
                    self._tell_cut(name, left.pop(name), 1)
            if left and over.wait(_LOOK):
                return
