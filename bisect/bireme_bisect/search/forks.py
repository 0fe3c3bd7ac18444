"""Holding a culprit at which branches part to its own runs.

If two branches each bring a change in, as a cherry-pick does, the one commit that could explain
both is where they part. A weighing search would put that commit's own runs down to luck.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from bireme_bisect.search import spans
from bireme_bisect.search.model import Change, Observation, Verdict, like_new
from bireme_bisect.search.rates import as_many
from bireme_bisect.search.spaces import Space

_ODDS = 5.0
"""The culprit's own runs must make the change so much likelier than its absence."""
_BY_CHANCE = 0.002
"""They refute it once they differ so surely from the later commits': six runs on each side do."""


@dataclass(frozen=True)
class _Tally:
    changed: int
    runs: int

    @property
    def rate(self) -> float:
        return (self.changed + 0.5) / (self.runs + 1)


@dataclass(frozen=True)
class Fork:
    """A culprit that its own runs do not yet bear out."""

    point: int
    branches: tuple[int, int]
    """Later points that show the change. Neither descends from the other."""
    refuted: bool
    to_run: tuple[int, ...]


def in_doubt(space: Space, observations: Sequence[Observation], change: Change) -> Fork | None:
    runs, changed = Counter[int](), Counter[int]()
    for observation in observations:
        if observation.verdict in (Verdict.PASS, Verdict.FAIL, Verdict.VALUE):
            runs[observation.point] += 1
            changed[observation.point] += _shows(observation, change)
    culprit, descendants = change.point, space.descendants(change.point)
    later = [point for point in runs if point != culprit and spans.holds(descendants, point)]
    showing = sorted((p for p in later if changed[p]), key=lambda point: -changed[point])
    apart = (
        pair
        for pair in combinations(showing, 2)
        if not spans.holds(space.ancestors(max(pair)), min(pair))
    )
    if (branches := next(apart, None)) is None:
        return None
    own, after, before = (
        _Tally(sum(changed[point] for point in points), sum(runs[point] for point in points))
        for points in ([culprit], later, runs.keys() - {culprit, *later})
    )
    if after.rate <= before.rate or _log_odds(own, after.rate, before.rate) >= math.log(_ODDS):
        return None
    to_run = (culprit,) if own.runs < after.runs else tuple(sorted(branches, key=runs.__getitem__))
    chance = as_many(after.changed, after.runs, own.changed, own.runs)
    return Fork(culprit, branches, chance <= _BY_CHANCE, to_run)


def _shows(observation: Observation, change: Change) -> bool:
    assert change.old is not None and change.new is not None
    if observation.value is None:
        return (observation.verdict is Verdict.FAIL) == (change.new > change.old)
    shows = like_new(observation.value, change.old, change.new)
    return math.isfinite(change.old) if shows is None else shows


def _log_odds(own: _Tally, new: float, old: float) -> float:
    unchanged = own.runs - own.changed
    return own.changed * math.log(new / old) + unchanged * math.log((1 - new) / (1 - old))
