"""Where the culprit is expected before any run of ours, from whatever hints there are."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bireme_bisect.search.elsewhere import Elsewhere
from bireme_bisect.search.rates import RatesElsewhere
from bireme_bisect.search.spaces import Flags, Floats
from bireme_bisect.search.steps import log_sum

_BLIND = 0.25
"""The share that is spread evenly, so that the worst guess loses only two bits."""
_HUNCH = 2 / 3
"""Of the rest, the share that goes to the user's suspects."""
_MISLEADING = 0.1
"""The chance that known results show another change than the one sought, however clearly."""


@dataclass(frozen=True, eq=False)
class Prior:
    weights: Floats
    """For each candidate. All are above 0, and they add up to 1."""
    doubt: float = 0.0
    """What is added to the log odds that there is no culprit."""
    rates: RatesElsewhere | None = None

    @cached_property
    def _sums(self) -> Floats:
        return np.append(0.0, np.cumsum(self.weights))

    def between(self, low: int, high: int) -> float:
        return float(self._sums[high] - self._sums[low])

    def likeliest(self, low: int, high: int) -> int:
        return low + int(self.weights[low:high].argmax())


def blend(
    size: int,
    fits: Floats | None = None,
    suspects: Flags | None = None,
    known: Elsewhere | None = None,
) -> Prior | None:
    """None if the hints favour no candidate.

    For each candidate, `fits` is the log of how well its change fits the failure.
    """
    guess = np.full(size, 1 / size) if fits is None else np.exp(fits - log_sum(fits))
    if suspects is not None and suspects.any():
        named = np.maximum(guess, 1e-300) * suspects
        guess = (1 - _HUNCH) * guess + _HUNCH * named / named.sum()
    weights, doubt = (1 - _BLIND) * guess + _BLIND / size, 0.0
    if known is not None:
        logs = np.log(weights) + known.evidence
        # As likely as not, the other machine never showed the failure.
        total = float(np.logaddexp(log_sum(logs), 0))
        shown = np.exp(np.maximum(np.logaddexp(logs, np.log(weights)) - total, -200))
        weights = (1 - _MISLEADING) * shown + _MISLEADING * weights
        doubt = float(np.clip(np.log(2) - total, np.log(_MISLEADING), 0))
    rates = known.rates if known else None
    return Prior(weights, doubt, rates) if weights.max() > 1.001 * weights.min() else None
