"""Whether the runs of a reverted culprit look like the old side or the new. Pure."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal

from bireme_bisect.bisection.verdicts import Judged
from bireme_bisect.search import SearchState, Verdict

RevertOutcome = Literal["cured", "not_cured", "conflict", "untestable", "undecided"]

_MOST_RUNS = 200
_MOST_LOST = 5
# Rounded values may agree by luck.
_FEWEST_ALIKE = 4
# No single value of a metric settles the matter: it may be an outlier.
_MOST_FROM_ONE_VALUE = 2.5


def revert_outcome(
    runs: Sequence[Judged], state: SearchState, confidence: float, *, deterministic: bool
) -> RevertOutcome | None:
    """A sequential test between the two sides as the search learned them. None: run again."""
    told = [j for j in runs if j.verdict in (Verdict.PASS, Verdict.FAIL, Verdict.VALUE)]
    if not told:
        hopeless = any(j.trial.state == "untestable" for j in runs)
        return (
            "untestable" if hopeless or len(runs) >= (1 if deterministic else _MOST_LOST) else None
        )
    if state.old is None or state.new is None:
        return "undecided"
    odds = sum(_for_old(j, state.old, state.new, state.noise) for j in told)
    spent = len(runs) >= _MOST_RUNS
    values = [
        j.trial.value for j in told if j.verdict is Verdict.VALUE and j.trial.value is not None
    ]
    if len(values) > 1 and all(map(math.isfinite, (*values, state.old, state.new))):
        # The reverted code is a commit like any other, with an offset that repeats only echo.
        noise = state.noise or 0.0
        between = state.scatter or (noise if len(set(values)) == 1 else 0.0)
        if between:
            within = noise / math.sqrt(len(values)) if state.scatter else 0.0
            middle, spread = statistics.median(values), math.hypot(between, within)
            odds = _log_ratio(middle, state.old, state.new, spread)
            spent |= len(values) >= _FEWEST_ALIKE and within < between / 3
    if deterministic or abs(odds) >= math.log(confidence / (1 - confidence)):
        return "cured" if odds > 0 else "not_cured"
    return "undecided" if spent else None


def _log_ratio(value: float, old: float, new: float, noise: float | None) -> float:
    spread = max(noise or 0.0, abs(new - old) / 100, 1e-300)
    return (old - new) / spread * (value - (old + new) / 2) / spread


def _for_old(run: Judged, old: float, new: float, noise: float | None) -> float:
    """The log of how much likelier the run is on the old side than on the new."""
    value = run.trial.value
    if run.verdict is not Verdict.VALUE or value is None:
        old, new = (min(max(rate, 1e-3), 1 - 1e-3) for rate in (old, new))
        return math.log(old / new if run.verdict is Verdict.FAIL else (1 - old) / (1 - new))
    if not all(map(math.isfinite, (value, old, new))):
        like_old, like_new = (math.isfinite(value) == math.isfinite(side) for side in (old, new))
        return _MOST_FROM_ONE_VALUE * (like_old - like_new)
    ratio = _log_ratio(value, old, new, noise)
    return min(max(ratio, -_MOST_FROM_ONE_VALUE), _MOST_FROM_ONE_VALUE)
