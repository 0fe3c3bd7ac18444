"""How passes and failures bear on each hypothesis, when neither side's failure rate is known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from bireme_bisect.search.cells import Flags
from bireme_bisect.search.spaces import Floats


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
class Rates:
    """A prior over pairs of failure rates. Pairs of equal rates are the cases of "no culprit"."""

    old: Floats
    new: Floats
    log_prior: Floats
    """Two rows: given a culprit, and given none."""

    def fit(self, inside: Flags, failures: Floats, passes: Floats) -> Fit:
        counts = np.stack([failures, passes])
        new = np.vstack([(counts @ inside).T, [0, 0]])
        logs = np.log([self.new, 1 - self.new, self.old, 1 - self.old])
        table = np.hstack([new, counts.sum(axis=1) - new]) @ logs
        table[:-1] += self.log_prior[0]
        table[-1] += self.log_prior[1]
        peak = table.max(axis=1, keepdims=True)
        # The floor keeps exp() and all that follows off denormal floats, which are slow.
        weights = np.exp(np.maximum(table - peak, -200))
        total = weights.sum(axis=1, keepdims=True)
        marginal = (peak + np.log(total))[:, 0]
        return Fit(marginal[:-1] - marginal[-1], weights / total, self.old, self.new)


_NEVER = 1e-6
_SHARES = ((0.0, 3), (0.03, 1), (0.07, 1), (0.13, 1), (0.22, 1), (0.35, 1), (0.55, 1))
"""The rate on the side that should pass, as a share of the other side's, and its weight."""


def _failing_side(lowest: float, always: float) -> tuple[Floats, Floats]:
    """Rates for the side that fails, and their weights, of which `always` goes to a rate of 1."""
    odds = np.exp(np.arange(3.0, np.log(lowest), -0.3))
    rates = odds / (1 + odds)
    weights = rates * (1 - rates)  # the width of each step, so that all rates are as likely
    return np.append(0.999, rates), np.append(always, (1 - always) * weights / weights.sum())


@cache
def rates(
    *, onset: bool = True, fix: bool = False, leak: float = 1.0, values: bool = False
) -> Rates:
    """The prior for a failure that comes in (`onset`), goes away (`fix`), or may do either.

    `leak` is the most that the side that should pass fails, as a share of the other side's rate.
    With `values`, it is for a metric that takes two values, of which either may be the rarer.
    """
    high, weight = _failing_side(0.3, 0.8) if values else _failing_side(0.02, 0.25)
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
    return Rates(old, new, log_prior)
