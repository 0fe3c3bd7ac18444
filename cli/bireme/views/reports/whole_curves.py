"""A run's metric from its first value to its last, as one curve that others can be laid beside."""

import functools
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bireme.views.reports.onset import Floats
from bireme_jobs.errors import InputError
from bireme_launcher.controller import reread
from bireme_launcher.store import runs
from bireme_launcher.store.entry import Entry

# How many replicas' files are read for one curve.
REPLICAS = 4
_LARGEST_STEP = 1 << 53

Steps = NDArray[np.int64]


@dataclass(frozen=True)
class WholeCurve:
    values: Floats
    # None unless each value has a step, and they rise.
    steps: Steps | None
    # How many reported the metric.
    replicas: int = 1


def read_curve(bisect: Entry, identity: str, metric: str) -> WholeCurve | None:
    """The mean over replicas. None if the run was deleted, or its values cannot be put in line."""
    try:
        entry = Entry.open(bisect.path / "runs" / identity.rpartition(".")[2])
        if entry is None or (job := runs.read_job(entry)) is None:
            return None
        replicas = [r for r in runs.read_result(entry).replicas if metric in r.metrics]
        read = [
            _joined(reread.attempts(entry.path, r, metric, job.metrics.get(metric), steps=True))
            for r in replicas[:REPLICAS]
        ]
    except (InputError, OSError):
        return None
    curves = [curve for curve in read if curve]
    if not curves or len(curves) < len(read):
        return None
    steps, table = aligned(curves)
    with np.errstate(invalid="ignore", over="ignore"):
        return WholeCurve(table.mean(axis=0), steps, len(replicas))


def _joined(attempts: Iterable[Iterable[reread.Reading]]) -> WholeCurve | None:
    """An attempt replaces the steps that it does again. Without steps, nobody knows which."""
    parts = [part for part in map(_of_attempt, attempts) if len(part.values)]
    whole = parts.pop() if parts else None
    for part in reversed(parts):
        if whole is None or whole.steps is None or part.steps is None:
            return None
        kept = part.steps < whole.steps[0]
        values = np.concatenate([part.values[kept], whole.values])
        whole = WholeCurve(values, np.concatenate([part.steps[kept], whole.steps]))
    return whole


def _of_attempt(readings: Iterable[reread.Reading]) -> WholeCurve:
    values, steps = array("d"), array("q")
    for value, step in readings:
        values.append(value)
        if step is not None and abs(step) < _LARGEST_STEP:
            steps.append(step)
    rising = len(steps) == len(values) and bool((np.diff(steps) > 0).all())
    return WholeCurve(np.array(values), np.array(steps) if rising else None)


def aligned(curves: Sequence[WholeCurve]) -> tuple[Steps | None, Floats]:
    """A row for each: at the steps that all have, or else in the order of their values."""
    stepped = [(curve.steps, curve.values) for curve in curves if curve.steps is not None]
    shortest = min(len(curve.values) for curve in curves)
    if len(stepped) == len(curves):
        common: Steps = functools.reduce(np.intersect1d, (steps for steps, _ in stepped))
        if 4 * len(common) >= shortest:
            rows = [values[np.searchsorted(steps, common)] for steps, values in stepped]
            return common, np.array(rows)
    return None, np.array([curve.values[:shortest] for curve in curves])
