"""The search that trusts every result."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import islice

import numpy as np

from bireme_bisect.search import spans
from bireme_bisect.search.model import (
    MAX_RANKED,
    Candidate,
    Change,
    Costs,
    Observation,
    Outcome,
    Reason,
    SearchState,
    Verdict,
)
from bireme_bisect.search.prior import Prior
from bireme_bisect.search.spaces import Floats, Space
from bireme_bisect.search.spans import Spans
from bireme_bisect.search.testability import Testability

_SPREAD = np.arange(1, 16) / 16


class BinarySearch:
    """Finds the first changed point of `region`, whose last point is taken to be changed."""

    def __init__(
        self,
        space: Space,
        testability: Testability,
        region: Spans,
        ends: Sequence[int],
        fix: bool,
        prior: Prior | None = None,
    ) -> None:
        self._space, self._testability, self._ends, self._fix = space, testability, ends, fix
        self._region, self._prior = region, prior
        self._tip = region[-1][1] - 1
        self._changed: set[int] = set()
        self._unchanged: set[int] = set()
        self._cleared: Spans = ()
        self._label: str | None = None

    def record(self, observation: Observation) -> None:
        if observation.verdict not in (Verdict.PASS, Verdict.FAIL):
            return
        failed = observation.verdict is Verdict.FAIL
        if failed:
            self._label = self._label or observation.label
        if failed != self._fix:
            self._changed.add(observation.point)
        else:
            self._unchanged.add(observation.point)
            ancestors = self._space.ancestors(observation.point)
            self._cleared = spans.merged([*self._cleared, *ancestors])

    def _untried(self, point: int) -> bool:
        tried = point in self._changed or point in self._unchanged
        return not tried and self._testability.testable(point)

    def _left(self) -> Spans:
        left = spans.without(self._region, self._cleared)
        for point in sorted(self._changed):
            # Two branches may each have a culprit of their own; then stay with the older.
            left = spans.both(left, self._space.ancestors(point)) or left
        return left

    def _weight(self, points: Spans) -> int:
        """In integers, since a line may be wider than a float can count."""
        if not self._prior:
            return spans.count(points)
        return sum(math.ceil(self._prior.between(*span) * 2**40) for span in points)

    def _cuts(self, piece: Spans, targets: Floats, allowed: Spans) -> list[int]:
        if not self._prior:
            size = spans.count(piece)
            mass = np.array([(high - low) / size for low, high in piece])
            return self._space.cuts(piece, mass, targets, allowed)
        chances = np.zeros(self._space.size)
        for low, high in piece:
            chances[low:high] = self._prior.weights[low:high]
        # On a graph, all points near a target may lie on one side of a heavy candidate.
        best = int(chances.argmax())
        near = [p for p in (best, *self._space.parents(best)) if spans.holds(allowed, p)]
        return [*self._space.cuts_by(chances / chances.sum(), targets, allowed), *near]

    def _split(self, piece: Spans, parts: int, busy: Sequence[int], costs: Costs) -> int | None:
        """The best point to run, if the piece is to be cut into so many equal parts."""
        size = self._weight(piece)
        target = (parts // 2) / parts
        closed = spans.merged([*self._testability.skipped, *spans.of(busy)])
        # Where skips leave nothing among the candidates, a branch off them may still part them.
        for pool in (piece, self._region):
            allowed = spans.without(pool, closed)
            points = self._cuts(piece, np.append(_SPREAD, target), allowed)
            if costs.build:
                points += [point for point in costs.built if spans.holds(allowed, point)]
            below = {p: self._weight(spans.both(piece, self._space.ancestors(p))) for p in points}
            points = [point for point in points if 0 < below[point] < size]
            if points:
                break
        else:
            return None
        lean = [
            min(below[p] / size / target, (size - below[p]) / size / (1 - target)) for p in points
        ]
        half = np.clip(np.array(lean) / 2, 1e-300, 0.5)
        bits = -half * np.log2(half) - (1 - half) * np.log2(1 - half)
        price = [costs.run + (0 if point in costs.built else costs.build) for point in points]
        worth = (
            bits * self._testability.chances(points, spans.count(piece)) / np.maximum(price, 1e-9)
        )
        # Entropy is too flat at its top for floats to pick the exact middle of a wide range.
        return max(zip(worth.round(12).tolist(), lean, points, strict=True))[2]

    def _next(self, slots: int, busy: Sequence[int], costs: Costs) -> int | None:
        left = self._left()
        pieces = [left]
        for point in busy:
            ancestors = self._space.ancestors(point)
            halves = ((spans.both(p, ancestors), spans.without(p, ancestors)) for p in pieces)
            pieces = [half for pair in halves for half in pair if half]
        sizes = {piece: self._weight(piece) for piece in pieces if spans.count(piece) > 1}
        while sizes:
            parts = dict.fromkeys(sizes, 1)
            for _ in range(slots):
                parts[max(sizes, key=lambda piece: sizes[piece] * 1024 // parts[piece])] += 1
            piece = max(parts, key=parts.__getitem__)
            found = self._split(piece, parts[piece], busy, costs)
            if found is not None:
                return found
            del sizes[piece]
        # A culprit that is only inferred, from two branches that fail, is run before it is named.
        last = left[-1][1] - 1
        return last if not busy and self._untried(last) else None

    def choose(self, slots: int, running: Sequence[int], costs: Costs) -> list[int]:
        chosen = [end for end in self._ends if self._untried(end) and end not in running][:slots]
        while len(chosen) < slots and not self._objection():
            point = self._next(slots - len(chosen), [*running, *chosen], costs)
            if point is None:
                break
            chosen.append(point)
        return chosen

    def matters(self, point: int) -> bool:
        if not self._untried(point):
            return False
        left = self._left()
        below = spans.both(left, self._space.ancestors(point))
        return point in self._ends or spans.holds(left, point) or below not in ((), left)

    def _objection(self) -> SearchState | None:
        """What the results say against there being a culprit at all."""
        twice = self._changed & self._unchanged
        if twice:
            return SearchState(Outcome.INCONCLUSIVE, Reason.CONTRADICTION, (min(twice),) * 2)
        old = tuple(end for end in self._ends if end < 0 and end in self._changed)
        if old or self._tip in self._unchanged:
            if any(map(self._untried, self._ends)):
                return SearchState(no_culprit=1.0)
            if old and self._tip in self._unchanged:
                reason = Reason.SWAPPED
            elif old and any(end < 0 for end in self._unchanged):
                reason = Reason.OLD_END_CHANGED
            else:
                reason = Reason.ALIKE if bool(old) != self._fix else Reason.NEVER_FAILED
            return SearchState(
                Outcome.NOT_REPRODUCED, reason, old or (self._tip,), 1.0, no_culprit=1
            )
        for point in sorted(self._changed):
            if spans.holds(self._cleared, point):
                later = (p for p in self._unchanged if spans.holds(self._space.ancestors(p), point))
                return SearchState(Outcome.INCONCLUSIVE, Reason.CONTRADICTION, (point, min(later)))
        return None

    def state(self) -> SearchState:
        objection = self._objection()
        if objection:
            return objection
        left = self._left()
        size = spans.count(left)
        points = tuple(islice(spans.members(left), MAX_RANKED))
        ranked = tuple(Candidate(point, 1 / size) for point in points)
        if self.choose(1, (), Costs()):
            to_go = max(math.ceil(math.log2(size)) + sum(map(self._untried, self._ends)), 1)
            if self._prior:
                members = np.fromiter(spans.members(left), np.intp)
                order = np.argsort(-self._prior.weights[members], kind="stable")
                likeliest = members[order[:MAX_RANKED]].tolist()
                ranked = tuple(map(Candidate, likeliest, self.probabilities(likeliest)))
            lead = ranked[0].probability
            return SearchState(confidence=lead, candidates=ranked, left=size, runs_to_go=to_go)
        old, new = float(self._fix), float(not self._fix)
        before, after = (self._label, None) if self._fix else (None, self._label)
        hidden = points if size > 1 else ()
        return SearchState(
            Outcome.AMBIGUOUS if hidden else Outcome.FOUND,
            Reason.SKIPS if hidden else None,
            confidence=1.0,
            candidates=ranked,
            left=size,
            changes=(Change(left[-1][1] - 1, 1.0, before, after, old, new, hidden),),
            old=old,
            new=new,
            runs_to_go=0,
        )

    def probabilities(self, points: Sequence[int]) -> list[float]:
        left = () if self._objection() else self._left()
        size = self._weight(left)
        return [
            self._weight(((point, point + 1),)) / size if spans.holds(left, point) else 0.0
            for point in points
        ]

    def passes(self, failures: int, passes: int) -> bool:
        return passes > 0

    def ends_alike(self) -> bool:
        return self.state().reason is Reason.ALIKE
