"""A run's charts: its replicas on a timeline, its metrics, and its layers by device."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bireme.views.reports import plot
from bireme.views.reports.curves import LINES, Series
from bireme.views.reports.document import Chart
from bireme.views.reports.frame import Frame, broken_legend
from bireme.views.terminal.text import duration, size
from bireme_jobs.spec import Expectation
from bireme_launcher.result import Layer, RunResult
from bireme_launcher.store import events

_LABELLED_ROWS = 32
_BARS = 6000
_STYLES = {"cause": "fail", "same": "fail", "echo": "warn"}
_MEANINGS = {
    "idle pale": "queued",
    "s3": "setup",
    "pass": "done",
    "s0": "running",
    "fail": "failed",
    "warn": "lost a peer",
    "idle": "stopped",
}


@dataclass(frozen=True)
class _Span:
    row: str
    attempt: int
    start: float
    end: float | None = None
    style: str = "s0"
    ending: str = "running"


def _closed(span: _Span, time: float) -> _Span:
    """One whose node or controller died has no event for its end."""
    return span if span.end else dataclasses.replace(span, end=time, style="idle", ending="lost")


def _spans(past: Sequence[events.Event], finished: bool) -> list[_Span]:
    spans: dict[tuple[str, int], _Span] = {}
    told_to_stop: set[tuple[str, int] | None] = set()
    # A replica outlives the attempts that restart only others.
    keys: dict[str, tuple[str, int]] = {}
    attempt, queued = 0, None

    def amend(name: str, **fields: Any) -> None:
        if key := keys.get(name):
            spans[key] = dataclasses.replace(spans[key], **fields)

    for before, event in itertools.pairwise([*past[:1], *past]):
        match event:
            case events.Waiting() if queued is None:
                queued = ("queue", attempt)
                spans[queued] = _Span("queue", attempt, event.time, None, "idle pale", event.reason)
            case events.Planned() if queued:
                spans[queued], queued = dataclasses.replace(spans[queued], end=event.time), None
            case events.Attempted() if event.replica:
                attempt = event.attempt
            case events.Attempted() | events.Resumed():
                attempt = getattr(event, "attempt", attempt + 1)
                spans |= {key: _closed(spans[key], before.time) for key in keys.values()}
                keys.clear()
            case events.Started():
                keys[event.name] = (event.name, attempt)
                spans[event.name, attempt] = _Span(event.name, attempt, event.time)
            case events.Stopping():
                told_to_stop.add(keys.get(event.name))
            case events.Exited() if keys.get(event.name) in told_to_stop:
                amend(event.name, end=event.time, style="idle", ending="stopped")
            case events.Exited():
                style = "fail" if event.exit_code else "s3" if "@" in event.name else "pass"
                ending = event.signal or f"exit {event.exit_code}"
                amend(event.name, end=event.time, style=style, ending=ending)
            case events.Diagnosed():
                for name, part in event.diagnosis.parts.items():
                    amend(name, **({"style": _STYLES[part]} if part in _STYLES else {}))
    return [
        dataclasses.replace(s, style="idle", ending="lost") if finished and s.style == "s0" else s
        for s in spans.values()
    ]


def timeline(result: RunResult, past: Sequence[events.Event], last: float) -> Chart | None:
    """`last` is the run's end, or the present."""
    spans = _spans(past, result.finished)
    if not spans:
        return None
    caption = "Each replica, from its start to its end"
    if result.restarts:
        caption += "; a dashed line is a restart"
    if len(spans) > _BARS:
        spans = [span for span in spans if span.attempt > spans[-_BARS - 1].attempt] or spans
        caption += f"; from attempt {spans[0].attempt} on"
    zero = min(span.start for span in spans)
    scale = plot.Scale(0, max(max(s.end or last for s in spans) - zero, 0.001))
    order = {replica.name: number for number, replica in enumerate(result.replicas)}
    names = sorted(dict.fromkeys(s.row for s in spans), key=lambda name: order.get(name, -1))
    crowded = len(names) > _LABELLED_ROWS
    pitch = 280 / len(names) if crowded else 22.0
    tops = {name: 6 + number * pitch for number, name in enumerate(names)}
    bottom = 8 + pitch * len(names)
    shapes = plot.x_axis(scale, 0, bottom, _seconds)
    for span in sorted(spans, key=lambda span: span.style == "fail"):
        end = span.end or last
        height = max(pitch, 2.5 if span.style == "fail" else 0) if crowded else 16.0
        title = f"{span.row}: {span.ending}, {duration(end - span.start)}"
        ends = scale.share(span.start - zero), scale.share(end - zero)
        shapes.append(plot.bar(*ends, tops[span.row], height, span.style, title))
    restarts = [e.time for e in past if isinstance(e, events.Attempted) and e.attempt]
    for time in restarts[-50:]:
        shapes.append(plot.upright(scale.share(time - zero), 0, bottom, "guide idle"))
    cause = next((r.name for r in result.replicas if r.part == "cause" and r.name in tops), None)
    # Where rows are too thin to name each, the cause and each role's first are named first.
    firsts = [name for name in names if not crowded or name.endswith(".0")]
    firsts += names[:: len(names) // 6] if crowded else []
    taken: list[float] = []
    for name in dict.fromkeys([*([cause] if cause else []), *firsts]):
        y = tops[name] + (pitch / 2 if crowded else 8)
        if all(abs(y - other) >= 12 for other in taken):
            taken.append(y)
            shapes.append(plot.row_label(y, name, "strong bad" if name == cause else ""))
    styles = {span.style for span in spans}
    legend = {style: meaning for style, meaning in _MEANINGS.items() if style in styles}
    return Chart(caption, bottom + 22, shapes, legend, "wide")


def _seconds(value: float) -> str:
    return f"{value:.4g}s" if value < 600 else duration(value)


def curves(metric: str, series: Series, result: RunResult, expected: Expectation | None) -> Chart:
    stepped = all(curve.stepped for curve in series.curves.values())
    cause = {replica.name for replica in result.replicas if replica.part == "cause"}
    current = {(replica.name, replica.attempt) for replica in result.replicas}

    def rank(key: tuple[str, int]) -> tuple[float, bool, bool]:
        age = -math.inf if key in current else -key[1]
        return age, key[0] not in cause, math.isfinite(series.curves[key].last)

    lines = {
        key: [
            (int(step if stepped else count), y) for count, step, y in series.curves[key].points()
        ]
        for key in sorted(series.curves, key=rank)[:LINES]
    }
    frame = Frame.around(lines.values(), [expected.bound] if expected else [])
    shapes = frame.axes()
    names = [r.name for r in result.replicas if any(r.name == name for name, _ in lines)]
    colours = {name: f"s{n}" for n, name in enumerate(names)} if len(names) <= plot.COLOURS else {}
    legend = {colour: name for name, colour in colours.items()}
    for (name, attempt), line in reversed(lines.items()):
        style = colours.get(name, "bad" if name in cause else "s0 pale")
        if (name, attempt) not in current:
            style = "idle pale"
            legend[style] = "an earlier attempt"
        shapes += frame.line(line, style, name)
        legend |= broken_legend(line)
    if expected:
        y = frame.down(expected.bound)
        shapes += [
            plot.level(y, "guide warn"),
            plot.label(1, y - 9, f"expected {expected}", "warn haloed end", -4),
        ]
    caption = f"{metric} by {'step' if stepped else 'report'}" + ", on a log scale" * frame.ys.log
    if (count := len(series.curves) + series.dropped) > len(lines):
        caption += f"; {len(lines)} of {count:,} curves"
    return Chart(caption, frame.height, shapes, legend)


def layers_by_device(who: str, layers: Sequence[Layer]) -> Chart:
    devices: dict[str, list[Layer]] = {}
    for layer in layers:
        devices.setdefault(layer.device, []).append(layer)
    totals = {device: sum(layer.bytes for layer in its) for device, its in devices.items()}
    most = max([*totals.values(), 1])
    shapes = []
    for number, device in enumerate(sorted(devices, key=lambda name: (len(name), name))):
        y, at = 2.0 + 26 * number, 0
        shapes.append(plot.row_label(y + 11, f"{device} · {size(totals[device])}"))
        largest = sorted(devices[device], key=lambda layer: -layer.bytes)
        parts = [(layer.name, layer.bytes) for layer in largest[:30] if layer.bytes > most / 100]
        if rest := totals[device] - sum(count for _, count in parts):
            parts.append(("smaller layers", rest))
        for name, count in parts:
            style = f"s{number % plot.COLOURS}" + " tile" * (count > most / 100)
            ends = at / most, (at + count) / most
            shapes.append(plot.bar(*ends, y, 22, style, f"{name}: {size(count)}"))
            at += count
    return Chart(f"The parameters of {who}, by device", 26.0 * len(devices), shapes, gutter="wide")
