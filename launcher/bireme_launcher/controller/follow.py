"""Reading a replica's files as they grow: its output, its metrics and its own reports."""

import json
import math
import os
import re
import stat
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from bireme_jobs.plain import from_plain
from bireme_jobs.spec import Expectation
from bireme_launcher.controller.steps import last_counts
from bireme_launcher.result import Layer, PserverWait, TableShard
from bireme_launcher.store.events import Event, Held, Measured, Placed, Ready, Waited, Warned

# Small enough to stay in the processor's cache between the passes over it.
_PIECE = 256 << 10
_AT_ONE_LOOK = 8 << 20
# A longer line is searched in parts.
_LONGEST_LINE = 1 << 20
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_NUMBER = re.compile(r"(?i)[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|\bnan\b|\binf(?:inity)?\b)")
# The journal gets every value of a metric up to this many, and after that one in a while.
_EVERY_VALUE = 1000
_SECONDS_APART = 5.0
# How much of a log's new text is searched for its last step.
_STEP_WITHIN = 16 << 10
# What a line that the job itself wrote to $BIREME_REPORT may raise.
UNREADABLE = (ValueError, TypeError, KeyError, AttributeError)


class Trip(NamedTuple):
    """A value that met a `fail_if`. A built-in metric is of no one replica."""

    name: str | None
    metric: str
    value: float
    step: int | None = None


def trips(conditions: Mapping[str, Expectation], metric: str, value: float) -> bool:
    return metric in conditions and (math.isnan(value) or conditions[metric].holds(value))


def number(text: str) -> float | None:
    """The number in what a pattern caught, as in "0.25,", "[0.25]" or "np.float32(0.25)"."""
    try:
        return float(text)
    except ValueError:
        found = _NUMBER.search(re.sub(r"^[\w.]*[A-Za-z]\w*\(", "", text))
        return float(found[0]) if found else None


def plain(text: str) -> str:
    """A log's text as patterns see it."""
    text = _COLOUR.sub("", text) if "\x1b" in text else text
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def words(pattern: re.Pattern[str], text: str) -> list[str]:
    """What each match of a metric's pattern caught."""
    caught = pattern.findall(text)
    return [next(filter(None, groups), "") for groups in caught] if pattern.groups > 1 else caught


def told_value(told: Any) -> tuple[str, float, int | None]:
    """The metric, value and step in a line of `log_metric`."""
    step = told.get("step")
    return str(told["metric"]), float(told["value"]), step if isinstance(step, int) else None


def _clue(pattern: str) -> bytes:
    """Text that every match has, since `in` is several times faster than a search. May be empty."""
    start = re.match(r"\^?([\w :=]+)(?![?*{])", pattern, re.ASCII)
    return start[1].encode() if start and "|" not in pattern else b""


class Tail:
    """The whole lines that were added to a file since the last look."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.offset = 0
        self._rest = b""

    def size(self) -> int:
        try:
            status = os.stat(self.path)
        except (FileNotFoundError, NotADirectoryError):
            return 0
        # The job may have put anything there.
        return status.st_size if stat.S_ISREG(status.st_mode) else 0

    def lines(self, end: int, *, last: bool, clues: Collection[bytes] = (b"",)) -> Iterator[str]:
        """Text in blocks, but for those that have none of `clues`.

        Unless this is the `last` look it reads only so much, and others wait their turn.
        """
        end = end if last else min(end, self.offset + _AT_ONE_LOOK)
        while self.offset < end:
            with self.path.open("rb") as file:
                data = os.pread(file.fileno(), min(_PIECE, end - self.offset), self.offset)
            self.offset += len(data)
            text = self._rest + data
            cut = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
            cut = len(text) if len(text) - cut > _LONGEST_LINE else cut
            self._rest = text[cut:]
            if any(clue in text for clue in clues):
                yield text[:cut].decode(errors="replace")
            if not data:
                break
        if last and self._rest:
            yield self._rest.decode(errors="replace")
            self._rest = b""

    @property
    def unfinished(self) -> str:
        return self._rest.decode(errors="replace")


class Follower:
    def __init__(
        self,
        name: str,
        log: Path,
        report: Path,
        metrics: Mapping[str, str],
        ready: str | None,
        fail_if: Mapping[str, Expectation] | None = None,
    ) -> None:
        self.name, self._fail_if = name, fail_if or {}
        self.log, self._report = Tail(log), Tail(report)
        self._patterns = {
            metric: re.compile(text, re.MULTILINE) for metric, text in metrics.items()
        }
        self._ready = re.compile(ready, re.MULTILINE) if ready else None
        # A colour code may stand in the middle of a clue.
        self._clues = {b"\x1b", *map(_clue, filter(None, [*metrics.values(), ready]))}
        self._counts: Counter[str] = Counter()
        self._recorded: dict[str, float] = {}
        self._unrecorded: dict[str, Measured] = {}
        self.size = 0
        self.behind = False
        # Whether the last look found a new report, and the counts that it found to have moved.
        self.reported = False
        self.stepped: dict[str, int | None] = {}
        self.step: int | None = None
        self.trip: Trip | None = None
        self._printed: dict[str, int] = {}
        self._searched = 0

    def look(self, *, last: bool = False) -> Iterator[Event]:
        before, self.size, self.stepped = self.size, self.log.size(), {}
        if self.size > before:
            self._find_step()
        if self._patterns or self._ready:
            for text in self.log.lines(self.size, last=last, clues=self._clues):
                text = plain(text)
                yield from self._ready_in(text)
                yield from self._metrics_in(text)
            # A server may say that it is ready, and end no line.
            yield from self._ready_in(self.log.unfinished if self._ready else "")
            self.behind = self.log.offset < self.size
        end = self._report.size()
        self.reported = end > self._report.offset
        for text in self._report.lines(end, last=last):
            for line in text.splitlines():
                yield from self._reported(line)
        for metric, event in list(self._unrecorded.items()):
            if last or event.time - self._recorded[metric] >= _SECONDS_APART:
                self._recorded[metric] = event.time
                yield self._unrecorded.pop(metric)

    def _find_step(self) -> None:
        start = max(self._searched, self.size - _STEP_WITHIN)
        with self.log.path.open("rb") as file:
            text = os.pread(file.fileno(), max(0, self.size - start), start)
        # The rest of a number may be on its way, but a progress bar never ends its line.
        whole = len(text.rstrip(b"0123456789,"))
        self._searched = start + max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        counts = last_counts(text[:whole])
        self.stepped |= {kind: n for kind, n in counts.items() if self._printed.get(kind) != n}
        self._printed |= counts
        self.step = next(iter(counts.values()), self.step)

    def _ready_in(self, text: str) -> Iterator[Event]:
        if self._ready and text and self._ready.search(text):
            self._ready = None
            yield Ready(self.name)

    def _metrics_in(self, text: str) -> Iterator[Event]:
        for metric, pattern in self._patterns.items():
            caught = words(pattern, text)
            # Those that no journal would get need only be counted.
            room = max(0, _EVERY_VALUE - self._counts[metric])
            unread = 0 if metric in self._fail_if else max(0, len(caught) - room - 10)
            for position, word in enumerate(caught[:room] + caught[room + unread :]):
                self._counts[metric] += unread if position == room else 0
                if (value := number(word)) is not None:
                    yield from self._measured(metric, value, None, called=False)

    def _measured(
        self, metric: str, value: float, step: int | None, *, called: bool
    ) -> Iterator[Event]:
        self._counts[metric] += 1
        self.step = self.step if step is None else step
        self.stepped[f"metric {metric}"] = step
        if self.trip is None and trips(self._fail_if, metric, value):
            self.trip = Trip(self.name, metric, value, step)
        event = Measured(self.name, metric, value, self._counts[metric], step, called)
        if event.count <= _EVERY_VALUE:
            self._recorded[metric] = event.time
            yield event
        else:
            self._recorded.setdefault(metric, -math.inf)
            self._unrecorded[metric] = event

    def _reported(self, line: str) -> Iterator[Event]:
        try:
            told = json.loads(line)
            if "metric" in told:
                yield from self._measured(*told_value(told), called=True)
            elif "layers" in told:
                yield Placed(self.name, tuple(from_plain(Layer, item) for item in told["layers"]))
            elif "shards" in told:
                yield Held(self.name, tuple(from_plain(TableShard, it) for it in told["shards"]))
            elif "pserver_wait" in told:
                yield Waited(self.name, from_plain(PserverWait, told["pserver_wait"]))
            elif "warning" in told:
                yield Warned(f"{self.name}: {told['warning']}")
        except UNREADABLE:
            yield Warned(f"{self.name} wrote a line to $BIREME_REPORT that cannot be read.")
