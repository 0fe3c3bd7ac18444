"""The points at which a weighing search could run next."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from bireme_bisect.search import spans
from bireme_bisect.search.cells import Subspace
from bireme_bisect.search.evidence import Evidence
from bireme_bisect.search.model import (
    Costs,
)
from bireme_bisect.search.spaces import Space
from bireme_bisect.search.spans import Spans
from bireme_bisect.search.testability import Testability

_QUANTILES = (np.arange(24) + 0.5) / 24


class Openings:
    def __init__(
        self,
        space: Space,
        testability: Testability,
        subspace: Subspace,
        evidence: Evidence,
        *,
        fix: bool,
        metric: bool,
    ) -> None:
        self._space, self._testability, self._subspace = space, testability, subspace
        self._evidence, self._metric = evidence, metric
        tips = tuple(end for end in subspace.ends if end not in subspace.old)
        self.failing, self.passing = (subspace.old, tips) if fix else (tips, subspace.old)

    def unchecked(self) -> list[int]:
        ends = self._subspace.ends
        return [
            end for end in ends if not self._evidence.runs[end] and self._testability.testable(end)
        ]

    def closed(self) -> Spans:
        return spans.merged([*self._testability.skipped, *self._evidence.spent()])

    def shortlist(self, costs: Costs) -> list[int]:
        cells, subspace = self._evidence.cells, self._subspace
        mass = self._evidence.posterior()[1][: len(cells.pieces)]
        closed = self.closed()
        allowed = spans.without(subspace.region, closed)
        near = [*costs.built, subspace.region[-1][1] - 1]
        if self._evidence.posterior()[0].scatter:
            # An end may be odd by itself; its neighbours show whether the level is.
            unrun = spans.without(allowed, spans.of(self._evidence.runs))
            near += [unrun[0][0], unrun[-1][1] - 1] if unrun else []
        for row in self._evidence.ranking()[:2]:
            near += cells.leads(row)
        points = {*cells.cuts(mass / mass.sum(), _QUANTILES, allowed)}
        points.update(point for point in near if spans.holds(allowed, point))
        points.update(p for p in (*subspace.old, *cells.columns) if not spans.holds(closed, p))
        # Of equal points the first is taken, so put the least run first.
        return sorted(points, key=lambda point: (self._evidence.runs[point], point))

    def silent_ends(self) -> list[int]:
        """The ends that should fail, if none of them has yet."""
        if self._metric or any(self._evidence.failures[end] for end in self.failing):
            return []
        return list(filter(self._testability.testable, self.failing))

    def dividing(self, cell: Spans, points: Sequence[int]) -> list[int]:
        ancestors = self._space.ancestors
        return [
            p for p in dict.fromkeys(points) if spans.both(cell, ancestors(p)) not in ((), cell)
        ]

    def middles(self, cell: Spans) -> list[int]:
        size = spans.count(cell)
        allowed = spans.without(self._subspace.region, self._testability.skipped)
        mass = np.array([(high - low) / size for low, high in cell])
        return self._space.cuts(cell, mass, np.array([0.5]), allowed)
