"""Ending runs that are well past the time at which the failure strikes."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

import numpy as np

from bireme_bisect.search import spans
from bireme_bisect.search.model import OLD_END, Change, Observation, Verdict
from bireme_bisect.search.spaces import Space
from bireme_bisect.search.steps import log_sum
from bireme_bisect.search.testability import Testability

SHOWN = 0.9
"""The share of failures that are to show before the limit. A cut run counts for no more."""
_LEAST_MARGIN = 1.25
_ANY_TIME = 3.0
"""That a failure can come at any time is as likely as that it stops within a range of e³ to 1."""
_WORTH_IT = 0.5
"""A limit past this share of a whole run saves less than confirming the answer then costs."""


def _failure_times(observations: Sequence[Observation]) -> list[float]:
    failures = (o for o in observations if o.verdict is Verdict.FAIL and o.seconds)
    # One that is noticed just after its limit did strike before it.
    return [min(filter(None, (o.seconds, o.limit))) for o in failures]


def limit(observations: Sequence[Observation]) -> float | None:
    """How long the next run is to last, if not to its end."""
    latest = max(_failure_times(observations), default=0.0)
    passes = [
        o.seconds for o in observations if o.verdict is Verdict.PASS and o.seconds and not o.cut
    ]
    whole = statistics.median(passes or [0.0])
    if not 0 < latest < _WORTH_IT * whole:
        return None
    # Failures are taken to be spread evenly up to one of these times. A run that was to be cut
    # cannot tell those beyond its limit apart.
    ends = np.geomspace(latest, whole, 200)
    watched = [o.limit or whole for o in observations if o.verdict is Verdict.FAIL and o.seconds]
    logs = -np.log(np.minimum(ends, np.array(watched)[:, None])).sum(axis=0)
    # All scales are as likely, but for the end of the run.
    step = np.log(whole / latest) / len(ends)
    logs[-1] += np.log1p(_ANY_TIME / step)
    shown = np.minimum(ends[:, None] / ends, 1) @ np.exp(logs - log_sum(logs))
    seconds = max(float(ends[np.argmax(shown >= SHOWN)]), _LEAST_MARGIN * latest)
    return seconds if seconds <= _WORTH_IT * whole else None


def standing(observations: Sequence[Observation], *, exact: bool) -> list[Observation]:
    """Without the runs under a limit that a later failure has shown to be too short.

    Their failures go too, unless results are `exact`: alone, they would inflate the failure rate.
    """
    latest = max(_failure_times(observations), default=0.0)
    return [
        o
        for o in observations
        if o.limit is None
        or o.limit >= latest
        or not (o.cut or (o.verdict is Verdict.FAIL and not exact))
    ]


def deciding(space: Space, testability: Testability, change: Change, *, fix: bool) -> list[int]:
    """The points whose passing puts the change where it is.

    They are the culprit's parents, or a fix itself. One that cannot be tested was cleared by the
    nearest points that contain it.
    """
    first = min(change.candidates, default=change.point)
    sides = {change.point} if fix else {*change.parents(space)}

    def contains(point: int, other: int) -> bool:
        return spans.holds(space.ancestors(point), other)

    points = set(filter(testability.testable, sides))
    for side in sides - points:
        later = [p for p in testability.told if contains(p, side) and contains(p, first) == fix]
        points.update(p for p in later if not any(o != p and contains(p, o) for o in later))
    return sorted(points) if sides else list(range(OLD_END, -space.old_ends - 1, -1))
