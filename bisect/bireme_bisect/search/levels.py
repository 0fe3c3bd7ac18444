"""How a metric's values bear on each hypothesis, at any scale and in spite of outliers."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from bireme_bisect.search.cells import Cells
from bireme_bisect.search.rates import Fit, Scatter, rates
from bireme_bisect.search.scatter import Account, Indices, accounts
from bireme_bisect.search.spaces import Flags, Floats
from bireme_bisect.search.steps import log_sum, weigh_step

_OUTLIERS = 0.03
_APART = 15
"""Two clusters of values are distinct states if their gap is this many times their width."""


def fit_values(
    cells: Cells, lines: Indices, values: Floats, none: float, every_change: bool
) -> Fit:
    """Fit the values, each of which has its line in `cells`. `none`: the log odds of no culprit.

    Values in a state apart (NaN, or one of two tight clusters) are like failures: they may come
    only on some runs. So their rate is one account of the change, the level of the others is
    another, and the runs decide between the two.
    """
    odd = ~np.isfinite(values)
    # Room for sums and differences, should a metric report the largest float.
    values = np.where(odd, values, values.clip(-1e305, 1e305))
    clustered = not odd.any()
    inside, one_step = cells.inside[lines], False
    if clustered:
        odd = _cluster(values)
        agree = (inside == odd[:, None]).sum(axis=0)
        one_step = bool(odd.any() and np.isin(agree, (0, len(odd))).any())
        steady = not np.isin(lines[odd], lines[~odd]).any()
        if steady and not one_step and len(set(lines[odd].tolist())) < odd.sum():
            # The state belongs to the commit, not to the run, so it is noise between commits.
            odd[:] = False
    rest = values[~odd]
    # Beside a step between the clusters, one within either is too small to be the change.
    varied = len(rest) > 2 and rest.min() < rest.max() and not one_step
    fits = [_fit_levels(cells, lines[~odd], rest, none, every_change)] if varied else []
    if odd.any() or not varied:
        prior = rates(fix=True, values=True, leak=0.1) if clustered else rates(fix=True)
        fit = prior.fit(inside, odd * 1.0, ~odd * 1.0)
        fits.append(replace(fit, levels=_states(fit, rest, values[odd])))
    return max(fits, key=lambda fit: float(np.logaddexp.reduce(fit.evidence + cells.log_prior)))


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


def _fit_levels(
    cells: Cells, lines: Indices, values: Floats, none: float, every_change: bool
) -> Fit:
    """Two normal levels and their noise, all integrated out, and a few values set aside."""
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

    lines = lines[order]
    new = np.vstack([cells.inside[lines].T, np.zeros(n, bool)])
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

    table, squares = weigh_step(step, pairs, within, (kept - 1).astype(float))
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

    # Each account of noise between commits is weighed on all values, and without the outliers.
    prior = np.append(cells.log_prior, none)
    others = list(accounts(cells, lines, y, rounding, every_change))
    lead = int((marginal + prior).argmax())
    usual, strays = np.split(nearest[lead], [kept[best[lead]]])
    # A value that repeats bear out is no accident of one run.
    alone = np.bincount(lines)[lines[strays]] == 1
    stay = ~(alone | np.isin(lines[strays], lines[usual]))
    usual, strays = np.append(usual, strays[stay]), strays[~stay]
    if len(strays):
        trimmed = accounts(cells, lines[usual], y[usual], rounding, every_change)
        others += [replace(other, logs=other.logs + stray[strays].sum()) for other in trimmed]
    scale = 2 * half_scale
    marginal, scatter = _mix(marginal, others, prior, scale)
    evidence = marginal[:-1] - marginal[-1]

    # To choose trials, a run is taken to tell only which side of the middle it falls on, and each
    # level to be a standard error up or down.
    lead = int(evidence.argmax())
    middle = (old_level[lead] + new_level[lead]) / 2

    def chance(level: Floats, count: Floats, signs: list[int]) -> Floats:
        z = ((level - middle) / noise)[:, None] + np.outer(np.maximum(count, 0.5) ** -0.5, signs)
        return np.asarray(0.5 + 0.49 * np.tanh(z))

    return Fit(
        evidence,
        np.full((len(noise), 4), 0.25),
        chance(old_level, n_old, [1, 1, -1, -1]),
        chance(new_level, n_new, [1, -1, 1, -1]),
        (centre + scale * old_level, centre + scale * new_level, scale * noise),
        scatter,
    )


def _mix(
    plain: Floats, others: list[Account], prior: Floats, scale: float
) -> tuple[Floats, Scatter | None]:
    """Each row's log likelihood under all accounts of noise between commits."""
    if not others:
        return plain, None
    logs = np.vstack([plain, *(other.logs for other in others)])
    marginal = log_sum(logs)
    mass = np.exp(np.maximum(logs + prior - log_sum(marginal + prior), -200))
    ratios = np.concatenate([other.ratios for other in others])
    variances = np.vstack([other.within for other in others])
    chance = float(mass[1:].sum())
    within = math.exp((mass[1:] * np.log(variances)).sum() / chance / 2)
    ratio = math.exp(mass[1:].sum(axis=1) @ np.log(np.maximum(ratios, 1e-300)) / chance)
    # A run is made to remove doubt, so the accounts count by how much of the doubt they hold.
    doubt = np.delete(mass, (marginal + prior).argmax(), axis=1).sum(axis=1)
    shares = np.append(0, ratios / (1 + ratios))
    scatter = Scatter(
        chance, scale * within * math.sqrt(ratio), scale * within, shares, doubt / doubt.sum()
    )
    return marginal, scatter
