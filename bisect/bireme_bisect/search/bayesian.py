"""The search that weighs results: from the evidence, what to run next."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from bireme_bisect.search import selection, spans
from bireme_bisect.search.cells import Subspace
from bireme_bisect.search.conclusion import Conclusion
from bireme_bisect.search.evidence import Evidence
from bireme_bisect.search.model import (
    Costs,
    Mode,
    Observation,
    SearchState,
    Settings,
)
from bireme_bisect.search.openings import Openings
from bireme_bisect.search.spaces import Floats, Space
from bireme_bisect.search.spans import Spans
from bireme_bisect.search.testability import Testability

_ALIKE = 0.9
"""Going further back costs a few runs and loses none, so it needs no proof."""


class BayesianSearch:
    """Finds one change in a subspace. Under `every_change`, it may go in either direction."""

    def __init__(
        self,
        space: Space,
        testability: Testability,
        subspace: Subspace,
        settings: Settings,
        no_culprit: float | None = None,
        leak: float = 1.0,
    ) -> None:
        self._testability, self._subspace, self._settings = testability, subspace, settings
        self._metric = settings.mode is Mode.METRIC
        self._evidence = evidence = Evidence(
            space, testability, subspace, settings, no_culprit, leak
        )
        self._openings = Openings(
            space, testability, subspace, evidence, fix=settings.fix, metric=self._metric
        )
        self._conclusion = Conclusion(space, testability, settings, evidence, self._openings)
        self.given_up, self.probabilities = (
            self._conclusion.given_up,
            self._conclusion.probabilities,
        )
        self._state: tuple[tuple[int, Spans], SearchState] | None = None

    def record(self, observation: Observation) -> None:
        self._evidence.record(observation)

    def choose(self, slots: int, running: Sequence[int], costs: Costs) -> list[int]:
        chosen = [end for end in self._openings.unchecked() if end not in running]
        chosen = [
            *chosen,
            *(point for point in self._evidence.to_repeat() if point not in running),
        ][:slots]
        # When giving up is near, the runs go where the user said that the failure is.
        none = self._conclusion.nearly_none()
        # Hints would lead elsewhere at once, but the failure is learned from that end.
        unshown = self._subspace.prior or len(self._evidence.lines) >= 16
        silent = (
            self._openings.silent_ends() if (none if self._evidence.failures else unshown) else []
        )
        # An answer that two points speak against waits for repeats of them.
        against = self._conclusion.against_one_step()
        if against and (self._metric or self._conclusion.ended(self._conclusion.progress())):
            silent = list(against)
        while silent and len(chosen) < slots:
            busy = [*running, *chosen]
            chosen.append(min(silent, key=lambda end: self._evidence.runs[end] + busy.count(end)))
        points = self._openings.shortlist(costs) if len(chosen) < slots else []
        if not points:
            return chosen
        fit, mass = self._evidence.posterior()[0], self._question()
        left = self._evidence.likeliest(0)[1]
        chances = self._testability.chances(points, left)
        shunned = chances.min() < 1 or self._subspace.prior
        if shunned and (dividing := self._all_that_is_left(points)):
            # However slim their chances: any other run would only repeat what is known.
            points, chances = dividing, self._testability.chances(dividing, left)
            mass = self._evidence.on_trust()
        free, busy = slots - len(chosen), [*running, *chosen]
        return chosen + selection.pick(
            self._evidence.cells,
            fit,
            mass,
            points,
            chances,
            free,
            busy,
            costs,
            self._evidence.fresh,
        )

    def matters(self, point: int) -> bool:
        due = (
            *self._openings.unchecked(),
            *self._openings.silent_ends(),
            *self._evidence.to_repeat(),
        )
        due += tuple(self._all_that_is_left([point]) if self._subspace.prior else ())
        if point in (*due, *self._conclusion.against_one_step()):
            return True
        if self._evidence.scatter():
            # Any commit that has more to tell shows how far they differ.
            return bool(self._evidence.fresh([point])[0])
        bits = selection.information(
            self._evidence.cells,
            self._evidence.posterior()[0],
            self._question(),
            [point, *self._openings.shortlist(Costs())],
        )
        return bool(bits[0] >= 0.02 * bits.max())

    def _question(self) -> Floats:
        """The rows' probabilities, among which the next runs are to decide."""
        if not self._conclusion.unproven():
            return self._evidence.on_trust()
        duel = self._evidence.duel(self._conclusion.lead()) > 0
        return np.asarray(duel / duel.sum())

    def _all_that_is_left(self, points: Sequence[int]) -> list[int]:
        """If the change is surely in one cell, the points that would divide it."""
        rows = self._conclusion.lead(self._testability.skipped)
        if (
            self._conclusion.stated(float(self._evidence.on_trust()[rows].sum()))
            < self._settings.confidence
        ):
            return []
        cell = spans.merged(self._evidence.cells.pieces[row] for row in rows)
        return self._openings.dividing(cell, [*points, *self._openings.middles(cell)])

    def no_culprit(self) -> float:
        return float(self._evidence.posterior()[1][-1])

    def step(self) -> float:
        """How far a metric moves, if the change is in the likeliest piece."""
        old, new, _ = self._evidence.learned(self._evidence.ranking()[0])
        return abs(new - old) if math.isfinite(new - old) else math.inf

    def suspect(self) -> int:
        """The middle of the likeliest piece."""
        mass = self._evidence.posterior()[1][: len(self._evidence.cells.pieces)]
        return sum(self._evidence.cells.pieces[int(mass.argmax())]) // 2

    def state(self) -> SearchState:
        # Skips recorded elsewhere may end the search, so they are part of the key.
        key = len(self._evidence.lines), self._testability.skipped
        if self._state is None or self._state[0] != key:
            self._state = key, self._conclusion.judge()
        return self._state[1]

    def passes(self, failures: int, passes: int) -> bool:
        """Whether these results alone put a point on the side that should pass."""
        chance = self._conclusion.stated(self._evidence.for_passing(failures, passes))
        return chance >= self._settings.confidence

    def ends_alike(self) -> bool:
        """Whether the old end looks enough like the new one to try an older."""
        failed = all(self._evidence.failures[end] for end in self._subspace.old)
        shown = len(self._evidence.lines) > 2 if self._metric else failed
        return shown and self.no_culprit() > _ALIKE
