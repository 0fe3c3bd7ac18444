"""Whether a job's trainers are getting on. Pure."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

# A single step line may be a banner, such as "batch 64".
_STEPPING = 2
# One that has paused before, as for an evaluation, may pause for this many times as long.
_SLACK = 3


class _Series(NamedTuple):
    """One kind of count: steps, epochs, a bar of one length, or the values of a metric."""

    at: float
    step: int | None
    times: int


@dataclass
class _Steps:
    at: float
    series: dict[str, _Series] = field(default_factory=dict)
    longest_pause: float = 0.0

    def regular(self) -> dict[str, _Series]:
        return {kind: its for kind, its in self.series.items() if its.times >= _STEPPING}


class Progress:
    def __init__(self, limit: float | None, now: float) -> None:
        self._limit, self._last_output = limit, now
        self._steps: dict[str, _Steps] = {}

    def excuse(self, now: float) -> None:
        """Up to now, nobody could be expected to be heard."""
        self._last_output = now
        for steps in self._steps.values():
            steps.at = now

    def began(self, name: str) -> None:
        self._steps.pop(name, None)

    def output(self, now: float) -> None:
        self._last_output = now

    def stepped(self, name: str, counts: Mapping[str, int | None], now: float) -> None:
        steps = self._steps.setdefault(name, _Steps(now))
        # The pause before a series has begun is a start-up's.
        if counts.keys() & steps.regular().keys():
            steps.longest_pause = max(steps.longest_pause, now - steps.at)
        steps.at = now
        for kind, step in counts.items():
            times = steps.series[kind].times if kind in steps.series else 0
            steps.series[kind] = _Series(now, step, times + 1)

    def steps(self, name: str) -> bool:
        return name in self._steps and bool(self._steps[name].regular())

    def silent(self, now: float) -> bool:
        return self._limit is not None and now - self._last_output > self._limit

    def lagging(self, peers: Collection[str], now: float) -> list[str]:
        """Those that have stopped a count that another goes on with.

        Every rank shows a bar as it loads, and then often only the first prints its steps.
        """
        if (limit := self._limit) is None:
            return []
        known = {name: self._steps[name] for name in peers if name in self._steps}
        quiet = [n for n, s in known.items() if now - s.at > max(limit, _SLACK * s.longest_pause)]
        farthest: dict[str, float] = {}
        for steps in known.values() if quiet else ():
            for kind, its in steps.regular().items():
                if now - its.at < limit / 2:
                    farthest[kind] = max(farthest.get(kind, 0), its.step or 0)
        # One that is ahead of them all may be waiting for them.
        return [
            name
            for name in quiet
            if any(farthest.get(k, -1) >= (s.step or 0) for k, s in known[name].regular().items())
        ]
