"""What results from elsewhere say of each candidate.

The other machine may fail at other rates, or measure other levels, so these are integrated out
apart from ours.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bireme_bisect.search.model import Mode, Observation, Settings, Verdict
from bireme_bisect.search.rates import RatesElsewhere, rates
from bireme_bisect.search.spaces import Floats, Space
from bireme_bisect.search.steps import log_sum, weigh_step

_AT_ONCE = 2000


@dataclass(frozen=True)
class Elsewhere:
    evidence: Floats
    """For each candidate, the log of how much better it explains them than no culprit does."""
    rates: RatesElsewhere | None = None

    def points_to(self, point: int) -> bool:
        return bool(self.evidence[point] > max(self.evidence.max() - 4, 2))


def weigh_known(space: Space, known: Sequence[Observation], settings: Settings) -> Elsewhere:
    judged = [o for o in known if o.verdict in (Verdict.PASS, Verdict.FAIL)]
    values = _of_values(space, [o for o in known if o.value is not None])
    verdicts = _of_verdicts(space, judged, settings) if judged else Elsewhere(np.zeros(space.size))
    return Elsewhere(verdicts.evidence + values, verdicts.rates)


def _after(space: Space, known: Sequence[Observation], columns: Floats) -> Floats:
    """For each candidate, the sum of the rows of those results whose commits contain it."""
    points, index = np.unique([o.point for o in known], return_inverse=True)
    rows = np.zeros((len(points), columns.shape[1]))
    np.add.at(rows, index, columns)
    steps = np.zeros((space.size + 1, columns.shape[1]))
    for point, row in zip(points.tolist(), rows, strict=True):
        for low, high in space.ancestors(point):
            steps[low] += row
            steps[high] -= row
    return np.asarray(np.cumsum(steps, axis=0)[:-1])


def _of_verdicts(space: Space, known: Sequence[Observation], settings: Settings) -> Elsewhere:
    counts = np.array([(o.verdict is Verdict.FAIL, o.verdict is Verdict.PASS) for o in known]) * 1.0
    after, index = np.unique(_after(space, known, counts), axis=0, return_inverse=True)
    prior, totals = rates(onset=not settings.fix, fix=settings.fix), counts.sum(axis=0)
    parts = np.split(after, range(_AT_ONCE, len(after), _AT_ONCE))
    each = np.concatenate([prior.weigh(part, totals).evidence for part in parts])
    evidence = each[index.ravel()]
    if settings.mode is Mode.DETERMINISTIC:
        # Then the failure is not flaky elsewhere either, and a few results may say it all.
        return Elsewhere(2 * evidence)
    logs = each + np.log(np.bincount(index.ravel()) / space.size)
    likely, total = np.argsort(-logs, kind="stable")[:_AT_ONCE], float(log_sum(logs))
    cases = (
        np.exp(logs[likely] - log_sum(logs[likely]))
        @ prior.weigh(after[likely], totals).weights[:-1]
    )
    shown = float(np.exp(total - np.logaddexp(total, 0)))
    return Elsewhere(evidence, RatesElsewhere(prior.by_rate(cases), shown))


def _of_values(space: Space, known: Sequence[Observation]) -> Floats:
    """Weighed as they are, which is best for a clean step, and by rank, which resists outliers."""
    values = np.nan_to_num(np.array([o.value for o in known], float), nan=1e100).clip(-1e100, 1e100)
    distinct, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(values) < 3 or len(distinct) < 2:
        return np.zeros(space.size)
    ranks = (np.cumsum(counts) - counts / 2)[index]
    return log_sum(np.stack([_of_step(space, known, y) for y in (values, ranks)])) - float(
        np.log(2)
    )


def _of_step(space: Space, known: Sequence[Observation], values: Floats) -> Floats:
    n = len(values)
    y = values - values.mean()
    y /= np.abs(y).max()
    count, total = _after(space, known, np.column_stack([np.ones(n), y])).T
    # With a last entry for no culprit.
    count, total = np.append(count, 0), np.append(total, 0)
    pairs = count * (n - count) / n
    step = np.where(pairs > 0, total / np.maximum(pairs, 1e-9), 0)
    within = np.maximum(y @ y - pairs * step**2, 1e-9 * (y @ y))
    logs = log_sum(weigh_step(step[None], pairs[None], within[None], n - 1)[0])[0]
    return np.asarray(logs[:-1] - logs[-1])
