"""One bisect along a chain of sets, each of which holds the one before it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import numpy as np

from bireme_bisect.search import Line, Mode, Observation, Prior, Search, Settings, Verdict
from bireme_bisect.search.subsets import Subset

Edge = Literal["lower", "upper"]

_ROW = 2
"""So many untestable sets in a row are taken for a stretch, of which only one edge is sought.

A change that lacks a later one breaks every set between the two, which may be most of the chain.
"""


@dataclass(frozen=True)
class Link:
    """Where a chain starts to behave like its last set."""

    # The place of the first set that was seen to.
    place: int
    # The lowest place that it could be. The sets from here to just before `place` are untested.
    lowest: int
    confidence: float

    @property
    def hidden(self) -> bool:
        return self.lowest < self.place


class Chain:
    """The `point` of each observation is a set. Those of sets off the chain are left out.

    `weights` say, for each set but the first, how likely it is to be the one sought.
    """

    def __init__(
        self,
        sets: Sequence[Subset],
        weights: Sequence[float],
        settings: Settings,
        observations: Iterable[Observation],
        edge: Edge = "upper",
    ) -> None:
        self.sets, self._settings, self._edge = sets, settings, edge
        self._points = {subset: place - 1 for place, subset in enumerate(sets)}
        self._weights = np.array(weights, float)
        self._changed = Verdict.PASS if settings.fix else Verdict.FAIL
        self._seen = [
            replace(o, point=self._points[o.point]) for o in observations if o.point in self._points
        ]
        self._skipped: set[int] = set()
        self.search = self._begin()
        self._catch_up()

    def _begin(self) -> Search:
        weights = self._weights.copy()
        # Or the search would creep along the stretch's edge, taking the change to lie within it.
        weights[list(self._skipped)] *= 1e-3
        prior = Prior(weights / weights.sum())
        return Search(Line(len(self.sets)), self._settings, (), self._skipped, prior)

    def record(self, observation: Observation) -> None:
        if observation.point in self._points:
            self._seen.append(replace(observation, point=self._points[observation.point]))
            self._catch_up()

    def _catch_up(self) -> None:
        standing, skipped, search = self._standing(), self._filled(), self.search
        if skipped != self._skipped or search.observations != standing[: len(search.observations)]:
            self._skipped = skipped
            self.search = self._begin()
        for observation in standing[len(self.search.observations) :]:
            self.search.record(observation)

    def _standing(self) -> list[Observation]:
        """Any set that shows the change will do, even if a larger one hides it again."""
        if self._settings.mode is not Mode.DETERMINISTIC:
            return self._seen
        top = len(self.sets) - 2
        lowest = min((o.point for o in self._seen if o.verdict is self._changed), default=top)
        return [o for o in self._seen if not lowest < o.point < top or o.verdict is self._changed]

    def _told(self) -> set[int]:
        return {o.point for o in self._seen if o.verdict in (Verdict.PASS, Verdict.FAIL)}

    def _filled(self) -> set[int]:
        told = self._told()
        broken = sorted({o.point for o in self._seen if o.verdict is Verdict.SKIP} - told)
        filled: set[int] = set()
        for low, high in pairwise(sorted({-1, *told, len(self.sets) - 2})) if broken else ():
            if len(row := [point for point in broken if low < point < high]) >= _ROW:
                lower = self._edge == "lower"
                filled.update(range(row[0], high) if lower else range(low + 1, row[-1] + 1))
        return filled

    def choose(self, slots: int, running: Iterable[Subset]) -> list[Subset]:
        busy = [self._points[subset] for subset in running if subset in self._points]
        return [self.sets[point + 1] for point in self.search.choose(slots, busy)]

    def matters(self, subset: Subset) -> bool:
        return subset in self._points and self.search.matters(self._points[subset])

    def link(self) -> Link | None:
        """None while the search goes on, and if it ends without one."""
        state = self.search.state()
        if not (state.outcome and state.changes):
            return None
        change = state.changes[0]
        cell = change.candidates or (change.point,)
        told = self._told()
        # The search lists only so many candidates.
        top = min((p for p in told if p >= max(cell)), default=len(self.sets) - 2)
        below = max((p for p in told if p < min(cell)), default=-1) if cell[1:] else top - 1
        return Link(top + 1, below + 2, change.confidence)

    def surely_changed(self) -> Subset | None:
        """The smallest set that a run showed to have the change, and not by mere chance."""
        shown = sorted({o.point for o in self._seen if o.verdict is self._changed and o.point >= 0})
        below = np.cumsum(self.search.probabilities(range(len(self.sets) - 1)))
        sure = (point for point in shown if below[point] >= self._settings.confidence)
        return next((self.sets[point + 1] for point in sure), None)
