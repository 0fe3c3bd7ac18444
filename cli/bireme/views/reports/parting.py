"""Where two sets of curves part. A wrong answer is worse than none."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from bireme.views.reports.onset import BINS, Floats, onset

# An identical start shows nothing if it has fewer distinct values than this.
_TELLING = 5
# Student's t at the two-sided level of 0.1%, for 1 degree of freedom and up.
_SURE = (637.0, 31.6, 12.9, 8.61, 6.87, 5.96)
# So many values on one side of the other curve are no accident of the noise from step to step.
_STREAK = 12


@dataclass(frozen=True)
class Parting:
    """Places are counted from 0.

    "exact": the curves are identical before `at`, and differ there.
    "about": they part near `at`, between `low` and `high`.
    "start": they are apart from the first value on.
    "new breaks", "old breaks": from `at` on, a run of that side alone is NaN or infinite.
    """

    kind: Literal["exact", "about", "start", "new breaks", "old breaks", "same", "unknown"]
    at: int = 0
    low: int = 0
    high: int = 0
    # If not, nothing shows that two runs of one side would not differ in the same way.
    sure: bool = True


def find_parting(before: Floats, after: Floats, *, seeded: bool = False) -> Parting:
    """Each has a row for each run, and the same columns. `seeded`: runs are known to repeat."""
    runs = np.vstack([before, after])
    agree = _agree(runs)
    if agree.all():
        return Parting("same")
    first = int(agree.argmin())
    if seeded or any(len(side) > 1 and _agree(side).all() for side in (before, after)):
        return Parting("exact" if first else "start", first)
    if len(runs) == 2 and len(np.unique(runs[0, :first])) >= _TELLING:
        return Parting("exact", first, sure=False)
    finite = np.flatnonzero(np.isfinite(runs).all(axis=0))
    found = _in_noise(runs[:, finite], len(before)) if len(finite) else Parting("unknown")
    if found.kind == "about":
        at, low, high = (int(finite[n]) for n in (found.at, found.low, found.high))
        return Parting("about", at, low, high)
    if found.kind == "start" and found.sure:
        return found
    old, new = _break(before), _break(after)
    if old is None and new is not None:
        return Parting("new breaks", new)
    if new is None and old is not None:
        return Parting("old breaks", old)
    return found


def _agree(runs: Floats) -> NDArray[np.bool_]:
    same = (runs == runs[0]) | (np.isnan(runs) & np.isnan(runs[0]))
    return np.asarray(same.all(axis=0))


def _break(side: Floats) -> int | None:
    """The earliest place from which one of the runs is never finite again."""
    ends = [int(np.flatnonzero(row).max(initial=-1)) + 1 for row in np.isfinite(side)]
    return min(ends) if min(ends) < side.shape[1] else None


def _in_noise(runs: Floats, split: int) -> Parting:
    # Squares of the largest and smallest floats would not fit.
    size = np.median(np.abs(runs)) or np.abs(runs).max() or 1.0
    with np.errstate(over="ignore"):
        runs = np.clip(runs / size, -1e30, 1e30)
    count = runs.shape[1]
    edges = np.linspace(0, count, min(count, BINS) + 1).astype(int)
    binned = np.column_stack([np.median(part, axis=1) for part in np.split(runs, edges[1:-1], 1)])
    found = onset(binned[:split], binned[split:])
    if len(runs) > 2:
        starts = (binned[:, 0], binned[:, : max(1, binned.shape[1] // 20)].mean(axis=1))
        if all(_apart(start, split) for start in starts):
            return Parting("start")
    if found:
        at, low, high = (int(edges[n]) for n in (found[0], max(found[1] - 1, 0), found[2] + 1))
        return Parting("about", at, low, high - 1)
    before, after = runs[:split], runs[split:]
    above, below = after.min(axis=0) > before.max(axis=0), after.max(axis=0) < before.min(axis=0)
    if count >= _STREAK and (above.all() or below.all()):
        return Parting("start", sure=False)
    return Parting("unknown")


def _apart(values: Floats, split: int) -> bool:
    """By a t test with one value for each run, so that a run's own offset counts as noise."""
    before, after = values[:split], values[split:]
    freedom = len(values) - 2
    variance = (before.var() * len(before) + after.var() * len(after)) / freedom
    error = np.sqrt(variance * (1 / len(before) + 1 / len(after)))
    # Coarse values, such as an accuracy, may agree by chance.
    if np.ptp(before) == np.ptp(after) == 0:
        return min(len(before), len(after)) >= 3 and bool(after[0] != before[0])
    return bool(abs(after.mean() - before.mean()) > _SURE[min(freedom, len(_SURE)) - 1] * error)
