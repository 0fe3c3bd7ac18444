"""What runs have shown: a posterior over the culprit, the rates or levels, and "none"."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from itertools import compress, islice

import numpy as np

from bireme_bisect.search import spans
from bireme_bisect.search.cells import Cells, Subspace
from bireme_bisect.search.cutting import SHOWN
from bireme_bisect.search.levels import fit_values
from bireme_bisect.search.model import (
    Mode,
    Observation,
    Settings,
    Verdict,
)
from bireme_bisect.search.rates import Fit, Scatter, rates
from bireme_bisect.search.spaces import Floats, Space
from bireme_bisect.search.spans import Spans
from bireme_bisect.search.steps import log_sum
from bireme_bisect.search.testability import Testability

_NO_CULPRIT = {Mode.DEFAULT: 0.4, Mode.TRUST_FAILURES: 0.1, Mode.METRIC: 0.4}
"""The prior probability that the range holds no change."""
_NO_CULPRIT_IF_GUESSED = 0.8
"""Most guesses at an old end are too recent, and each is a chance to blame a commit falsely."""
_PLAUSIBLE = 0.99
_SHOWN, _REPEATED = 0.9, 3
"""Noise between commits is acted on at this probability, with so many commits run twice."""
_SPENT = 0.02
"""A commit is not run again once that would tell less than this share of what its first run did."""
STEADY = 6
"""So many like results at a commit, where none has ever varied, show that it never does."""


class Evidence:
    def __init__(
        self,
        space: Space,
        testability: Testability,
        subspace: Subspace,
        settings: Settings,
        no_culprit: float | None,
        leak: float,
    ) -> None:
        self._testability, self.subspace, self._settings = testability, subspace, settings
        self._metric = settings.mode is Mode.METRIC
        usual = _NO_CULPRIT_IF_GUESSED if settings.guessed_end else _NO_CULPRIT[settings.mode]
        self._no_culprit = no_culprit or usual
        self._leak = 0.0 if settings.mode is Mode.TRUST_FAILURES else leak
        self._one_way = rates(onset=not settings.fix, fix=settings.fix, leak=self._leak)
        if subspace.prior and subspace.prior.rates:
            self._one_way = self._one_way.leaning(subspace.prior.rates)
        self.cells = Cells(space, subspace)
        self.lines: list[int] = []
        self._values: list[float] = []
        self.runs: Counter[int] = Counter()
        self.failures: Counter[int] = Counter()
        self._cut: Counter[int] = Counter()
        self.label: str | None = None
        self.states: dict[int, set[bool]] = {}
        """For each point, whether its runs failed, or gave no finite value."""
        self._cached: tuple[Fit, Floats] | None = None

    def record(self, observation: Observation) -> None:
        if self._metric and observation.value is not None:
            self._values.append(observation.value)
        elif self._metric or observation.verdict not in (Verdict.PASS, Verdict.FAIL):
            return
        elif observation.verdict is Verdict.FAIL:
            self.failures[observation.point] += 1
            self.label = self.label or observation.label
        odd = observation.verdict is Verdict.FAIL or not math.isfinite(observation.value or 0)
        self.states.setdefault(observation.point, set()).add(odd)
        self.runs[observation.point] += 1
        self._cut[observation.point] += observation.cut
        self.lines.append(self.cells.add(observation.point))
        self._cached = None

    def posterior(self) -> tuple[Fit, Floats]:
        """The fit, and each row's probability with that of no culprit last."""
        if self._cached is None:
            cells, settings = self.cells, self._settings
            none = math.log(self._no_culprit / (1 - self._no_culprit))
            if self._metric:
                lines, values = np.array(self.lines, np.intp), np.array(self._values)
                fit = fit_values(cells, lines, values, none, settings.every_change)
            else:
                failures = np.array([self.failures[point] for point in cells.columns], float)
                runs = np.array([self.runs[point] for point in cells.columns], float)
                cut = np.array([self._cut[point] for point in cells.columns], float)
                either = settings.every_change and bool(self.failures)
                prior = rates(fix=True, leak=self._leak) if either else self._one_way
                fit = prior.fit(cells.inside, failures, runs - failures - cut, cut)
            none += cells.prior.doubt if cells.prior else 0
            logs = np.append(fit.evidence + cells.log_hinted, none)
            mass = np.exp(np.maximum(logs - logs.max(), -200))
            self._cached = fit, mass / mass.sum()
        return self._cached

    def duel(self, rows: Sequence[int]) -> Floats:
        """The rows' probabilities, had these rows only their strongest rival, and no head start.

        Hints may set many candidates aside at once, but only runs of ours can beat a rival.
        """
        evidence = np.append(self.posterior()[0].evidence, 0)
        rivals = evidence.copy()
        rivals[rows] = -np.inf
        if rows[0] in self.unseen():
            rivals[-1] = -np.inf
        pair = [rows[0], int(rivals.argmax())] if rivals.max() > -np.inf else [rows[0]]
        mass = np.zeros(len(evidence))
        mass[pair] = np.exp(evidence[pair] - log_sum(evidence[pair]))
        return mass

    def ranking(self) -> list[int]:
        """The pieces, that with the likeliest candidates first."""
        fit, mass = self.posterior()
        count = len(self.cells.pieces)
        leads = np.log(mass[:count]) + self.cells.log_leads if self.cells.prior else fit.evidence
        return [int(row) for row in np.argsort(-leads[:count], kind="stable")]

    def likeliest(self, most: int) -> tuple[list[int], int]:
        """The leading ones of the plausible candidates, and how many those are in all."""
        cells = self.cells
        if cells.prior:
            chances = cells.spread(self.posterior()[1][: len(cells.pieces)])
            order = np.argsort(-chances, kind="stable")
            total = np.cumsum(chances[order])
            left = int(np.searchsorted(total, _PLAUSIBLE * total[-1])) + 1
            return order[: min(left, most)].tolist(), left
        pieces = [cells.pieces[row] for row in self.plausible()]
        return list(islice(spans.members(tuple(pieces)), most)), spans.count(tuple(pieces))

    def chances(self, points: Sequence[int]) -> list[float]:
        """That each is the culprit."""
        cells = self.cells
        mass = self.posterior()[1][: len(cells.pieces)]
        if cells.prior:
            each, rows = cells.spread(mass), [p if p >= 0 else None for p in points]
        else:
            each, rows = mass * np.exp(-cells.log_widths), list(map(cells.row, points))
        return [0.0 if row is None else float(each[row]) for row in rows]

    def for_passing(self, failures: int, passes: int) -> float:
        """From these results alone, the chance that a point is on the side that should pass."""
        fit, row = self.posterior()[0], self.ranking()[0]
        # The rates were raised for what cut runs may have missed, which may be nothing.
        old, new = (
            log_sum(np.log(fit.weights[row]) + failures * np.log(r) + passes * np.log1p(-SHOWN * r))
            for r in (fit.old, fit.new)
        )
        return float(np.exp((new if self._settings.fix else old) - np.logaddexp(old, new)))

    def plausible(self, share: float = _PLAUSIBLE) -> list[int]:
        """The leading pieces that hold this share of the probability that any does."""
        ranking = self.ranking()
        total = np.cumsum(self.posterior()[1][ranking])
        return ranking[: int(np.searchsorted(total, share * total[-1])) + 1]

    def unseen(self) -> list[int]:
        """The pieces where a change may hide, as no point on one side of them could be run."""
        inside = self.cells.inside[:, : len(self.cells.pieces)]
        hides = np.zeros(inside.shape[1], bool)
        if not any(map(self._testability.testable, self.subspace.old)):
            hides |= inside.all(axis=0)
        if not self._testability.testable(self.subspace.region[-1][1] - 1):
            hides |= ~inside.any(axis=0)
        fits = self.posterior()[0].evidence[: len(hides)] > -3
        return [int(row) for row in np.flatnonzero(hides & fits)]

    def on_trust(self) -> Floats:
        """The rows' probabilities. No run tells a change that hides from none, so those are one."""
        mass = self.posterior()[1]
        if not self.unseen():
            return mass
        return np.append(mass[:-1] / mass[:-1].sum(), 0.0)

    def to_repeat(self) -> list[int]:
        """Points to run again before believing in noise between commits.

        A repeat or two may agree by luck, and one side of the change may be quieter than the other.
        """
        scatter, runs = self.posterior()[0].scatter, self.runs
        if not scatter or scatter.chance <= _SHOWN:
            return []
        once = [p for p in runs if runs[p] == 1 and self._testability.testable(p)]
        lacking = _REPEATED - sum(count > 1 for count in runs.values())
        return once[: max(lacking, 0)]

    def scatter(self) -> Scatter | None:
        """The noise between commits, if the runs show that there is some."""
        scatter = self.posterior()[0].scatter
        return scatter if scatter and scatter.chance > _SHOWN and not self.to_repeat() else None

    def fresh(self, points: Sequence[int], busy: Sequence[int] = ()) -> Floats:
        """What one more run would tell at each point, as a share of what the first does."""
        scatter = self.posterior()[0].scatter
        many = len(self.lines) - len(self.runs) >= STEADY
        if not scatter or not (many or self.scatter()):
            return np.ones(len(points))
        runs = [self.runs[point] + busy.count(point) for point in points]
        if many and self.scatter() and not self.varies():
            # The fit takes rounding for noise, but no repeat removes it.
            return np.equal(runs, 0) * 1.0
        worth = scatter.worth(runs)
        return np.asarray(worth * (worth >= _SPENT))

    def varies(self) -> bool:
        """Whether any point has given two different values."""
        return len(set(zip(self.lines, map(str, self._values), strict=True))) > len(self.runs)

    def spent(self) -> Spans:
        """The points that have told all that they can."""
        return spans.of(compress(self.runs, self.fresh(list(self.runs)) == 0))

    def learned(self, row: int) -> tuple[float, float, float | None]:
        fit = self.posterior()[0]
        if fit.levels:
            old, new, noise = fit.levels
            return float(old[row]), float(new[row]), float(noise[row])
        return float(fit.weights[row] @ fit.old), float(fit.weights[row] @ fit.new), None
