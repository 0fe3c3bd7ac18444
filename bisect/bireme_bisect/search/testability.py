"""Which points can be run, and how likely a run is to tell anything."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby, takewhile

import numpy as np

from bireme_bisect.search import spans
from bireme_bisect.search.model import OLD_END, Observation, Verdict
from bireme_bisect.search.spaces import Floats

_LONG_STRETCH = 16
"""With an end and so many points next to it untestable, those among them are taken to be too."""
_IF_DOUBTED = 0.2
"""The chance that a point can be tested here, if it could not be elsewhere."""


class Testability:
    def __init__(self, skipped: Iterable[int], new_end: int, doubted: Iterable[int] = ()) -> None:
        self._doubted = frozenset(doubted)
        self._new_end = new_end
        self.skipped = spans.of(skipped)
        self.told: Counter[int] = Counter()
        """How many runs at each point gave a result."""
        self._wasted: Counter[int] = Counter()
        self._broken: set[int] = set()

    def record(self, observation: Observation) -> None:
        point = observation.point
        if observation.verdict is Verdict.SKIP:
            self.skipped = spans.merged([*self.skipped, (point, point + 1)])
            self._broken.add(point)
            self._close_ends()
        elif observation.verdict is Verdict.WASTED:
            self._wasted[point] += 1
        else:
            self.told[point] += 1

    def _close_ends(self) -> None:
        """A test may be missing from half of a history, which is not worth running to the last."""
        tried = sorted(point for point in {*self._broken, *self.told} if point >= 0)
        for end, inwards in ((OLD_END, tried), (self._new_end, tried[::-1])):
            stretch = list(takewhile(lambda point: point not in self.told, inwards))
            if end in self._broken and len(stretch) >= _LONG_STRETCH:
                low, high = sorted((end, stretch[-1]))
                self.skipped = spans.merged([*self.skipped, (low, high + 1)])

    def testable(self, point: int) -> bool:
        return not spans.holds(self.skipped, point)

    def _stretches(self) -> tuple[list[int], dict[int, tuple[int, float]]]:
        """The points tried, and for each that told nothing, its stretch's width and certainty."""
        tried = sorted(p for p in {*self._broken, *self._wasted, *self.told} if p >= 0)
        stretches = {}
        for bad, group in groupby(tried, lambda p: p in self._broken or p not in self.told):
            points = list(group)
            if bad:
                # One wasted run may be bad luck; several side by side are not.
                wasted = sum(self._wasted[point] for point in points)
                sure = 1.0 if self._broken.intersection(points) else wasted**2 / (wasted**2 + 2)
                stretches.update(dict.fromkeys(points, (points[-1] - points[0], sure)))
        return tried, stretches

    def chances(self, points: Sequence[int], left: int) -> Floats:
        """The chance that a run at each point gives a result, with `left` candidates in play."""
        if not (self._broken or self._wasted or self._doubted):
            return np.ones(len(points))
        tried, stretches = self._stretches()
        out = []
        for point in points:
            told = self.told[point]
            chance = (told + 2) / (told + 2 + self._wasted[point])
            if point in self._doubted and not told:
                chance *= _IF_DOUBTED
            i = bisect_left(tried, point)
            for other in tried[max(i - 1, 0) : i + 1] if point >= 0 and not told else ():
                if other in stretches:
                    # A broken stretch is likely to go on for about as far as it has been seen to,
                    # so the steps away from it double.
                    width, sure = stretches[other]
                    reach = max(width, left // 16, 1)
                    chance *= max(1 - sure * (reach / (reach + abs(point - other))), 1e-6)
            out.append(chance)
        return np.array(out)
