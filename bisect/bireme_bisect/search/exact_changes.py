"""Every change along a range, trusting every result."""

from __future__ import annotations

from collections.abc import Sequence

from bireme_bisect.search import spans
from bireme_bisect.search.binary import BinarySearch
from bireme_bisect.search.cells import Subspace
from bireme_bisect.search.model import (
    OLD_END,
    Change,
    Costs,
    Observation,
    Outcome,
    Reason,
    SearchState,
    Settings,
    Verdict,
)
from bireme_bisect.search.parts import Part, split
from bireme_bisect.search.spaces import Space
from bireme_bisect.search.survey import Survey, summary, unfinished
from bireme_bisect.search.testability import Testability


class ExactChanges:
    """Halves between two points whose results differ, cuts the range there, and goes on."""

    def __init__(
        self, space: Space, testability: Testability, subspace: Subspace, settings: Settings
    ) -> None:
        self._space, self._testability = space, testability
        self._survey = Survey(space, testability, subspace)
        self._whole = BinarySearch(space, testability, subspace.region, subspace.ends, settings.fix)
        self._old, self._fix = subspace.old, settings.fix
        self._results: dict[int, tuple[Verdict, str | None]] = {}
        self._twice: int | None = None
        self._cached: tuple[list[Change], BinarySearch | None, list[int]] | None = None

    def record(self, observation: Observation) -> None:
        self._whole.record(observation)
        self._cached = None
        if observation.verdict in (Verdict.PASS, Verdict.FAIL):
            failed = observation.verdict is Verdict.FAIL
            result = observation.verdict, observation.label if failed else None
            if self._results.setdefault(observation.point, result) != result:
                self._twice = observation.point

    def _known(self) -> dict[int, tuple[Verdict, str | None]]:
        """The results, with the user's word for the old ends if none of them can be tested."""
        if not self._results or any(map(self._testability.testable, self._old)):
            return self._results
        runs = (self._results[point] for point in sorted(self._results))
        label = next((label for verdict, label in runs if verdict is Verdict.FAIL), None)
        word = (Verdict.FAIL, label) if self._fix else (Verdict.PASS, None)
        return {OLD_END: word, **self._results}

    def _difference(self, parts: Sequence[Part]) -> tuple[Part, int, int] | None:
        """The first point whose result is not that of an ancestor in its part, after that one."""
        known = self._known()
        for part in parts:
            points = sorted(filter(part.holds, known))
            for i, point in enumerate(points):
                ancestors = self._space.ancestors(point)
                for earlier in points[:i] if point >= 0 else ():
                    differs = known[earlier] != known[point]
                    if differs and (earlier < 0 or spans.holds(ancestors, earlier)):
                        return part, earlier, point
        return None

    def _current(self) -> tuple[list[Change], BinarySearch | None, list[int]]:
        """The changes found, the search for the next, and the points due besides."""
        changes: list[Change] = []
        while self._cached is None:
            parts = split(self._space, changes)
            difference = None if self._objection() else self._difference(parts)
            if difference is None:
                self._cached = changes, None, self._survey.due(changes, parts)
                break
            part, earlier, later = difference
            between = spans.both(self._space.ancestors(later), self._space.descendants(earlier))
            region = spans.both(part.points, between)
            binary = BinarySearch(self._space, self._testability, region, (), fix=False)
            for point in self._results:
                if spans.holds(region, point):
                    binary.record(
                        Observation(point, Verdict.FAIL if point == later else Verdict.PASS)
                    )
            found = binary.state().changes
            if not found:
                self._cached = changes, binary, self._survey.due((), ())
                break
            (old, before), (new, after) = self._known()[earlier], self._results[later]
            rates = float(old is Verdict.FAIL), float(new is Verdict.FAIL)
            changes.append(Change(later, 1.0, before, after, *rates, found[0].candidates))
        return self._cached

    def _objection(self) -> SearchState | None:
        if self._twice is not None:
            return SearchState(Outcome.INCONCLUSIVE, Reason.CONTRADICTION, (self._twice,) * 2)
        old = {end: self._results[end] for end in sorted(self._results, reverse=True) if end < 0}
        odd = tuple(end for end, result in old.items() if result != next(iter(old.values())))
        return (
            SearchState(Outcome.NOT_REPRODUCED, Reason.OLD_END_CHANGED, odd, 1.0) if odd else None
        )

    def choose(self, slots: int, running: Sequence[int], costs: Costs) -> list[int]:
        _, binary, due = self._current()
        chosen = [point for point in due if point not in running][:slots]
        if binary:
            chosen += binary.choose(slots - len(chosen), [*running, *chosen], costs)
        return chosen

    def matters(self, point: int) -> bool:
        return point not in self._results

    def state(self) -> SearchState:
        changes, binary, due = self._current()
        objection = self._objection()
        if objection:
            return objection
        changes = self._survey.widened(changes)
        if binary or due:
            return unfinished(binary.state() if binary else SearchState(), changes, len(due))
        if changes:
            return summary(changes)
        whole = self._whole.state()
        return whole if whole.outcome else SearchState(Outcome.INCONCLUSIVE, Reason.UNTESTABLE)

    def probabilities(self, points: Sequence[int]) -> list[float]:
        changes, binary, _ = self._current()
        known = {p: 1 / len(c.candidates) for c in changes for p in c.candidates}
        known.update((change.point, 1.0) for change in changes if not change.candidates)
        chances = binary.probabilities(points) if binary else [0.0] * len(points)
        return [known.get(point, chance) for point, chance in zip(points, chances, strict=True)]
