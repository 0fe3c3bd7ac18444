"""`--metric-window`: a run's value as the mean of a metric's last values."""

import itertools
import math
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from bireme_launcher.controller import reread
from bireme_launcher.result import RunResult

# The widest window. One replica's is held in memory.
MOST_VALUES = 1_000_000


def window_mean(values: Sequence[float], count: int) -> float:
    """Of the last `count` values, or of all if there are fewer. There must be one."""
    last = list(itertools.islice(reversed(values), count))
    if not all(map(math.isfinite, last)):
        return sum(value for value in last if not math.isfinite(value))
    # Divided first, since `fsum` raises where a sum overflows.
    mean = 2 * math.fsum(value / (2 * len(last)) for value in last)
    return max(min(last), min(mean, max(last)))


def windowed(result: RunResult, metric: str, pattern: str | None, count: int) -> float:
    """The mean of the replicas' means, for a run that reported `metric`.

    A window reaches back over restarts, as a resumed attempt may add few values or none.
    """
    means = []
    for replica in result.replicas:
        if metric in replica.metrics:
            attempts = reread.attempts(Path(result.folder), replica, metric, pattern)
            last = deque((value for attempt in attempts for value, _ in attempt), count)
            # The job itself may have emptied its files.
            means.append(window_mean(last or [replica.metrics[metric]], count))
    return window_mean(means, len(means)) if means else result.metrics[metric]
