"""What both searches for every change share: the points run unprompted, and the answer."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from bireme_bisect.search import spans
from bireme_bisect.search.cells import Subspace
from bireme_bisect.search.model import (
    MAX_RANKED,
    Candidate,
    Change,
    Outcome,
    Reason,
    SearchState,
)
from bireme_bisect.search.parts import Part
from bireme_bisect.search.spaces import Space
from bireme_bisect.search.spans import Spans
from bireme_bisect.search.testability import Testability

_SURVEY = np.arange(1, 8) / 8
"""Where to look unprompted, since a failure that comes and goes shows at neither end."""


class Survey:
    """The points that are run once whatever the results: the ends, a survey, parts' corners."""

    def __init__(self, space: Space, testability: Testability, subspace: Subspace) -> None:
        self._space, self._testability, self._subspace = space, testability, subspace
        self._surveys: dict[Spans, list[int]] = {}

    def landmarks(self) -> list[int]:
        region, testability = self._subspace.region, self._testability
        if testability.skipped not in self._surveys:
            allowed = spans.without(region, testability.skipped)
            cuts = (self._space.cuts(region, np.ones(1), at[None], allowed) for at in _SURVEY)
            self._surveys = {testability.skipped: [point for cut in cuts for point in cut[-1:]]}
        return self._surveys[testability.skipped]

    def _suspects(self, change: Change, changes: Sequence[Change]) -> Spans:
        """Its point's ancestors that no run clears.

        A search sees one part, or one path, and an untestable branch may join from outside that.
        """
        ancestors, own = self._space.ancestors, change.candidates or (change.point,)
        before, changed = ancestors(change.point), spans.of(each.point for each in changes)
        lacking = (
            ancestors(point)
            for point in self._testability.told
            if point not in own
            and (spans.holds(before, point) or not spans.both(ancestors(point), changed))
        )
        cleared = spans.merged(span for each in lacking for span in each)
        return spans.merged([*spans.without(before, cleared), *spans.of(own)])

    def widened(self, changes: Sequence[Change]) -> list[Change]:
        """The changes, each with every point that it could be as well."""
        out = []
        for change in changes:
            suspects = self._suspects(change, changes)
            newest = (point for span in reversed(suspects) for point in reversed(range(*span)))
            hidden = tuple(sorted(islice(newest, MAX_RANKED)))
            out.append(replace(change, candidates=hidden) if len(hidden) > 1 else change)
        return out

    def due(self, changes: Sequence[Change], parts: Sequence[Part]) -> list[int]:
        testability = self._testability
        points = [*self._subspace.ends, *self.landmarks()]
        points += [parent for change in changes for parent in self._space.parents(change.point)]
        for change in changes:
            others = spans.without(self._suspects(change, changes), spans.of([change.point]))
            points += [high - 1 for _, high in spans.without(others, testability.skipped)[-1:]]
        for part in parts:
            testable = spans.without(part.points, testability.skipped)
            if testable:
                points.append(testable[-1][1] - 1)
                points += [] if part.testable_ends(testability) else [testable[0][0]]
            if not testability.testable(self._space.new_end):
                # The end would have shown what any branch brings; now each has to show it itself.
                told = filter(part.holds, testability.told)
                behind = spans.merged(span for p in told for span in self._space.ancestors(p))
                points += [high - 1 for _, high in spans.without(testable, behind)[-1:]]
        return [
            p for p in dict.fromkeys(points) if testability.testable(p) and not testability.told[p]
        ]


def summary(changes: Iterable[Change]) -> SearchState:
    ordered = tuple(sorted(changes, key=lambda change: change.point))
    hidden = tuple(
        Candidate(point, change.confidence / len(change.candidates))
        for change in ordered
        for point in change.candidates
    )
    ranked = hidden or tuple(Candidate(change.point, change.confidence) for change in ordered)
    return SearchState(
        Outcome.AMBIGUOUS if hidden else Outcome.FOUND,
        Reason.SKIPS if hidden else None,
        confidence=min(change.confidence for change in ordered),
        candidates=tuple(sorted(ranked, key=lambda candidate: -candidate.probability)),
        left=len(ranked),
        changes=ordered,
        runs_to_go=0,
    )


def unfinished(state: SearchState, changes: Iterable[Change], due: int) -> SearchState:
    return replace(
        state,
        outcome=None,
        reason=None,
        changes=tuple(sorted(changes, key=lambda change: change.point)),
        runs_to_go=max((state.runs_to_go or 0) + due, 1),
    )
