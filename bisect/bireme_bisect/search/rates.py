"""How passes and failures bear on each hypothesis, when neither side's failure rate is known."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from bireme_bisect.search.cutting import SHOWN
from bireme_bisect.search.spaces import Flags, Floats


@dataclass(frozen=True)
class Scatter:
    """What the runs say of a metric's noise between commits."""

    chance: float
    """That there is any."""
    between: float
    """Its standard deviation, if there is; and then that from run to run."""
    within: float
    shares: Floats
    """The shares of the whole variance that it may have, and how much each of them counts."""
    weights: Floats

    def worth(self, runs: Sequence[int]) -> Floats:
        """What one more run of a commit tells after so many, as a share of what the first did."""
        k = np.array(runs, float)[:, None]
        shares = self.shares * (k > 0)
        return np.asarray((1 - shares) / (1 + (k - 1) * shares) / (1 + k * shares) @ self.weights)


@dataclass(frozen=True)
class Fit:
    """What the runs say of each row of hypotheses. Tables have a last row for "no culprit"."""

    evidence: Floats
    """For each row, the log of how much better it explains the runs than no culprit does."""
    weights: Floats
    """For each row, the posterior over the cases of rates or levels."""
    old: Floats
    """By case (or row and case): the old side's chance of a failure, or of a high value."""
    new: Floats
    levels: tuple[Floats, Floats, Floats] | None = None
    """For each row, a metric's old level, new level and noise."""
    scatter: Scatter | None = None

    def mean(self, table: Floats) -> Floats:
        """For each row, the mean over its cases of a table shaped like `old` and `new`."""
        return np.asarray(
            self.weights @ table if table.ndim == 1 else (self.weights * table).sum(1)
        )


@dataclass(frozen=True)
class RatesElsewhere:
    """What another machine's results say of its own failure rates."""

    cases: Floats
    """The posterior, by the failing side's rate and by the other side's share of it."""
    shown: float
    """The chance that they show a change at all."""


@dataclass(frozen=True)
class Rates:
    """A prior over pairs of failure rates. Pairs of equal rates are the cases of "no culprit"."""

    old: Floats
    new: Floats
    log_prior: Floats
    """Two rows: given a culprit, and given none."""
    high: Floats
    """The failing side's rates, in the order of the cases."""

    def by_rate(self, cases: Floats) -> Floats:
        """The cases of a change in one direction, laid out as in `RatesElsewhere`."""
        return np.asarray(cases[np.isfinite(self.log_prior[0])].reshape(len(self.high), -1))

    def leaning(self, elsewhere: RatesElsewhere) -> Rates:
        """With more weight near another machine's rates. Our own runs can overrule that."""
        own, high = self.by_rate(np.exp(self.log_prior[0])), self.high
        # Evenly on a logarithmic scale.
        lower = ((high <= high[:, None]) & (high * _LOWEST >= high[:, None])) * (1 - high)
        theirs = elsewhere.cases.sum(axis=1)
        near = _SAME_RATE * theirs + _LOWER_RATE * theirs @ (lower / lower.sum(axis=1)[:, None])
        near *= elsewhere.shown
        leak = _SAME_LEAK * elsewhere.shown * elsewhere.cases.sum(axis=0)[: own.shape[1]]
        table = np.outer(
            near + (1 - near.sum()) * own.sum(axis=1), leak + (1 - leak.sum()) * own.sum(axis=0)
        )
        log_prior = self.log_prior.copy()
        log_prior[0, : table.size] = np.log(table.ravel())
        return replace(self, log_prior=log_prior)

    def fit(self, inside: Flags, *counts: Floats) -> Fit:
        """`counts` are each point's failures, its passes and, if there are any, its cut runs."""
        table = np.stack(counts)
        return self.weigh((table @ inside).T, table.sum(axis=1))

    @cached_property
    def _logs(self) -> Floats:
        return np.log([[side, 1 - side, 1 - SHOWN * side] for side in (self.new, self.old)])

    def weigh(self, after: Floats, totals: Floats) -> Fit:
        """Each row of `after` has the counts on the new side of one hypothesis."""
        new = np.vstack([after, np.zeros(len(totals))])
        table = np.hstack([new, totals - new]) @ np.vstack(list(self._logs[:, : len(totals)]))
        table[:-1] += self.log_prior[0]
        table[-1] += self.log_prior[1]
        peak = table.max(axis=1, keepdims=True)
        # The floor keeps exp() and all that follows off denormal floats, which are slow.
        weights = np.exp(np.maximum(table - peak, -200))
        total = weights.sum(axis=1, keepdims=True)
        marginal = (peak + np.log(total))[:, 0]
        return Fit(marginal[:-1] - marginal[-1], weights / total, self.old, self.new)


_SAME_RATE, _LOWER_RATE, _LOWEST = 0.45, 0.45, 5
"""The chance that the failure comes as often here as elsewhere, and up to five times less often.

Too high a rate would let a few passes clear a commit. Too low a one only costs runs.
"""
_SAME_LEAK = 0.6
"""The chance that the side that should pass fails as it does elsewhere."""
_NEVER = 1e-6
_SHARES = ((0.0, 3), (0.03, 1), (0.07, 1), (0.13, 1), (0.22, 1), (0.35, 1), (0.55, 1))
"""The rate on the side that should pass, as a share of the other side's, and its weight."""


def _failing_side(lowest: float, always: float, nearly: float) -> tuple[Floats, Floats]:
    """Rates for the side that fails, and their weights.

    `always` goes to a rate of 1, `nearly` to those of 90% and more, and the rest to all alike.
    """
    odds = np.exp(np.arange(3.9, np.log(lowest), -0.3))
    rates = odds / (1 + odds)
    widths, high = rates * (1 - rates), rates > 0.89
    weights = (1 - always - nearly) * widths / widths.sum() + nearly * high / high.sum()
    return np.append(0.999, rates), np.append(always, weights)


@cache
def rates(
    *, onset: bool = True, fix: bool = False, leak: float = 1.0, values: bool = False
) -> Rates:
    """The prior for a failure that comes in (`onset`), goes away (`fix`), or may do either.

    `leak` is the most that the side that should pass fails, as a share of the other side's rate.
    With `values`, it is for a metric that takes two values, of which either may be the rarer.
    """
    high, weight = _failing_side(0.3, 0.8, 0) if values else _failing_side(0.02, 0.08, 0.22)
    shares, share_weight = np.array([pair for pair in _SHARES if pair[0] <= leak]).T
    share_weight /= share_weight.sum()
    low = np.maximum(np.outer(high, shares).ravel(), 1e-4 if leak else _NEVER)
    pairs = np.stack([low, np.repeat(high, len(shares))])
    sides = [pairs] * onset + [pairs[::-1]] * fix
    same = np.append(high, _NEVER)
    same_weight = np.append(0.6 * weight, 0.4)
    if values:
        sides += [1 - side for side in sides]
        same, same_weight = np.append(same, 1 - same), np.tile(same_weight, 2) / 2
    changed = np.tile(np.outer(weight, share_weight).ravel(), len(sides)) / len(sides)
    old, new = np.hstack([*sides, [same, same]])
    log_prior = np.full((2, len(old)), -np.inf)
    log_prior[0, : len(changed)] = np.log(changed)
    log_prior[1, len(changed) :] = np.log(same_weight)
    return Rates(old, new, log_prior, high)


def as_many(count: int, runs: int, other_count: int, other_runs: int) -> float:
    """Fisher's exact test: the chance of `count` or more, were the two rates the same."""
    total = count + other_count
    ways = sum(
        math.comb(runs, k) * math.comb(other_runs, total - k) for k in range(count, total + 1)
    )
    return ways / math.comb(runs + other_runs, total)
