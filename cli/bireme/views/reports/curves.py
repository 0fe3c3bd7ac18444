"""What a run's charts need of its journal, in memory that does not grow with the run's length."""

import itertools
import math
from array import array
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from bireme_launcher.store import events, layout
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.files import Journal

# How many metrics get a chart, and how many curves a chart has.
CHARTS, LINES = 12, 32
_MOST_POINTS = 720
_LARGEST_STEP = 1 << 53

# The report's number, its step, and the value.
Point = tuple[float, float, float]


class Curve:
    """One replica's values of a metric, thinned so that its ends and every spike stay."""

    def __init__(self) -> None:
        self.stepped = True
        self._first: Point | None = None
        self._kept = array("d")
        self._latest: list[Point] = []
        self._width = 2

    def add(self, count: int, step: int | None, value: float) -> None:
        if len(self._latest) >= self._width:
            self._kept.extend(itertools.chain(*_extremes(self._latest)))
            self._latest = []
            if len(self._kept) >= 3 * _MOST_POINTS:
                self._thin()
        self.stepped &= step is not None
        self._latest.append((count, max(-_LARGEST_STEP, min(step or 0, _LARGEST_STEP)), value))
        self._first = self._first or self._latest[0]

    def _thin(self) -> None:
        points = self._unpacked()
        buckets = (_extremes(points[n : n + 6]) for n in range(0, len(points), 6))
        self._kept = array("d", (x for bucket in buckets for point in bucket for x in point))
        self._width *= 3

    def _unpacked(self) -> list[Point]:
        return list(zip(self._kept[::3], self._kept[1::3], self._kept[2::3], strict=True))

    @property
    def last(self) -> float:
        return self._latest[-1][2]

    def points(self) -> list[Point]:
        points = self._unpacked() + self._latest
        return [self._first, *points] if self._first and self._first[0] != points[0][0] else points


def _extremes(points: Sequence[Point]) -> list[Point]:
    """The lowest, the highest and the first that is not finite, in their order."""
    finite = sorted((p[2], n) for n, p in enumerate(points) if math.isfinite(p[2]))
    broken = [n for n, p in enumerate(points) if not math.isfinite(p[2])][:1]
    return [points[n] for n in sorted({*(n for _, n in finite[:1] + finite[-1:]), *broken})]


@dataclass
class Series:
    """One metric's curves, by replica and attempt."""

    curves: dict[tuple[str, int], Curve] = field(default_factory=dict)
    # Of earlier attempts, and too many to be drawn.
    dropped: int = 0


@dataclass
class Past:
    # All but the values.
    happened: list[events.Event] = field(default_factory=list)
    # Every metric, in the order of its first value. One that gets no chart has no curves.
    series: dict[str, Series] = field(default_factory=dict)
    # The time of the latest event.
    last: float = 0.0


def read_past(entry: Entry, wanted: Collection[str]) -> Past:
    """The `wanted` metrics are charted before any other."""
    past, charted = Past(), set(wanted)
    attempt = 0
    attempts: dict[str, int] = {}
    # Values stay plain records: making millions of events would take four times as long.
    for record in Journal(entry.path / layout.EVENTS).records():
        past.last = max(past.last, record["time"])
        if record["event"] != events.Measured.tag:
            past.happened.append(event := events.from_record(record))
            if isinstance(event, events.Attempted):
                attempt = event.attempt
                _drop_earlier(past, attempts)
            elif isinstance(event, events.Started):
                attempts[event.name] = attempt
            continue
        metric, name = record["metric"], record["name"]
        if metric not in past.series:
            if len(past.series) < CHARTS:
                charted.add(metric)
            past.series[metric] = Series()
        if metric in charted:
            curves, key = past.series[metric].curves, (name, attempts.get(name, attempt))
            if key not in curves:
                curves[key] = Curve()
            curves[key].add(record["count"], record.get("step"), float(record["value"]))
    return past


def _drop_earlier(past: Past, attempts: dict[str, int]) -> None:
    for series in past.series.values():
        over = [key for key in series.curves if key[1] < attempts.get(key[0], 0)]
        for key in over[:-LINES]:
            del series.curves[key]
            series.dropped += 1
