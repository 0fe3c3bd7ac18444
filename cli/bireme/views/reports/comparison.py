"""The curves of a metric at a culprit and just before it, and where they part."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bireme.views.reports import document as d
from bireme.views.reports import plot
from bireme.views.reports.curves import Curve
from bireme.views.reports.evidence import clip
from bireme.views.reports.frame import BOTTOM, TOP, Frame, Line, broken_legend
from bireme.views.reports.parting import Parting, find_parting
from bireme.views.reports.whole_curves import REPLICAS, WholeCurve, aligned, read_curve
from bireme_bisect.bisection.result import BisectResult, Culprit, Run
from bireme_jobs.wording import counted
from bireme_launcher.store.entry import Entry

# A side gets no further run once it has so many, or so many values, or after so many tries.
_RUNS, _VALUES, _TRIES = 4, 500_000, 12


@dataclass(frozen=True)
class _Side:
    name: str
    runs: Sequence[Run]
    curves: Sequence[WholeCurve]


def blocks(entry: Entry, result: BisectResult, culprit: Culprit) -> list[d.Block]:
    """None at all where there is nothing to compare."""
    at = culprit.commit or culprit.value
    if not result.metric or at is None or culprit.candidates:
        return []
    measured = [run for run in result.history if run.verdict == "value" and not run.reverted]
    if (earlier := _just_before(result, culprit, {run.at for run in measured})) is None:
        return []
    parent, relation = earlier
    names = [clip(result.short(name), 60) for name in (parent, at)]
    old = _side(entry, result.metric, relation + names[0], [r for r in measured if r.at == parent])
    new = _side(entry, result.metric, names[1], [r for r in measured if r.at == at])
    if not old.curves or not new.curves:
        return []
    steps, table = aligned([*old.curves, *new.curves])
    if all(len(curve.values) < 2 for curve in (*old.curves, *new.curves)):
        return []
    seeded = len(table) == 2 and any(
        _repeated(entry, result.metric, side, measured) for side in (old, new)
    )
    parting = find_parting(table[: len(old.curves)], table[len(old.curves) :], seeded=seeded)
    places = range(1, table.shape[1] + 1) if steps is None else steps.tolist()
    unit = "report" if steps is None else "step"
    said = _finding(parting, unit, places, old, new) + " " + _basis(old, new)
    subject = f"The curves of {result.metric} at {new.name} and at {old.name}"
    chart = _chart(result.metric, parting, unit, places[parting.at], old, new)
    return [d.Paragraph(f"{subject} {said}"), chart]


def _just_before(result: BisectResult, culprit: Culprit, ran: set[str]) -> tuple[str, str] | None:
    """What the culprit is compared with, and the words that go before its name."""
    if culprit.previous in ran and culprit.previous is not None:
        return culprit.previous, ""
    for parent in culprit.details.parents if culprit.details else ():
        if parent in ran:
            return parent, "its parent "
    order = sorted(result.points, key=lambda point: point.position)
    earlier = itertools.takewhile(lambda p: p.at != (culprit.commit or culprit.value), order)
    nearest = [point.at for point in earlier if point.at in ran][-1:]
    return (nearest[0], "the earlier " + "commit " * (not result.key)) if nearest else None


def _side(entry: Entry, metric: str, name: str, runs: Sequence[Run]) -> _Side:
    read: list[Run] = []
    curves: list[WholeCurve] = []
    for run in runs[:_TRIES]:
        if len(curves) >= _RUNS or sum(len(curve.values) for curve in curves) >= _VALUES:
            break
        if curve := read_curve(entry, run.id, metric):
            read.append(run)
            curves.append(curve)
    return _Side(name, read, curves)


def _repeated(entry: Entry, metric: str, side: _Side, measured: Sequence[Run]) -> bool:
    """Whether a run elsewhere in the range has the very same curve, as a seeded job's does."""
    own = side.runs[0]
    twin = next((run for run in measured if run.value == own.value and run.id != own.id), None)
    curve = read_curve(entry, twin.id, metric) if twin else None
    return curve is not None and np.array_equal(curve.values, side.curves[0].values, equal_nan=True)


def _finding(parting: Parting, unit: str, places: Sequence[int], old: _Side, new: _Side) -> str:
    at = f"{unit} {places[parting.at]:,}"
    match parting.kind:
        case "exact" if parting.sure:
            return f"part at {at}. Before it they are identical."
        case "exact":
            return f"first differ at {at}. No run was repeated, so that may be noise."
        case "about":
            low, high = places[parting.low], places[parting.high]
            hidden = "A gap smaller than the noise may have begun earlier."
            return f"part at about {at} (between {low:,} and {high:,}). {hidden}"
        case "start" if parting.sure:
            return "differ from the first value on."
        case "start":
            return "differ from the first value on, though with so few runs that may be chance."
        case "new breaks" | "old breaks":
            name = (new if parting.kind == "new breaks" else old).name
            return f"part at {at} at the latest. From there on, a run of {name} is NaN or infinite."
        case "same":
            return f"are identical at each {unit} that both have, up to {places[-1]:,}."
        case "unknown":
            return "are too noisy or too short to tell where they part."


def _basis(old: _Side, new: _Side) -> str:
    runs = f"{counted(len(new.curves), 'run')} against {len(old.curves)}"
    replicas = max(curve.replicas for curve in (*old.curves, *new.curves))
    if replicas > REPLICAS:
        return f"That is from {runs}, each the mean of {REPLICAS} of its {replicas:,} replicas."
    return f"That is from {runs}" + ", each the mean of its replicas" * (replicas > 1) + "."


def _chart(metric: str, parting: Parting, unit: str, at: int, old: _Side, new: _Side) -> d.Chart:
    lines = [
        (_thinned(curve, unit == "step"), style, f"{run.id} at {side.name}")
        for side, style in ((old, "s0"), (new, "s1"))
        for run, curve in zip(side.runs, side.curves, strict=True)
    ]
    frame = Frame.around(line for line, _, _ in lines)
    shapes, legend = frame.axes(), {"s0": old.name, "s1": new.name}
    for line, style, name in lines:
        shapes += frame.line(line, style, name)
        legend |= broken_legend(line)
    if parting.kind not in ("same", "unknown"):
        share = frame.xs.share(at)
        verb = "part" if parting.sure else "differ"
        when = {"about": "at about", "exact": "at", "start": "from"}.get(parting.kind, "by")
        anchor, dx = ("end", -8) if share > 0.5 else ("", 8)
        text = f"they {verb} {when} {unit} {at:,}"
        shapes.append(plot.upright(share, TOP - 6, BOTTOM, "guide bad"))
        shapes.append(plot.label(share, 5, text, f"bad haloed {anchor}", dx))
    caption = f"{metric} by {unit}" + ", on a log scale" * frame.ys.log
    return d.Chart(caption, frame.height, shapes, legend)


def _thinned(whole: WholeCurve, stepped: bool) -> Line:
    steps = whole.steps.tolist() if stepped and whole.steps is not None else itertools.count(1)
    curve = Curve()
    for count, (step, value) in enumerate(zip(steps, whole.values.tolist(), strict=False)):
        curve.add(count, step, value)
    return [(int(step), value) for _, step, value in curve.points()]
