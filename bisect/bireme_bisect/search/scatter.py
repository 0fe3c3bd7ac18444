"""Noise between commits: the ways in which harmless commits may move a metric.

A seeded job gives the same number each time, but any commit may disturb its random stream. Then a
commit's value is off by an amount of its own, which no repeat averages away. That amount may be
drawn anew at every commit, or add up along the history, or change at only some commits.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bireme_bisect.search.cells import Cells
from bireme_bisect.search.spaces import Flags, Floats
from bireme_bisect.search.steps import log_sum, weigh_step

Indices = NDArray[np.intp]

RATIOS = 4.0 ** np.arange(-1, 15)
"""The variance between commits, as a multiple of that between runs of one commit."""
# Prior odds for each ratio, against there being no noise between commits.
_OWN = np.log([0.002, 0.01, 0.02] + [0.04] * 8 + [0.01] * 5)
_DRIFT = np.log([1e-4] * 3 + [0.001] * 13)
_STRETCHES = np.log([1e-4] * 3 + [0.01] * 13)
_SHIFTS = 2 * 3.0 ** np.arange(7)[:, None]
"""How many shifts to expect over the range, if only some commits shift the metric."""
FEW = 5
"""So many shifts between flat stretches may all be changes. More are noise."""
_DWARFS = 5
_NEVER = -1e9


@dataclass(frozen=True)
class Account:
    """One way of noise between commits. Tables are by ratio and row, with "no culprit" last."""

    logs: Floats
    """The log of the prior odds times the likelihood."""
    within: Floats
    """The variance between runs of one commit."""
    ratios: Floats
    """For each ratio, what it comes to from one commit to the next."""


class Commits:
    """The commits that were run, each linked to the nearest before it."""

    def __init__(self, cells: Cells, lines: Indices, values: Floats) -> None:
        used = np.unique(lines)
        used = used[np.argsort(cells.inside[used].sum(axis=1), kind="stable")]
        place = np.zeros(len(cells.inside), np.intp)
        place[used] = np.arange(len(used))
        self.values, self.of_value = values, place[lines]
        self.inside: Flags = cells.inside[used]
        self.runs = np.bincount(self.of_value)
        self.means = np.bincount(self.of_value, values) / self.runs
        has = self.inside * 1.0
        apart = has.sum(axis=1) - 2 * has @ has.T
        apart[np.triu_indices(len(used))] = np.inf
        self.before = apart.argmin(axis=1)[1:]
        """For each commit but the first, the one that it is linked to."""
        self.jumps = np.abs(self.means[1:] - self.means[self.before])
        self.jumps[self.jumps <= 1e-14 * np.abs(self.means[1:])] = 0
        self.scores = self.jumps / np.sqrt(1 / self.runs[1:] + 1 / self.runs[self.before])
        """The jumps, scaled so that noise between runs moves them all alike."""

    def noise(self) -> float:
        """The standard deviation within commits; 0 if none was run twice."""
        squares = ((self.values - self.means[self.of_value]) ** 2).sum()
        return math.sqrt(squares / max(len(self.values) - len(self.runs), 1))

    def loud_variance(self) -> float:
        """The variance within commits, if some are far quieter and would hide it; else 0."""
        squares = np.bincount(self.of_value, (self.values - self.means[self.of_value]) ** 2)
        repeats = self.runs - 1
        variances = squares / np.maximum(repeats, 1)
        loud = variances > variances.max() / 100
        uneven = loud.any() and repeats[~loud].sum() >= repeats[loud].sum()
        return float(squares[loud].sum() / repeats[loud].sum()) if uneven else 0.0

    def usual_shift(self) -> float:
        """The middle size of the shifts that repeats cannot explain, if there are many; else 0."""
        repeats = len(self.values) - len(self.runs)
        if not repeats:
            return 0.0
        # Few repeats may agree by luck.
        bar = (3 + 30 / repeats**2) * self.noise()
        shifts = self.jumps[self.scores > bar]
        return float(np.median(shifts)) if len(shifts) > FEW else 0.0


def accounts(
    cells: Cells, lines: Indices, values: Floats, rounding: float, every_change: bool
) -> Iterator[Account]:
    commits = Commits(cells, lines, values)
    jumps = np.sort(commits.jumps[commits.jumps > 0])
    if len(jumps) < 2:
        return
    # However closely repeats agree, their ratio to the shifts has to be among those weighed.
    floor = max(rounding, 1e-5 * float(jumps[(len(jumps) - 1) // 2]) ** 2, 1e-24)
    floor = max(floor, commits.loud_variance())
    shares, inside = np.exp(cells.log_prior), commits.inside
    yield _weigh(values, commits.of_value, inside, floor, _OWN[:, None])
    walk, one = np.asarray((inside * shares) @ inside.T, float), math.exp(-cells.log_size)
    yield _weigh(values, commits.of_value, inside, floor, _DRIFT[:, None], walk, one)
    for cuts in _cuts(commits):
        yield from _stretches(commits, cuts, shares, floor, every_change)


def _cuts(commits: Commits) -> Iterator[Flags]:
    """The likeliest ways to tell the links where the metric shifts from those where it is flat."""
    ordered = np.sort(commits.scores)[::-1]
    gaps = ordered[1:-1] / np.maximum(ordered[2:], 1e-100)
    gaps[ordered[1:-1] < 3 * commits.noise()] = 0
    for i in np.argsort(-gaps, kind="stable")[:2]:
        if gaps[i] > 2:
            yield commits.scores >= ordered[i + 1]


def _stretches(
    commits: Commits, cuts: Flags, shares: Floats, floor: float, every_change: bool
) -> Iterator[Account]:
    """Flat stretches, each of which is one piece of evidence however many commits it has."""
    count = int(cuts.sum())
    stretch, first = np.zeros(len(cuts) + 1, np.intp), [0]
    behind = np.eye(count + 1)
    for i, (before, cut) in enumerate(zip(commits.before.tolist(), cuts.tolist(), strict=True), 1):
        stretch[i] = len(first) if cut else stretch[before]
        if cut:
            behind[len(first)] += behind[stretch[before]]
            first.append(i)
    crossed = commits.inside[1:] != commits.inside[commits.before]
    expected = _SHIFTS * np.maximum(crossed @ shares, max(shares.min(), 1e-300))
    links = np.where(cuts, np.log(-np.expm1(-expected)), -expected)
    # Where the culprit lies, the metric shifts for certain.
    crossed = np.hstack([crossed, np.zeros((len(cuts), 1), bool)])
    prior = log_sum(links @ ~crossed) - math.log(len(_SHIFTS))
    prior[crossed[~cuts].any(axis=0)] = _NEVER
    second, largest = np.sort(commits.jumps[cuts])[-2:]
    two_steps = count == 2 and commits.jumps[~cuts].all()
    if count <= FEW and (every_change or two_steps or largest > _DWARFS * second):
        # These are changes rather than noise, and the one to find is the largest.
        prior[~crossed[np.where(cuts, commits.jumps, 0).argmax()]] = _NEVER
    groups, inside = stretch[commits.of_value], commits.inside[first]
    for kernel in (None, behind @ behind.T):
        yield _weigh(commits.values, groups, inside, floor, _STRETCHES[:, None] + prior, kernel)


def _weigh(
    values: Floats,
    groups: Indices,
    inside: Flags,
    floor: float,
    prior: Floats,
    kernel: Floats | None = None,
    one: float = 1.0,
) -> Account:
    """Generalised least squares, where each group of values is off by an amount of its own.

    `kernel` is the covariance of those amounts, if they are not independent, and `one` is how
    much of it a single commit adds.
    """
    runs = np.bincount(groups)
    means = np.bincount(groups, values) / runs
    n, root = len(values), np.sqrt(runs)[:, None]
    repeats = max(float(((values - means[groups]) ** 2).sum()), (n - len(runs)) * floor)
    columns = root * np.column_stack([np.ones(len(runs)), means, inside, np.zeros(len(runs))])
    sizes = runs * 1.0
    if kernel is not None:
        sizes, axes = np.linalg.eigh(root * kernel * root.T)
        columns = axes.T @ columns
    weights = 1 / (1 + RATIOS[:, None] * np.maximum(sizes, 0))
    level, y, x = columns[:, :1], columns[:, 1:2], columns[:, 2:]
    total, sum_y, sum_x = (weights @ (level * other) for other in (level, y, x))
    yy = weights @ y**2 - sum_y**2 / total
    xy = weights @ (x * y) - sum_x * sum_y / total
    xx = weights @ x**2 - sum_x**2 / total
    parted = np.append(inside.any(axis=0) & ~inside.all(axis=0), False) & (xx > 0)
    xx = xx * parted
    step = np.where(parted, xy, 0) / np.where(parted, xx, 1)
    residue = np.maximum(repeats + yy - step**2 * xx, 1e-13 * np.abs(yy) + floor / 100)
    # The step's prior is in units of all the noise from one commit to the next.
    unit = 1 + one * RATIOS[:, None]
    logs = log_sum(weigh_step(step / np.sqrt(unit), xx * unit, residue, n - 1)[0])
    logs += (np.log(weights).sum(axis=1, keepdims=True) - np.log(total)) / 2
    return Account(logs + math.lgamma((n - 1) / 2) + prior, residue / (n - 2), one * RATIOS)
