"""How well a step of unknown size explains a metric's values, with their noise unknown too."""

from __future__ import annotations

import math

import numpy as np

from bireme_bisect.search.spaces import Floats

# The step, in units of the noise, has a mixture of normal moment priors with these variances. Such
# a prior vanishes at zero, so that "no step" can be established in a bounded number of runs.
_VARIANCES = np.array([0.7, 2.5, 10, 50, 1e3, 1e6, 1e12])[:, None, None]
_WEIGHTS = np.array([0.25, 0.25, 0.2, 0.15, 0.09, 0.04, 0.02])[:, None, None]


def weigh_step(
    step: Floats, precision: Floats, residue: Floats, freedom: Floats | int
) -> tuple[Floats, Floats]:
    """For each of the step's priors, the log likelihood and the sum of squares that is left.

    The arguments are tables of least-squares fits: the step, its precision in units of the noise,
    and the sum of squared residuals. Terms that only depend on the number of values are left out.
    """
    spread = 1 + _VARIANCES * precision
    squares = residue + precision * step**2 / spread
    shrunk = step * (1 - 1 / spread)
    moment = 1 / spread + shrunk**2 * freedom / squares / _VARIANCES
    logs = np.log(_WEIGHTS * moment / np.sqrt(spread)) - freedom / 2 * np.log(math.pi * squares)
    return logs, squares


def log_sum(logs: Floats, axis: int = 0) -> Floats:
    peak = logs.max(axis=axis, keepdims=True)
    # The floor keeps exp() off denormal floats, which are slow.
    total = np.exp(np.maximum(logs - peak, -200)).sum(axis=axis)
    return np.asarray(peak.squeeze(axis) + np.log(total))
