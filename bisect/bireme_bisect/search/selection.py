"""What a run at a point would tell, alone, beside other runs, and for the time that it takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from bireme_bisect.search.cells import Cells
from bireme_bisect.search.model import Costs
from bireme_bisect.search.rates import Fit
from bireme_bisect.search.spaces import Floats

_SAMPLES = 512
_SCENARIOS = 64
_LONGEST_STAY = 64
_NEARLY_SURE = 0.995


def entropy(chance: Floats) -> Floats:
    chance = np.minimum(np.maximum(chance, 1e-12), 1 - 1e-12)
    return np.asarray(-chance * np.log2(chance) - (1 - chance) * np.log2(1 - chance))


def _nearly_sure(cells: Cells, fit: Fit, mass: Floats) -> bool:
    """From here on, runs would tell more of the rates than of the culprit, and never prove it."""
    lead = (mass[: len(cells.pieces)] * np.exp(cells.log_leads)).max()
    duel = np.count_nonzero(mass) == 2 and cells.prior is not None
    # A metric's noise between commits shows only in runs of other commits.
    return fit.levels is None and (duel or bool(lead > _NEARLY_SURE))


def information(cells: Cells, fit: Fit, mass: Floats, points: Sequence[int]) -> Floats:
    """The bits that one run at each point gives about the culprit and, at first, the rates."""
    shares = cells.shares(points) * mass[:-1]
    old, new = fit.mean(fit.old), fit.mean(fit.new)
    old_noise, new_noise = fit.mean(entropy(fit.old)), fit.mean(entropy(fit.new))
    if _nearly_sure(cells, fit, mass):
        old_noise, new_noise = entropy(old), entropy(new)
    chance = mass @ old + shares @ (new - old)[:-1]
    noise = mass @ old_noise + shares @ (new_noise - old_noise)[:-1]
    return np.asarray(np.maximum(entropy(chance) - noise, 0))


class Sample:
    """An even sample of the posterior, on which several runs can be weighed together."""

    def __init__(self, cells: Cells, fit: Fit, mass: Floats, points: Sequence[int]) -> None:
        total = np.cumsum(fit.weights * mass[:, None])
        index = np.searchsorted(total, (np.arange(_SAMPLES) + 0.5) / _SAMPLES * total[-1])
        row, case = np.divmod(index, fit.weights.shape[1])
        # Steps of the golden ratio spread any stretch of samples evenly over its piece.
        self._changed = cells.contain(points, row + np.arange(1, _SAMPLES + 1) * 0.6180339887 % 1)
        self._old: Floats = np.broadcast_to(fit.old, fit.weights.shape)[row, case]
        self._new: Floats = np.broadcast_to(fit.new, fit.weights.shape)[row, case]
        self._chances = np.where(self._changed, self._new, self._old)
        self._noise = np.where(self._changed, entropy(self._new), entropy(self._old))
        # The ways that the assumed runs may end: each one's probability, and posterior.
        self._odds = np.ones(1)
        self._scenarios = np.full((1, _SAMPLES), 1 / _SAMPLES)

    def assume(self, index: int) -> None:
        """Take it that a run at this one of the points is under way."""
        failed = self._scenarios * self._chances[index]
        scenarios = np.vstack([failed, self._scenarios - failed]) + 1e-100
        totals = scenarios.sum(axis=1)
        odds = np.tile(self._odds, 2) * totals
        keep = np.arange(len(odds))
        if len(odds) > _SCENARIOS:
            order = np.argsort(odds)
            marks = (np.arange(_SCENARIOS) + 0.5) / _SCENARIOS * odds.sum()
            drawn = order[np.searchsorted(np.cumsum(odds[order]), marks)]
            keep, counts = np.unique(drawn, return_counts=True)
            odds = counts / _SCENARIOS
        self._odds, self._scenarios = odds, scenarios[keep] / totals[keep, None]

    def information(self) -> Floats:
        """The bits that a run at each point adds to those assumed."""
        chances = self._scenarios @ self._chances.T
        noise = self._noise @ (self._odds @ self._scenarios)
        return np.asarray(np.maximum(self._odds @ entropy(chances) - noise, 0))

    def thrift(self, builds: Floats, run: float) -> Floats:
        """For each point, the best rate of bits for time, as a multiple of its first run's bits.

        A build pays off over several runs, so the plans compared are to stay at the point until
        it fails or has passed n times, for every n.
        """
        changed = self._changed.T / _SAMPLES
        turns = np.arange(_LONGEST_STAY)[:, None]
        sums = []
        for chance in (self._old, self._new):
            alive = np.exp(np.maximum(turns * np.log1p(-chance), -200))
            sums.append(np.vstack([alive, alive * chance, alive * entropy(chance)]))
        table = sums[0].mean(axis=1, keepdims=True) + (sums[1] - sums[0]) @ changed
        alive, failed, noise = np.split(table, 3)
        bits = np.maximum(alive * entropy(failed / np.maximum(alive, 1e-12)) - noise, 1e-12)
        rate = np.cumsum(bits, axis=0) / (builds + run * np.cumsum(alive, axis=0))
        return np.asarray(np.minimum(rate.max(axis=0) / bits[0], 1 / run))


def pick(
    cells: Cells,
    fit: Fit,
    mass: Floats,
    points: Sequence[int],
    chances: Floats,
    slots: int,
    running: Sequence[int],
    costs: Costs,
    fresh: Callable[[Sequence[int], Sequence[int]], Floats],
) -> list[int]:
    """The best of the points for each slot; `chances` are those of getting a result at all.

    `fresh(points, busy)` is the share of a run's result that is news, beside the runs under way.
    """
    worth = chances * 1.0
    sample = None
    if running or slots > 1 or costs.build > 0:
        sample = Sample(cells, fit, mass, [*points, *running])
        for index in range(len(running)):
            sample.assume(len(points) + index)
        if costs.build > 0:
            builds = np.array([costs.build * (p not in costs.built) for p in (*points, *running)])
            worth *= sample.thrift(builds, max(costs.run, costs.build * 1e-6))[: len(points)]
        if _nearly_sure(cells, fit, mass):
            sample = None
    exact = information(cells, fit, mass, points)
    chosen: list[int] = []
    for _ in range(slots):
        bits = exact
        if sample and (running or chosen):
            # The sample misses what is very unlikely; the exact figure keeps that in view.
            bits = sample.information()[: len(points)] + 0.01 * exact
        news = fresh(points, [*running, *chosen])
        if not news.any():
            break
        best = int(((bits + 1e-15) * worth * news).argmax())
        chosen.append(points[best])
        if sample and len(chosen) < slots:
            sample.assume(best)
    return chosen
