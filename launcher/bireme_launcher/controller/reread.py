"""Every value of a metric, from the files of a run that has ended. Its journal has only some."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from bireme_launcher.controller import follow
from bireme_launcher.controller.steps import step_in
from bireme_launcher.result import ReplicaResult
from bireme_launcher.store import layout

# How far from a value its line is searched for a step.
_NEAR = 200

# A value, and its step.
Reading = tuple[float, int | None]


def attempts(
    folder: Path, replica: ReplicaResult, metric: str, pattern: str | None, *, steps: bool = False
) -> Iterator[Iterator[Reading]]:
    """The values of each attempt, in order. With `steps`, a printed one gets its line's step.

    Nothing says in what order the two files were written. So where an attempt gave the metric to
    `log_metric`, what it printed is not used.
    """

    def read(attempt: int) -> Iterator[Reading]:
        reading = None
        for reading in _called(folder / layout.report(replica.name, attempt), metric):
            yield reading
        if reading is None and pattern is not None:
            yield from _printed(folder / layout.log(replica.name, attempt), pattern, steps)

    return map(read, range(replica.attempt + 1))


def _blocks(path: Path) -> Iterator[str]:
    tail = follow.Tail(path)
    return tail.lines(tail.size(), last=True)


def _called(report: Path, metric: str) -> Iterator[Reading]:
    for text in _blocks(report):
        for line in text.splitlines():
            try:
                name, value, step = follow.told_value(json.loads(line))
            except follow.UNREADABLE:
                continue
            if name == metric:
                yield value, step


def _printed(log: Path, expression: str, steps: bool) -> Iterator[Reading]:
    pattern = re.compile(expression, re.MULTILINE)
    for text in map(follow.plain, _blocks(log)):
        matches = pattern.finditer(text)
        for word in follow.words(pattern, text):
            step = step_in(_line_of(next(matches))) if steps else None
            if (value := follow.number(word)) is not None:
                yield value, step


def _line_of(match: re.Match[str]) -> str:
    text, at = match.string, max(match.start(), match.start(match.lastindex or 0))
    before, after = text[max(0, at - _NEAR) : at], text[at : at + _NEAR]
    return before.rpartition("\n")[2] + after.partition("\n")[0]
