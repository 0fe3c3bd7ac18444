"""Which run of a sweep may start next. Pure."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bireme_bisect.sweep.result import SweepRun
from bireme_bisect.sweep.room import Share

# A cell may itself be what kills its node, and must not sink the others.
MOST_FAULTS_OF_A_CELL = 3


@dataclass(frozen=True)
class Need:
    """What a cell's runs take."""

    share: Share
    # Cells whose numbers differ never run together: their setups may write the same files.
    build: int = 0


class Schedule:
    """Every cell has one run before any has a second, so a sweep that is cut short is even."""

    def __init__(self, needs: Mapping[int, Need], repeat: int, past: Sequence[SweepRun]) -> None:
        self._needs = needs
        made = Counter(run.cell for run in past if run.counts)
        turns = [(n.build, turn, c) for c, n in needs.items() for turn in range(made[c], repeat)]
        self.queue = deque(cell for _, _, cell in sorted(turns))
        self.running: list[int] = []
        self._faults: Counter[int] = Counter()

    def take(self) -> int | None:
        """The next cell, if there is room for it. Smaller ones do not jump the queue."""
        if not self.queue:
            return None
        need, others = self._needs[self.queue[0]], [self._needs[cell] for cell in self.running]
        if others and (
            need.build != others[0].build or not sum((n.share for n in others), need.share).fits
        ):
            return None
        self.running.append(self.queue.popleft())
        return self.running[-1]

    def end(self, run: SweepRun) -> bool:
        """False if the run's cell is now given up."""
        self.running.remove(run.cell)
        if run.counts:
            self._faults[run.cell] = 0
        elif run.state == "cluster_fault":
            self._faults[run.cell] += 1
            if self._faults[run.cell] >= MOST_FAULTS_OF_A_CELL:
                self.queue = deque(cell for cell in self.queue if cell != run.cell)
                return False
            self.queue.appendleft(run.cell)
        return True
