"""When a gap opens between two sets of noisy curves.

The gap is modelled as a shape that begins somewhere, plus noise that is partly white and partly
slow. Each beginning is weighed over all shapes and kinds of noise, and against there being no gap.
How runs of one side differ from each other tells of the noise too.
"""

import itertools
import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# The most columns that `onset` is given.
BINS = 100
_FEWEST = 16
# A gap in the very last columns could be a spike.
_LASTING = 4
# For how many columns slow noise lasts, and its variance over that of the white noise.
_MEMORIES = (1.5, 5.0, 15.0, 50.0, 200.0)
_SLOW = (0.03, 0.3, 1.5, 8.0, 50.0, 1000.0)
# The variance of the gap's size, over that of its estimate.
_SIZES = (30.0, 1e3, 1e5, 1e8)
# The logarithm of the odds that a gap needs, and the chance left out at each end of its range.
_ODDS = 7.0
_TAIL = 0.005
# A range that takes up more of the curve than this is no answer.
_WIDEST = 0.4
# Its share that is added at each end, since a real gap has none of our shapes.
_MARGIN = 0.25


def onset(before: Floats, after: Floats) -> tuple[int, int, int] | None:
    """The column at which the gap opens, and the earliest and latest that it could be."""
    count = before.shape[1]
    if count < _FEWEST:
        return None
    gap = (after.mean(axis=0) - before.mean(axis=0)) / np.sqrt(1 / len(before) + 1 / len(after))
    series = np.vstack([gap, *_contrasts(before), *_contrasts(after)])
    scale = _local_noise(series)
    if scale is None:
        return None
    own, _ = _orthonormal(_own_ways(before) / scale)
    rows = np.vstack([own, series / scale, _shapes(count).reshape(-1, count) / scale])
    fits = [
        _fit(*_whitened(rows, memory, slow), len(own), len(series))
        for memory, slow in itertools.product(_MEMORIES, _SLOW)
    ]
    without = np.logaddexp.reduce([none for none, _ in fits])
    starts = np.logaddexp.reduce([each for _, each in fits])
    total = np.logaddexp.reduce(starts)
    if total - np.log(len(starts)) - without < _ODDS:
        return None
    chances = np.cumsum(np.exp(starts - total))
    at, low, high = (int(n) for n in np.searchsorted(chances, (0.5, _TAIL, 1 - _TAIL)))
    if high - low > _WIDEST * count:
        return None
    margin = math.ceil((high - low) * _MARGIN)
    return at, max(low - margin, 0), min(high + margin, count - 1)


def _contrasts(side: Floats) -> list[Floats]:
    """Independent differences among one side's runs, each as noisy as one run."""
    return [(side[n] - side[:n].mean(axis=0)) / np.sqrt(1 + 1 / n) for n in range(1, len(side))]


def _local_noise(series: Floats) -> Floats | None:
    """A loss is noisier while it is high, and once it has blown up."""
    jitter = np.abs(np.diff(series, 2))
    if not jitter.any():
        return None
    near = (jitter[:, max(0, n - 11) : n + 10] for n in range(series.shape[1]))
    local = np.array([np.quantile(part, 0.7) for part in near])
    return np.asarray(np.maximum(local, np.quantile(jitter[jitter > 0], 0.25)))


def _shapes(count: int) -> Floats:
    """By shape, beginning and column: a jump, rises that level off, and rises that do not."""
    beginnings = np.arange(count - _LASTING + 1)[:, None]
    since = np.maximum(np.arange(1, count + 1) - beginnings, 0) / count
    levelling = [1 - np.exp(-since / length) for length in (0.02, 0.06, 0.2)]
    levelling += [1 - np.exp(-((since / length) ** 2)) for length in (0.05, 0.1, 0.17, 0.28)]
    growing = [np.expm1(since * rate) for rate in (3, 7, 14)]
    return np.array([since > 0, *levelling, since, since**2, since**3, *growing])


def _own_ways(before: Floats) -> Floats:
    """How any run may differ from another throughout: by an offset, by a factor, and in pace."""
    time = np.linspace(0, 1, before.shape[1])
    # Smooth, or it would carry the noise of the very runs that it is to explain.
    level = np.polynomial.Polynomial.fit(np.sqrt(time), before.mean(axis=0), 4)(np.sqrt(time))
    return np.array([np.ones_like(level), level, time * np.gradient(level)])


# Nothing below multiplies matrices: on a busy machine, BLAS's threads made that 20 times as slow.


def _orthonormal(rows: Floats) -> tuple[Floats, float]:
    """A basis of their span, and the logarithm of the volume that they enclose."""
    basis, volume = rows[:0], 0.0
    for row in rows:
        rest = _without(row[None], basis)
        if (length := np.sqrt((rest**2).sum())) > 1e-9 * np.abs(row).max():
            basis, volume = np.vstack([basis, rest / length]), volume + np.log(length)
    return basis, volume


def _without(rows: Floats, basis: Floats) -> Floats:
    parts = np.einsum("rc,bc->rb", rows, basis)
    return np.asarray(rows - np.einsum("rb,bc->rc", parts, basis))


def _whitened(rows: Floats, memory: float, slow: float) -> tuple[Floats, float]:
    """What a Kalman filter does not foresee in each row, and the log determinant of the noise."""
    kept = math.exp(-1 / memory)
    level, doubt, determinant = np.zeros(len(rows)), slow, 0.0
    white = []
    for column in rows.T:
        surprise, variance = column - level, doubt + 1
        white.append(surprise / math.sqrt(variance))
        determinant += math.log(variance)
        level = kept * (level + doubt / variance * surprise)
        doubt = kept**2 * doubt / variance + (1 - kept**2) * slow
    return np.array(white).T, determinant


def _fit(rows: Floats, determinant: float, ways: int, runs: int) -> tuple[float, Floats]:
    """The log likelihood of no gap, and of a gap from each column.

    The rows are a run's own `ways`, then the gap and the other series of `runs`, then the shapes.
    """
    own, volume = _orthonormal(rows[:ways])
    white, gaps = np.split(_without(rows[ways:], own), [runs])
    freedom = runs * (rows.shape[1] - ways)
    squares = max(float((white**2).sum()), 1e-300)
    none = -runs * (determinant / 2 + volume) - freedom / 2 * math.log(squares)
    lengths = np.maximum(np.einsum("rc,rc->r", gaps, gaps), 1e-300)
    # A jump at the first column is an offset, of which only rounding errors are left.
    lengths[0] = np.inf
    share = np.minimum(np.einsum("rc,c->r", gaps, white[0]) ** 2 / lengths / squares, 1)
    sizes = np.array(_SIZES)[:, None]
    odds = -np.log1p(sizes) / 2 - freedom / 2 * np.log1p(-share * sizes / (1 + sizes))
    odds = odds.reshape(-1, rows.shape[1] - _LASTING + 1)
    return none, none + np.logaddexp.reduce(odds) - math.log(len(odds))
