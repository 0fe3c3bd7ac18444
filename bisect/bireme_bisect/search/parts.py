"""The parts that known changes cut a space into, and a search for one more change in a part."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bireme_bisect.search import spans
from bireme_bisect.search.bayesian import BayesianSearch
from bireme_bisect.search.cells import Cells, Subspace
from bireme_bisect.search.conclusion import FEWEST_VALUES
from bireme_bisect.search.model import Change, Hint, Mode, Observation, Settings, Verdict
from bireme_bisect.search.scatter import Commits
from bireme_bisect.search.spaces import Space
from bireme_bisect.search.spans import Spans
from bireme_bisect.search.testability import Testability

_NO_FURTHER_CHANGE = 0.7
"""The prior probability that a part holds no change."""
_LEAK = 0.1
"""A hunt is for a failure that comes or goes. Ruling out a mere drift in its rate takes long."""
_STANDS_OUT = 5
"""A step stands out from harmless shifts if it is this many times their middle size."""


@dataclass(frozen=True)
class Part:
    """Points that contain the same ones of the known changes."""

    points: Spans
    old_ends: tuple[int, ...]
    """Only the part that contains no change has them."""

    def holds(self, point: int) -> bool:
        return point in self.old_ends or spans.holds(self.points, point)

    def testable_ends(self, testability: Testability) -> tuple[int, ...]:
        return tuple(filter(testability.testable, self.old_ends))


def split(space: Space, changes: Iterable[Change]) -> list[Part]:
    """The parts, each before any that contains more changes than it does."""
    parts = [Part(((0, space.size),), tuple(range(-1, -space.old_ends - 1, -1)))]
    for change in changes:
        after = space.descendants(change.point)
        hidden = spans.of(point for point in change.candidates if point != change.point)
        parts = [
            half
            for part in parts
            for half in (
                Part(spans.without(spans.without(part.points, after), hidden), part.old_ends),
                Part(spans.both(part.points, after), ()),
            )
            if half.points or half.old_ends
        ]
    return parts


class Hunt:
    """Looks in one part for the place where one failure comes or goes, or the metric steps."""

    def __init__(
        self,
        space: Space,
        testability: Testability,
        settings: Settings,
        part: Part,
        label: str | None,
    ) -> None:
        self.part, self.label = part, label
        self.seen = 0
        """How many of the search's observations it has been shown."""
        testable = spans.without(part.points, testability.skipped)
        old = part.testable_ends(testability) or (testable[0][0],)
        subspace = Subspace(self.region(part, testability), old)
        settings = replace(settings, every_change=True, fix=False)
        whole = part.points == ((0, space.size),) and bool(part.old_ends)
        prior = None if whole and settings.mode is Mode.METRIC else _NO_FURTHER_CHANGE
        self.method = BayesianSearch(space, testability, subspace, settings, prior, _LEAK)

    @staticmethod
    def region(part: Part, testability: Testability) -> Spans:
        """The candidates of a part: those with something to run both before and from them on."""
        testable = spans.without(part.points, testability.skipped)
        if not testable:
            return ()
        first = 0 if part.testable_ends(testability) else testable[0][0] + 1
        return spans.both(part.points, ((first, testable[-1][1]),))

    def catch_up(self, observations: Sequence[Observation]) -> None:
        for observation in observations[self.seen :]:
            if self.part.holds(observation.point):
                other = observation.verdict is Verdict.FAIL and observation.label != self.label
                self.method.record(
                    Observation(observation.point, Verdict.PASS) if other else observation
                )
        self.seen = len(observations)


def labels(part: Part, settings: Settings, observations: Iterable[Observation]) -> list[str | None]:
    """What there is to look for in a part: each failure seen there, or the metric."""
    if settings.mode is Mode.METRIC:
        return [None]
    failures = (o for o in observations if o.verdict is Verdict.FAIL and part.holds(o.point))
    return list(dict.fromkeys(failure.label for failure in failures))


def least_step(space: Space, observations: Iterable[Observation]) -> float:
    """How large a metric's step must be to stand out from the shifts all over the range.

    A hunt sees only its own part, where one such shift may be all that there is.
    """
    runs = [(o.point, o.value) for o in observations if o.value is not None]
    runs = [(point, value) for point, value in runs if abs(value) < 1e150]
    if not runs:
        return 0.0
    cells = Cells(space, Subspace(((0, space.size),), ()))
    lines = np.array([cells.add(point) for point, _ in runs], np.intp)
    return _STANDS_OUT * Commits(cells, lines, np.array([v for _, v in runs])).usual_shift()


def hints(
    space: Space,
    testability: Testability,
    settings: Settings,
    observations: Sequence[Observation],
    found: Sequence[Change],
) -> tuple[Hint, ...]:
    """Where the runs made for one change point to another."""
    targets = {o.label for o in observations if o.verdict is Verdict.FAIL}
    untold = (Verdict.WASTED, Verdict.SKIP)
    strays = [o for o in observations if o.verdict in untold and o.label not in (None, *targets)]
    (whole,) = split(space, ())
    if settings.mode is Mode.DETERMINISTIC:
        # Every result is trusted, so a failure that is not everywhere has come or gone.
        return tuple(Hint(label, p) for label, p in {o.label: o.point for o in strays}.items())
    runs = [replace(o, verdict=Verdict.FAIL) if o in strays else o for o in observations]
    hunts = [
        Hunt(space, testability, settings, part, label)
        for part in (split(space, found) if found else ())
        if Hunt.region(part, testability)
        for label in labels(part, settings, observations)
    ]
    # Another failure is often why its point was skipped, which must not hide that point here.
    flat = Testability((), space.new_end)
    for label in dict.fromkeys(stray.label for stray in strays):
        hunts.append(Hunt(space, flat, replace(settings, mode=Mode.DEFAULT), whole, label))
    out, least = [], least_step(space, observations)
    for hunt in hunts:
        hunt.catch_up(runs)
        values = sum(o.value is not None and hunt.part.holds(o.point) for o in runs)
        if hunt.label is None and 0 < values < FEWEST_VALUES:
            continue
        if hunt.method.no_culprit() < 0.4 and hunt.method.step() >= least:
            out.append(Hint(hunt.label, hunt.method.suspect()))
    return tuple(out)
