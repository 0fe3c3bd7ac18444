"""The search that weighs results: a posterior over the culprit, the rates or levels, and "none"."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, compress, islice

import numpy as np

from bireme_bisect.search import selection, spans
from bireme_bisect.search.cells import Cells, Subspace
from bireme_bisect.search.levels import fit_values
from bireme_bisect.search.model import (
    MAX_RANKED,
    Candidate,
    Change,
    Costs,
    Mode,
    Observation,
    Outcome,
    Reason,
    SearchState,
    Settings,
    Verdict,
)
from bireme_bisect.search.rates import Fit, Scatter, rates
from bireme_bisect.search.spaces import Floats, Space
from bireme_bisect.search.spans import Spans
from bireme_bisect.search.testability import Testability

_NO_CULPRIT = {Mode.DEFAULT: 0.4, Mode.TRUST_FAILURES: 0.1, Mode.METRIC: 0.4}
"""The prior probability that the range holds no change."""
_CAUTION = {Mode.DEFAULT: 1.5, Mode.TRUST_FAILURES: 2.0, Mode.METRIC: 1.5}
"""Stated odds are the posterior's divided by this, since the priors fit some cases badly."""
_CAUTION_OF_NONE = 4.0
"""Giving up is held to higher odds, as it is a risk run at every step of a long search."""
_RAREST = 0.0296
"""The failure rate to rule out before giving up: 100 passes, at 95% confidence."""
_LISTED = 100
_SHOWN, _REPEATED = 0.9, 3
"""Noise between commits is acted on at this probability, with so many commits run twice."""
_SPENT = 0.02
"""A commit is not run again once that would tell less than this share of what its first run did."""
_ENOUGH_COMMITS, _MOST_COMMITS = 24, 100
"""How many commits show the noise between them: well enough to give up, and as well as any can."""
_BEFORE_TRUST = 30
"""Passes before a failure that has never shown is put down to the points that cannot be run."""
_STEADY = 6
"""So many like results at a commit, where none has ever varied, show that it never does."""
_QUANTILES = (np.arange(24) + 0.5) / 24


def _discounted(probability: float, caution: float) -> float:
    return probability / (probability + caution * max(1 - probability, 0))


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
        self._space, self._testability, self._subspace, self._settings = (
            space,
            testability,
            subspace,
            settings,
        )
        self._metric = settings.mode is Mode.METRIC
        self._no_culprit = no_culprit or _NO_CULPRIT[settings.mode]
        self._leak = leak
        self._cells = Cells(space, subspace)
        self._lines: list[int] = []
        self._values: list[float] = []
        self._runs: Counter[int] = Counter()
        self._failures: Counter[int] = Counter()
        self._label: str | None = None
        self._states: dict[int, set[bool]] = {}
        """For each point, whether its runs failed, or gave no finite value."""
        self._cached: tuple[Fit, Floats] | None = None
        self._state: tuple[tuple[int, Spans], SearchState] | None = None
        tips = tuple(end for end in subspace.ends if end not in subspace.old)
        self._failing, self._passing = (
            (subspace.old, tips) if settings.fix else (tips, subspace.old)
        )

    def record(self, observation: Observation) -> None:
        if self._metric and observation.value is not None:
            self._values.append(observation.value)
        elif self._metric or observation.verdict not in (Verdict.PASS, Verdict.FAIL):
            return
        elif observation.verdict is Verdict.FAIL:
            self._failures[observation.point] += 1
            self._label = self._label or observation.label
        odd = observation.verdict is Verdict.FAIL or not math.isfinite(observation.value or 0)
        self._states.setdefault(observation.point, set()).add(odd)
        self._runs[observation.point] += 1
        self._lines.append(self._cells.add(observation.point))
        self._cached = None

    def _posterior(self) -> tuple[Fit, Floats]:
        """The fit, and each row's probability with that of no culprit last."""
        if self._cached is None:
            cells, settings = self._cells, self._settings
            none = math.log(self._no_culprit / (1 - self._no_culprit))
            if self._metric:
                lines, values = np.array(self._lines, np.intp), np.array(self._values)
                fit = fit_values(cells, lines, values, none, settings.every_change)
            else:
                failures = np.array([self._failures[point] for point in cells.columns], float)
                runs = np.array([self._runs[point] for point in cells.columns], float)
                either = settings.every_change and bool(self._failures)
                prior = rates(
                    onset=either or not settings.fix,
                    fix=either or settings.fix,
                    leak=0.0 if settings.mode is Mode.TRUST_FAILURES else self._leak,
                )
                fit = prior.fit(cells.inside, failures, runs - failures)
            logs = np.append(fit.evidence + cells.log_prior, none)
            mass = np.exp(np.maximum(logs - logs.max(), -200))
            self._cached = fit, mass / mass.sum()
        return self._cached

    def _unchecked(self) -> list[int]:
        ends = self._subspace.ends
        return [end for end in ends if not self._runs[end] and self._testability.testable(end)]

    def _ranking(self) -> list[int]:
        """The pieces, that with the likeliest candidates first."""
        evidence = self._posterior()[0].evidence[: len(self._cells.pieces)]
        return [int(row) for row in np.argsort(-evidence, kind="stable")]

    def _plausible(self, share: float = 0.99) -> list[int]:
        """The leading pieces that hold this share of the probability that any does."""
        ranking = self._ranking()
        total = np.cumsum(self._posterior()[1][ranking])
        return ranking[: int(np.searchsorted(total, share * total[-1])) + 1]

    def _unseen(self) -> list[int]:
        """The pieces where a change may hide, as no point on one side of them could be run."""
        inside = self._cells.inside[:, : len(self._cells.pieces)]
        hides = np.zeros(inside.shape[1], bool)
        if not any(map(self._testability.testable, self._subspace.old)):
            hides |= inside.all(axis=0)
        if not self._testability.testable(self._subspace.region[-1][1] - 1):
            hides |= ~inside.any(axis=0)
        fits = self._posterior()[0].evidence[: len(hides)] > -3
        return [int(row) for row in np.flatnonzero(hides & fits)]

    def _on_trust(self) -> Floats:
        """The rows' probabilities. No run tells a change that hides from none, so those are one."""
        mass = self._posterior()[1]
        if not self._unseen():
            return mass
        return np.append(mass[:-1] / mass[:-1].sum(), 0.0)

    def _to_repeat(self) -> list[int]:
        """Points to run again before believing in noise between commits.

        A repeat or two may agree by luck, and one side of the change may be quieter than the other.
        """
        scatter, runs = self._posterior()[0].scatter, self._runs
        if not scatter or scatter.chance <= _SHOWN:
            return []
        once = [p for p in runs if runs[p] == 1 and self._testability.testable(p)]
        lacking = _REPEATED - sum(count > 1 for count in runs.values())
        return once[: max(lacking, 0)]

    def _scatter(self) -> Scatter | None:
        """The noise between commits, if the runs show that there is some."""
        scatter = self._posterior()[0].scatter
        return scatter if scatter and scatter.chance > _SHOWN and not self._to_repeat() else None

    def _fresh(self, points: Sequence[int], busy: Sequence[int] = ()) -> Floats:
        """What one more run would tell at each point, as a share of what the first does."""
        scatter = self._posterior()[0].scatter
        many = len(self._lines) - len(self._runs) >= _STEADY
        if not scatter or not (many or self._scatter()):
            return np.ones(len(points))
        runs = [self._runs[point] + busy.count(point) for point in points]
        if many and self._scatter() and not self._varies():
            # The fit takes rounding for noise, but no repeat removes it.
            return np.equal(runs, 0) * 1.0
        worth = scatter.worth(runs)
        return np.asarray(worth * (worth >= _SPENT))

    def _varies(self) -> bool:
        """Whether any point has given two different values."""
        return len(set(zip(self._lines, map(str, self._values), strict=True))) > len(self._runs)

    def _spent(self) -> Spans:
        """The points that have told all that they can."""
        return spans.of(compress(self._runs, self._fresh(list(self._runs)) == 0))

    def _closed(self) -> Spans:
        return spans.merged([*self._testability.skipped, *self._spent()])

    def _shortlist(self, costs: Costs) -> list[int]:
        cells, subspace = self._cells, self._subspace
        mass = self._posterior()[1][: len(cells.pieces)]
        closed = self._closed()
        allowed = spans.without(subspace.region, closed)
        near = [*costs.built, subspace.region[-1][1] - 1]
        if self._posterior()[0].scatter:
            # An end may be odd by itself; its neighbours show whether the level is.
            unrun = spans.without(allowed, spans.of(self._runs))
            near += [unrun[0][0], unrun[-1][1] - 1] if unrun else []
        for row in self._ranking()[:2]:
            low, high = cells.pieces[row]
            near += [high - 1, *self._space.parents(low)]
        points = {*self._space.cuts(cells.pieces, mass / mass.sum(), _QUANTILES, allowed)}
        points.update(point for point in near if spans.holds(allowed, point))
        points.update(p for p in (*subspace.old, *cells.columns) if not spans.holds(closed, p))
        # Of equal points the first is taken, so put the least run first.
        return sorted(points, key=lambda point: (self._runs[point], point))

    def _silent_ends(self) -> list[int]:
        """The ends that should fail, if none of them has yet."""
        if self._metric or any(self._failures[end] for end in self._failing):
            return []
        return list(filter(self._testability.testable, self._failing))

    def choose(self, slots: int, running: Sequence[int], costs: Costs) -> list[int]:
        chosen = [end for end in self._unchecked() if end not in running]
        chosen = [*chosen, *(point for point in self._to_repeat() if point not in running)][:slots]
        # When giving up is near, the runs go where the user said that the failure is.
        none = _discounted(self.no_culprit(), _CAUTION_OF_NONE) >= self._settings.confidence
        doubtful = none if self._failures else len(self._lines) >= 16
        silent = self._silent_ends() if doubtful else []
        # An answer that two points speak against waits for repeats of them.
        against = self._against_one_step()
        if against and (self._metric or self._ended(self._progress())):
            silent = list(against)
        while silent and len(chosen) < slots:
            busy = [*running, *chosen]
            chosen.append(min(silent, key=lambda end: self._runs[end] + busy.count(end)))
        points = self._shortlist(costs) if len(chosen) < slots else []
        if not points:
            return chosen
        fit, mass = self._posterior()[0], self._on_trust()
        pieces = self._cells.pieces
        left = sum(pieces[row][1] - pieces[row][0] for row in self._plausible())
        chances = self._testability.chances(points, left)
        if chances.min() < 1 and (dividing := self._all_that_is_left(points)):
            # However slim their chances: any other run would only repeat what is known.
            points, chances = dividing, self._testability.chances(dividing, left)
        free, busy = slots - len(chosen), [*running, *chosen]
        return chosen + selection.pick(
            self._cells, fit, mass, points, chances, free, busy, costs, self._fresh
        )

    def matters(self, point: int) -> bool:
        due = (*self._unchecked(), *self._silent_ends(), *self._to_repeat())
        if point in (*due, *self._against_one_step()):
            return True
        if self._scatter():
            # Any commit that has more to tell shows how far they differ.
            return bool(self._fresh([point])[0])
        bits = selection.information(
            self._cells, self._posterior()[0], self._on_trust(), [point, *self._shortlist(Costs())]
        )
        return bool(bits[0] >= 0.02 * bits.max())

    def _all_that_is_left(self, points: Sequence[int]) -> list[int]:
        """If the change is surely in one cell, the points that would divide it."""
        rows = self._cells.alike(self._ranking()[0], self._testability.skipped)
        if self._stated(float(self._on_trust()[rows].sum())) < self._settings.confidence:
            return []
        cell = spans.merged(self._cells.pieces[row] for row in rows)
        return self._dividing(cell, [*points, *self._middles(cell)])

    def _dividing(self, cell: Spans, points: Sequence[int]) -> list[int]:
        ancestors = self._space.ancestors
        return [
            p for p in dict.fromkeys(points) if spans.both(cell, ancestors(p)) not in ((), cell)
        ]

    def _middles(self, cell: Spans) -> list[int]:
        size = spans.count(cell)
        allowed = spans.without(self._subspace.region, self._testability.skipped)
        mass = np.array([(high - low) / size for low, high in cell])
        return self._space.cuts(cell, mass, np.array([0.5]), allowed)

    def _learned(self, row: int) -> tuple[float, float, float | None]:
        fit = self._posterior()[0]
        if fit.levels:
            old, new, noise = fit.levels
            return float(old[row]), float(new[row]), float(noise[row])
        return float(fit.weights[row] @ fit.old), float(fit.weights[row] @ fit.new), None

    def _runs_to_go(self, lead: float) -> int:
        fit, mass = self._posterior()
        pieces = mass[: len(self._cells.pieces)]
        pieces = pieces / pieces.sum()
        doubt = float(pieces @ (self._cells.log_widths - np.log(pieces))) / math.log(2)
        confidence = self._settings.confidence
        proof = math.log2(min(max(1 - lead, 1 - confidence), 0.5) / (1 - confidence))
        old, new = (mass[:-1] @ fit.mean(table)[:-1] for table in (fit.old, fit.new))
        sides = np.array([old, new]) / mass[:-1].sum()
        rate = selection.entropy(sides.mean(keepdims=True))[0] - selection.entropy(sides).mean()
        return max(math.ceil((doubt + proof) / max(float(rate), 0.01)), 1)

    def _progress(self) -> SearchState:
        pieces, mass = self._cells.pieces, self._posterior()[1]
        plausible = self._plausible()
        points = (point for row in plausible for point in range(*pieces[row]))
        listed = list(islice(points, _LISTED))
        ranked = tuple(map(Candidate, listed, self.probabilities(listed)))
        state = SearchState(
            confidence=ranked[0].probability,
            candidates=ranked,
            left=sum(pieces[row][1] - pieces[row][0] for row in plausible),
            no_culprit=float(mass[-1]),
            runs_to_go=self._runs_to_go(ranked[0].probability),
        )
        if not self._lines:
            return state
        old, new, noise = self._learned(int(mass.argmax()) if mass[-1] > 0.9 else plausible[0])
        if scatter := self._scatter():
            state, noise = replace(state, scatter=scatter.between), scatter.within * self._varies()
        return replace(state, old=old, new=new, noise=noise)

    def _found(self, state: SearchState, ignoring: Spans = ()) -> SearchState | None:
        cells, mass = self._cells, self._posterior()[1]
        rows = cells.alike(self._ranking()[0], ignoring)
        if rows[0] in self._unseen():
            if not (self._metric or self._failures or len(self._lines) >= _BEFORE_TRUST):
                return None
            mass = self._on_trust()
        confidence = self._stated(float(mass[rows].sum()))
        if confidence < self._settings.confidence:
            return None
        cell = spans.merged(cells.pieces[row] for row in rows)
        size = spans.count(cell)
        if size > 1 and self._dividing(cell, self._middles(cell)):
            return None
        old, new, _ = self._learned(rows[0])
        before, after = (self._label, None) if old > new else (None, self._label)
        hidden = tuple(islice(spans.members(cell), MAX_RANKED)) if size > 1 else ()
        change = Change(cell[-1][1] - 1, confidence, before, after, old, new, hidden)
        state = replace(state, confidence=confidence, changes=(change,), left=size)
        if not hidden:
            return replace(state, outcome=Outcome.FOUND)
        ranked = tuple(Candidate(point, confidence * (1 / size)) for point in hidden)
        return replace(state, outcome=Outcome.AMBIGUOUS, reason=Reason.SKIPS, candidates=ranked)

    def _not_reproduced(self, state: SearchState) -> SearchState | None:
        wanted, mass = self._settings.confidence, self._posterior()[1]
        ended = replace(state, outcome=Outcome.NOT_REPRODUCED, candidates=(), left=0)
        silent = self._silent_ends()
        if self._unseen() and not silent:
            return None
        if not self._metric and not self._failures:
            passes = sum(self._runs[end] for end in silent) if silent else len(self._lines)
            if (1 - _RAREST) ** passes > 1 - wanted:
                return None
            return replace(
                ended,
                reason=Reason.NEVER_FAILED,
                points=tuple(silent),
                confidence=wanted,
                ruled_out=1 - (1 - wanted) ** (1 / passes) if silent else None,
            )
        ends = mass[len(self._cells.pieces) : -1]
        if self._stated(float(ends.sum())) >= wanted:
            suspects = zip(self._cells.suspect_ends, ends / ends.max(), strict=True)
            points = tuple(end for end, share in suspects if share > 0.1)
            confidence = self._stated(float(ends.sum()))
            return replace(
                ended, reason=Reason.OLD_END_CHANGED, points=points, confidence=confidence
            )
        confidence = _discounted(float(mass[-1]), _CAUTION_OF_NONE)
        if confidence < wanted:
            return None
        failed = tuple(end for end in self._passing if self._failures[end])
        if failed and silent:
            # Before saying that the ends are swapped, see that the silence is more than luck.
            rate = sum(self._failures[e] for e in failed) / (sum(self._runs[e] for e in failed) + 1)
            if (1 - max(rate, _RAREST)) ** sum(self._runs[end] for end in silent) > 1 - wanted:
                return None
        reason = Reason.SWAPPED if failed and silent else Reason.ALIKE
        return replace(ended, reason=reason, points=failed, confidence=confidence)

    def _against_one_step(self) -> tuple[int, ...]:
        """A point that has the change and a later one that lacks it, if no point ever varied.

        Chance would explain them, but so would a seed, which makes every repeat an echo.
        """
        states, settings = self._states, self._settings
        if settings.every_change or any(len(seen) > 1 for seen in states.values()):
            return ()
        before = states.get(self._subspace.old[0]) if self._metric else {settings.fix}
        changed = [p for p, seen in states.items() if p >= 0 and seen != before]
        pairs = [
            (point, later)
            for later, seen in states.items()
            if seen == before
            for point in changed
            if spans.holds(self._space.ancestors(later), point)
            and all(map(self._testability.testable, (point, later)))
        ]
        return max(pairs, key=lambda pair: min(self._runs[p] for p in pair), default=())

    def _exhausted(self) -> bool:
        """Whether commits differ so that no further run would single one out."""
        if not self._spent() or self._to_repeat():
            return False
        cells, closed = self._cells, self._closed()
        open_ = spans.without(self._subspace.region, closed)
        if len(self._runs) >= _MOST_COMMITS + 2 * cells.log_size or not self._shortlist(Costs()):
            return True
        suspects = [cells.pieces[row] for row in self._plausible()]
        parents = spans.of(p for low, _ in suspects for p in self._space.parents(low))
        deciding = spans.both(spans.merged([*suspects, *parents]), open_)
        # Commits further off only sharpen the levels and the noise, which may yet tip a near thing.
        mass = self._posterior()[1][:-1]
        near = mass.max() / mass.sum() > self._settings.confidence - 0.15
        return len(self._runs) >= _ENOUGH_COMMITS * (1 + near) and not deciding

    def given_up(self, reason: Reason, points: tuple[int, ...] = ()) -> SearchState:
        """No answer, and every candidate that the runs leave room for."""
        rows = self._plausible(0.9995) if reason is Reason.SCATTER else self._ranking()
        pieces = [self._cells.pieces[row] for row in rows]
        listed = list(islice(chain.from_iterable(range(*piece) for piece in pieces), MAX_RANKED))
        left = sum(high - low for low, high in pieces)
        chances = (
            self.probabilities(listed) if reason is Reason.SCATTER else [1 / left] * len(listed)
        )
        return replace(
            self._progress(),
            outcome=Outcome.INCONCLUSIVE,
            reason=reason,
            points=points,
            confidence=chances[0],
            candidates=tuple(map(Candidate, listed, chances)),
            left=left,
            runs_to_go=0,
        )

    def _stated(self, probability: float) -> float:
        return _discounted(probability, _CAUTION[self._settings.mode])

    def no_culprit(self) -> float:
        return float(self._posterior()[1][-1])

    def step(self) -> float:
        """How far a metric moves, if the change is in the likeliest piece."""
        old, new, _ = self._learned(self._ranking()[0])
        return abs(new - old) if math.isfinite(new - old) else math.inf

    def suspect(self) -> int:
        """The middle of the likeliest piece."""
        mass = self._posterior()[1][: len(self._cells.pieces)]
        return sum(self._cells.pieces[int(mass.argmax())]) // 2

    def state(self) -> SearchState:
        # Skips recorded elsewhere may end the search, so they are part of the key.
        key = len(self._lines), self._testability.skipped
        if self._state is None or self._state[0] != key:
            self._state = key, self._judge()
        return self._state[1]

    def _ended(self, state: SearchState) -> SearchState | None:
        ended = self._found(state) or self._not_reproduced(state)
        if not ended and self._testability.skipped:
            # A point that was run and then broke for good can never finish what it began to tell.
            ended = self._found(state, ignoring=self._testability.skipped)
        return ended

    def _judge(self) -> SearchState:
        state = self._progress()
        if self._unchecked():
            return state
        ended = self._ended(state)
        against = self._against_one_step()
        if against and not (ended and ended.outcome is Outcome.NOT_REPRODUCED):
            steady = min(self._runs[point] for point in against) >= _STEADY
            return self.given_up(Reason.CONTRADICTION, against) if steady else state
        # With noise between commits the ends do differ, so "alike" would be untrue.
        alike = ended and ended.reason is Reason.ALIKE
        if (alike and self._scatter()) or (not ended and self._exhausted()):
            return self.given_up(Reason.SCATTER)
        if ended:
            return replace(ended, runs_to_go=0)
        if self._testability.skipped and not self._shortlist(Costs()):
            return replace(state, outcome=Outcome.INCONCLUSIVE, reason=Reason.UNTESTABLE)
        return state

    def probabilities(self, points: Sequence[int]) -> list[float]:
        mass = self._posterior()[1][: len(self._cells.pieces)]
        each = [self._stated(p) for p in (mass * np.exp(-self._cells.log_widths)).tolist()]
        return [0.0 if row is None else each[row] for row in map(self._cells.row, points)]
