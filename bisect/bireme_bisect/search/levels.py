"""How a metric's values bear on each hypothesis, at any scale and in spite of outliers."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from bireme_bisect.search.cells import Flags
from bireme_bisect.search.rates import Fit, rates
from bireme_bisect.search.spaces import Floats

_OUTLIERS = 0.03
# The step, in units of the noise, has a mixture of normal moment priors with these variances. Such
# a prior vanishes at zero, so that "no step" can be established in a bounded number of runs.
_VARIANCES = np.array([0.7, 2.5, 10, 50, 1e3, 1e6, 1e12])
_WEIGHTS = np.array([0.25, 0.25, 0.2, 0.15, 0.09, 0.04, 0.02])
_APART = 15
"""Two clusters of values are distinct states if their gap is this many times their width."""


def fit_values(inside: Flags, values: Floats, log_prior: Floats) -> Fit:
    """Fit the values, each of which has a line of `inside`.

    Values in a state apart (NaN, or one of two tight clusters) are like failures: they may come
    only on some runs. So their rate is one account of the change, the level of the others is
    another, and the runs decide between the two.
    """
    odd = ~np.isfinite(values)
    # Room for sums and differences, should a metric report the largest float.
    values = np.where(odd, values, values.clip(-1e305, 1e305))
    clustered = not odd.any()
    if clustered:
        odd = _cluster(values)
    rest = values[~odd]
    varied = len(rest) > 2 and rest.min() < rest.max()
    fits = [_fit_levels(inside[~odd], rest)] if varied else []
    if odd.any() or not varied:
        prior = rates(fix=True, values=True, leak=0.1) if clustered else rates(fix=True)
        fit = prior.fit(inside, odd * 1.0, ~odd * 1.0)
        fits.append(replace(fit, levels=_states(fit, rest, values[odd])))
    return max(fits, key=lambda fit: float(np.logaddexp.reduce(fit.evidence + log_prior)))


def _cluster(values: Floats) -> Flags:
    """The smaller of two tight clusters, if the values are no more than that."""
    ordered = np.sort(values) / 2
    if len(values) > 1:
        i = int(np.diff(ordered).argmax())
        width = max(ordered[i] - ordered[0], ordered[-1] - ordered[i + 1])
        if (ordered[i + 1] - ordered[i]) / _APART > width:
            high = values / 2 > ordered[i]
            return np.asarray(high if 2 * high.sum() <= len(values) else ~high)
    return np.zeros(len(values), bool)


def _middle(values: Floats) -> float:
    return float(np.sort(values)[len(values) // 2]) if len(values) else math.nan


def _states(fit: Fit, usual: Floats, odd: Floats) -> tuple[Floats, Floats, Floats]:
    rises = fit.weights @ (fit.new - fit.old) > 0
    a, b = _middle(usual), _middle(odd if len(odd) else usual)
    noise = 1.48 * _middle(np.abs(usual - a))
    old, new = np.where(rises, a, b), np.where(rises, b, a)
    old[-1] = new[-1] = a if len(usual) else b
    return old, new, np.full(len(rises), noise)


def _group_medians(member: Flags, ordered: Floats) -> Floats:
    rank = np.cumsum(member, axis=1)
    size = rank[:, -1:]
    lower, upper = (2 * rank >= size).argmax(axis=1), (2 * rank > size).argmax(axis=1)
    return np.asarray((ordered[lower] + ordered[upper])[:, None] / 2)


def _fit_levels(inside: Flags, values: Floats) -> Fit:
    """Two normal levels with one noise, all integrated out, and a few values set aside."""
    order = np.argsort(values)
    n = len(values)
    centre = float(values[order[n // 2]])
    y = values[order] / 2 - centre / 2
    distances = np.sort(np.abs(y[y != 0]))
    half_scale = float(distances[len(distances) // 2]) if len(distances) else 1.0
    with np.errstate(over="ignore"):
        y = np.clip(y / half_scale, -1e30, 1e30)
    gaps = np.diff(y)
    # Ties show rounding, whose error no fit can be better than.
    rounding = gaps[gaps > 0].min(initial=1.0) ** 2 / 12 if (gaps == 0).any() else 0.0

    new = np.vstack([inside[order].T, np.zeros(n, bool)])
    medians = _group_medians(~new, y), _group_medians(new, y)
    residuals = y - np.where(new, medians[1], medians[0])
    # Each row's values, nearest to their side's median first. The last few may be outliers, so
    # every sum below is taken over all values, all but one, all but two, and so on.
    nearest = np.argsort(np.abs(residuals), axis=1)
    rows = np.arange(len(new))[:, None]
    new, residuals = new[rows, nearest], residuals[rows, nearest]
    kept = np.arange(max(n - 2 - n // 6, 3), n + 1)

    def sums(table: Floats) -> Floats:
        return np.asarray(np.cumsum(table, axis=1)[:, kept - 1])

    n_new, sum_new = sums(new * 1.0), sums(new * residuals)
    n_old, sum_old = kept - n_new, sums(~new * residuals)
    off_old, off_new = sum_old / np.maximum(n_old, 1), sum_new / np.maximum(n_new, 1)
    within = sums(residuals**2) - sum_old * off_old - sum_new * off_new
    within = np.maximum(within, kept * max(rounding, 1e-24))
    step = medians[1] + off_new - medians[0] - off_old
    pairs = n_old * n_new / kept

    variances = _VARIANCES[:, None, None]
    spread = 1 + variances * pairs
    squares = within + pairs * step**2 / spread
    shrunk = step * (1 - 1 / spread)
    moment = 1 / spread + shrunk**2 * (kept - 1) / squares / variances
    table = np.log(_WEIGHTS[:, None, None] * moment / np.sqrt(spread))
    table -= (kept - 1) / 2 * np.log(math.pi * squares)
    stray = np.log(_OUTLIERS / (1 - _OUTLIERS) / (math.pi * 4 * (1 + (y / 4) ** 2)))
    table += stray.sum() - sums(stray[nearest])
    table += [math.lgamma((m - 1) / 2) - math.log(m) / 2 for m in kept.tolist()]
    peak = table.max(axis=(0, 2))
    weights = np.exp(np.maximum(table - peak[:, None], -200))
    total = weights.sum(axis=(0, 2))
    marginal = peak + np.log(total)

    best = weights.sum(axis=0).argmax(axis=1)

    def at_best(table: Floats) -> Floats:
        return np.asarray(table[rows[:, 0], best])

    noise = np.sqrt((weights * squares / (kept - 1)).sum(axis=(0, 2)) / total)
    n_old, n_new = at_best(n_old), at_best(n_new)
    old_level, new_level = at_best(medians[0] + off_old), at_best(medians[1] + off_new)
    old_level = np.where(n_old > 0, old_level, new_level)
    new_level = np.where(n_new > 0, new_level, old_level)
    evidence = marginal[:-1] - marginal[-1]

    # To choose trials, a run is taken to tell only which side of the middle it falls on, and each
    # level to be a standard error up or down.
    lead = int(evidence.argmax())
    middle = (old_level[lead] + new_level[lead]) / 2

    def chance(level: Floats, count: Floats, signs: list[int]) -> Floats:
        z = ((level - middle) / noise)[:, None] + np.outer(np.maximum(count, 0.5) ** -0.5, signs)
        return np.asarray(0.5 + 0.49 * np.tanh(z))

    scale = 2 * half_scale
    return Fit(
        evidence,
        np.full((len(noise), 4), 0.25),
        chance(old_level, n_old, [1, 1, -1, -1]),
        chance(new_level, n_new, [1, -1, 1, -1]),
        (centre + scale * old_level, centre + scale * new_level, scale * noise),
    )
