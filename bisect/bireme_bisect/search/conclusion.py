"""What the evidence amounts to: how the search stands, and when it may stop."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from bireme_bisect.search import selection, spans
from bireme_bisect.search.evidence import STEADY, Evidence
from bireme_bisect.search.model import (
    MAX_RANKED,
    Candidate,
    Change,
    Costs,
    Mode,
    Outcome,
    Reason,
    SearchState,
    Settings,
)
from bireme_bisect.search.openings import Openings
from bireme_bisect.search.spaces import Space
from bireme_bisect.search.spans import Spans
from bireme_bisect.search.testability import Testability

_CAUTION = {Mode.DEFAULT: 1.5, Mode.TRUST_FAILURES: 2.0, Mode.METRIC: 1.5}
"""Stated odds are the posterior's divided by this, since the priors fit some cases badly."""
_CAUTION_OF_NONE = 4.0
"""Giving up is held to higher odds, as it is a risk run at every step of a long search."""
_RAREST = 0.0296
"""The failure rate to rule out before giving up: 100 passes, at 95% confidence."""
FEWEST_VALUES = 4
"""Any two values of a noisy metric look like a clean step, and three often do."""
_LISTED = 100
_ENOUGH_COMMITS, _MOST_COMMITS = 24, 100
"""How many commits show the noise between them: well enough to give up, and as well as any can."""
_BEFORE_TRUST = 30
"""Passes before a failure that has never shown is put down to the points that cannot be run."""


def _discounted(probability: float, caution: float) -> float:
    return probability / (probability + caution * max(1 - probability, 0))


class Conclusion:
    def __init__(
        self,
        space: Space,
        testability: Testability,
        settings: Settings,
        evidence: Evidence,
        openings: Openings,
    ) -> None:
        self._space, self._testability, self._settings = space, testability, settings
        self._evidence, self._openings = evidence, openings
        self._metric = settings.mode is Mode.METRIC

    def nearly_none(self) -> bool:
        """Whether the runs are enough to say that there is no culprit."""
        none = float(self._evidence.posterior()[1][-1])
        return _discounted(none, _CAUTION_OF_NONE) >= self._settings.confidence

    def lead(self, ignoring: Spans = ()) -> list[int]:
        """The likeliest piece, and those that no run has told from it."""
        return self._evidence.cells.alike(self._evidence.ranking()[0], ignoring)

    def _proof(self, rows: Sequence[int]) -> float:
        """The most confidence that hints can give these pieces."""
        if not self._evidence.subspace.prior:
            return 1.0
        return self.stated(float(self._evidence.duel(rows).take(rows).sum()))

    def unproven(self) -> bool:
        """Whether the leader would be named, but for a rival that only the hints hold down."""
        if not self._evidence.subspace.prior:
            return False
        rows = self.lead()
        hinted = self.stated(float(self._evidence.on_trust()[rows].sum()))
        return hinted >= self._settings.confidence > self._proof(rows)

    def _runs_to_go(self, lead: float) -> int:
        fit, mass = self._evidence.posterior()
        pieces = mass[: len(self._evidence.cells.pieces)]
        pieces = pieces / pieces.sum()
        doubt = -float(pieces @ (self._evidence.cells.log_leads + np.log(pieces))) / math.log(2)
        confidence = self._settings.confidence
        proof = math.log2(min(max(1 - lead, 1 - confidence), 0.5) / (1 - confidence))
        old, new = (mass[:-1] @ fit.mean(table)[:-1] for table in (fit.old, fit.new))
        sides = np.array([old, new]) / mass[:-1].sum()
        rate = selection.entropy(sides.mean(keepdims=True))[0] - selection.entropy(sides).mean()
        return max(math.ceil((doubt + proof) / max(float(rate), 0.01)), 1)

    def progress(self) -> SearchState:
        mass = self._evidence.posterior()[1]
        listed, left = self._evidence.likeliest(_LISTED)
        ranked = tuple(map(Candidate, listed, self.probabilities(listed)))
        state = SearchState(
            confidence=ranked[0].probability,
            candidates=ranked,
            left=left,
            no_culprit=float(mass[-1]),
            runs_to_go=self._runs_to_go(ranked[0].probability),
        )
        if not self._evidence.lines:
            return state
        old, new, noise = self._evidence.learned(
            int(mass.argmax()) if mass[-1] > 0.9 else self._evidence.ranking()[0]
        )
        if scatter := self._evidence.scatter():
            state, noise = (
                replace(state, scatter=scatter.between),
                scatter.within * self._evidence.varies(),
            )
        return replace(state, old=old, new=new, noise=noise)

    def _found(self, state: SearchState, ignoring: Spans = ()) -> SearchState | None:
        cells, mass = self._evidence.cells, self._evidence.posterior()[1]
        if self._metric and len(self._evidence.lines) < FEWEST_VALUES:
            return None
        rows = self.lead(ignoring)
        if rows[0] in self._evidence.unseen():
            if not (
                self._metric
                or self._evidence.failures
                or len(self._evidence.lines) >= _BEFORE_TRUST
            ):
                return None
            mass = self._evidence.on_trust()
        confidence = min(self.stated(float(mass[rows].sum())), self._proof(rows))
        if confidence < self._settings.confidence:
            return None
        cell = spans.merged(cells.pieces[row] for row in rows)
        size = spans.count(cell)
        if size > 1 and self._openings.dividing(cell, self._openings.middles(cell)):
            return None
        old, new, _ = self._evidence.learned(rows[0])
        before, after = (self._evidence.label, None) if old > new else (None, self._evidence.label)
        hidden = tuple(islice(spans.members(cell), MAX_RANKED)) if size > 1 else ()
        change = Change(cell[-1][1] - 1, confidence, before, after, old, new, hidden)
        state = replace(state, confidence=confidence, changes=(change,), left=size)
        if not hidden:
            return replace(state, outcome=Outcome.FOUND)
        ranked = tuple(Candidate(point, confidence * (1 / size)) for point in hidden)
        return replace(state, outcome=Outcome.AMBIGUOUS, reason=Reason.SKIPS, candidates=ranked)

    def _not_reproduced(self, state: SearchState) -> SearchState | None:
        wanted, mass = self._settings.confidence, self._evidence.posterior()[1]
        ended = replace(state, outcome=Outcome.NOT_REPRODUCED, candidates=(), left=0)
        silent = self._openings.silent_ends()
        if self._evidence.unseen() and not silent:
            return None
        if not self._metric and not self._evidence.failures:
            passes = (
                sum(self._evidence.runs[end] for end in silent)
                if silent
                else len(self._evidence.lines)
            )
            if (1 - _RAREST) ** passes > 1 - wanted:
                return None
            return replace(
                ended,
                reason=Reason.NEVER_FAILED,
                points=tuple(silent),
                confidence=wanted,
                ruled_out=1 - (1 - wanted) ** (1 / passes) if silent else None,
            )
        ends = mass[len(self._evidence.cells.pieces) : -1]
        if self.stated(float(ends.sum())) >= wanted:
            suspects = zip(self._evidence.cells.suspect_ends, ends / ends.max(), strict=True)
            points = tuple(end for end, share in suspects if share > 0.1)
            confidence = self.stated(float(ends.sum()))
            return replace(
                ended, reason=Reason.OLD_END_CHANGED, points=points, confidence=confidence
            )
        confidence = _discounted(float(mass[-1]), _CAUTION_OF_NONE)
        if confidence < wanted:
            return None
        failed = tuple(end for end in self._openings.passing if self._evidence.failures[end])
        if failed and silent:
            # Before saying that the ends are swapped, see that the silence is more than luck.
            rate = sum(self._evidence.failures[e] for e in failed) / (
                sum(self._evidence.runs[e] for e in failed) + 1
            )
            if (1 - max(rate, _RAREST)) ** sum(
                self._evidence.runs[end] for end in silent
            ) > 1 - wanted:
                return None
        reason = Reason.SWAPPED if failed and silent else Reason.ALIKE
        return replace(ended, reason=reason, points=failed, confidence=confidence)

    def against_one_step(self) -> tuple[int, ...]:
        """A point that has the change and a later one that lacks it, if no point ever varied.

        Chance would explain them, but so would a seed, which makes every repeat an echo.
        """
        states, settings = self._evidence.states, self._settings
        if settings.every_change or any(len(seen) > 1 for seen in states.values()):
            return ()
        before = states.get(self._evidence.subspace.old[0]) if self._metric else {settings.fix}
        changed = [p for p, seen in states.items() if p >= 0 and seen != before]
        pairs = [
            (point, later)
            for later, seen in states.items()
            if seen == before
            for point in changed
            if spans.holds(self._space.ancestors(later), point)
            and all(map(self._testability.testable, (point, later)))
        ]
        return max(pairs, key=lambda pair: min(self._evidence.runs[p] for p in pair), default=())

    def _exhausted(self) -> bool:
        """Whether commits differ so that no further run would single one out."""
        if not self._evidence.spent() or self._evidence.to_repeat():
            return False
        cells, closed = self._evidence.cells, self._openings.closed()
        open_ = spans.without(self._evidence.subspace.region, closed)
        if len(
            self._evidence.runs
        ) >= _MOST_COMMITS + 2 * cells.log_size or not self._openings.shortlist(Costs()):
            return True
        suspects = [cells.pieces[row] for row in self._evidence.plausible()]
        parents = spans.of(p for low, _ in suspects for p in self._space.parents(low))
        deciding = spans.both(spans.merged([*suspects, *parents]), open_)
        # Commits further off only sharpen the levels and the noise, which may yet tip a near thing.
        mass = self._evidence.posterior()[1][:-1]
        near = mass.max() / mass.sum() > self._settings.confidence - 0.15
        return len(self._evidence.runs) >= _ENOUGH_COMMITS * (1 + near) and not deciding

    def given_up(self, reason: Reason, points: tuple[int, ...] = ()) -> SearchState:
        """No answer, and every candidate that the runs leave room for."""
        rows = (
            self._evidence.plausible(0.9995)
            if reason is Reason.SCATTER
            else self._evidence.ranking()
        )
        pieces = [self._evidence.cells.pieces[row] for row in rows]
        listed = list(islice(chain.from_iterable(range(*piece) for piece in pieces), MAX_RANKED))
        left = sum(high - low for low, high in pieces)
        chances = (
            self.probabilities(listed) if reason is Reason.SCATTER else [1 / left] * len(listed)
        )
        return replace(
            self.progress(),
            outcome=Outcome.INCONCLUSIVE,
            reason=reason,
            points=points,
            confidence=chances[0],
            candidates=tuple(map(Candidate, listed, chances)),
            left=left,
            runs_to_go=0,
        )

    def stated(self, probability: float) -> float:
        return _discounted(probability, _CAUTION[self._settings.mode])

    def ended(self, state: SearchState) -> SearchState | None:
        ended = self._found(state) or self._not_reproduced(state)
        if not ended and self._testability.skipped:
            # A point that was run and then broke for good can never finish what it began to tell.
            ended = self._found(state, ignoring=self._testability.skipped)
        return ended

    def judge(self) -> SearchState:
        state = self.progress()
        if self._openings.unchecked():
            return state
        ended = self.ended(state)
        against = self.against_one_step()
        if against and not (ended and ended.outcome is Outcome.NOT_REPRODUCED):
            steady = min(self._evidence.runs[point] for point in against) >= STEADY
            return self.given_up(Reason.CONTRADICTION, against) if steady else state
        # With noise between commits the ends do differ, so "alike" would be untrue.
        alike = ended and ended.reason is Reason.ALIKE
        if (alike and self._evidence.scatter()) or (not ended and self._exhausted()):
            return self.given_up(Reason.SCATTER)
        if ended:
            return replace(ended, runs_to_go=0)
        if self._testability.skipped and not self._openings.shortlist(Costs()):
            return replace(state, outcome=Outcome.INCONCLUSIVE, reason=Reason.UNTESTABLE)
        return state

    def probabilities(self, points: Sequence[int]) -> list[float]:
        # Short of a half, a hint is as good a guess as any.
        most = max(self._proof(self.lead()), 0.5) if self._evidence.subspace.prior else 1.0
        return [min(self.stated(chance), most) for chance in self._evidence.chances(points)]
