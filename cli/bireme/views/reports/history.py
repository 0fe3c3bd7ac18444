"""A bisect's range: each run, and each commit's probability, as a chart and as a table."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from bireme.views.reports import document as d
from bireme.views.reports import plot
from bireme.views.reports.evidence import big, clip
from bireme.views.terminal.bisect import level, percent
from bireme.views.terminal.text import duration
from bireme_bisect.bisection.result import BisectResult, Point, Run

_ROWS = 60
_SUSPECTS = 12
_DOTS = 12
_MARKS = 2000
_STYLES = {"untestable": "other"}
_FAILURES = ("bad", "s3", "s1", "s4", "s7")
_CUT_SHORT = "cut short before any failure"
_WORDS = {
    "value": "measured",
    "pass": "passed",
    "fail": "failed",
    "other": "failed otherwise",
    "untestable": "untestable",
}


# Where there are several failures: by a run's ID, which one it ended in, counted from 1.
Which = Mapping[str, int]


def measure(result: BisectResult) -> str:
    """What a run's value is."""
    if (result.metric_window or 1) > 1:
        return f"the mean of the last {result.metric_window:,} values of {result.metric}"
    return result.metric or ""


def _culprits(result: BisectResult) -> dict[str, d.Tone]:
    return {
        c.commit or c.value or "": "good" if c.before and not c.after else "bad"
        for c in result.culprits
        if not c.candidates
    }


def _look(run: Run, which: Which) -> tuple[str, str]:
    """A run's style, and its meaning."""
    if run.verdict == "fail" and (number := which.get(run.id)):
        return f"fail {_FAILURES[(number - 1) % len(_FAILURES)]}", f"with failure {number}"
    if run.cut_short:
        return "pass pale", _CUT_SHORT
    return _STYLES.get(run.verdict, run.verdict), _WORDS[run.verdict]


def _name(result: BisectResult, at: str) -> str:
    return clip(at, 40) if result.key else at[:7]


def _title(result: BisectResult, run: Run) -> str:
    what = level(result, run.value) if run.value is not None else clip(run.description, 120)
    if run.cut_short:
        what = _CUT_SHORT
    return f"{run.id} at {_name(result, run.at)}: {what} ({duration(run.seconds)})"


def chart(result: BisectResult, which: Which) -> d.Chart | None:
    """The range is to scale. Down is the order of the runs, or for a metric its value."""
    shares = {p.at: max(p.position + 1, 0) / max(result.size, 1) for p in result.points}
    runs = [run for run in result.history if run.at in shares and not run.reverted]
    if not runs:
        return None
    top = 84.0
    bottom = top + (150 if result.metric else min(max(9 * len(runs), 50), 150))
    shapes = [plot.level(18), plot.level(62), plot.level(bottom + 12)]
    shapes += [plot.label(0, 18, "100%", "end", -12), plot.label(0, 62, "0%", "end", -12)]
    named: list[float] = []
    for point in sorted(result.points, key=lambda point: -point.probability)[:300]:
        share, height = shares[point.at], max(44 * point.probability, 1)
        title = f"{_name(result, point.at)}: {percent(point.probability)}"
        if point.at in _culprits(result):
            shapes.append(plot.upright(share, 62, bottom + 12, "guide s0"))
        if point.probability >= 0.001:
            shapes.append(plot.block(share, 62 - height, 6, height, "chance", title))
        if point.probability >= 0.2 and all(abs(share - other) > 0.22 for other in named):
            named.append(share)
            anchor = "end" if share > 0.9 else "middle" if share > 0.1 else ""
            shapes.append(plot.label(share, 7, _name(result, point.at), f"strong s0 {anchor}"))
    if result.metric:
        scale = plot.Scale.of((r.value for r in runs if r.value is not None), may_be_log=True)
        spell = (lambda v: level(result, v)) if result.metric == "peak_memory" else plot.number
        shapes += plot.y_axis(scale, top, bottom, spell)
        downs = [
            bottom - scale.share(run.value) * (bottom - top)
            if run.value is not None and math.isfinite(run.value)
            else top - 11
            for run in runs
        ]
    else:
        downs = [top + (bottom - top) * n / max(len(runs) - 1, 1) for n in range(len(runs))]
        shapes.append(plot.label(0, top, "first", "end", -12))
        shapes += [plot.label(0, bottom, "last", "end", -12)] * (len(runs) > 1)
    legend = {"chance": "probability"}
    for run, y in list(zip(runs, downs, strict=True))[:: math.ceil(len(runs) / _MARKS)]:
        style, meaning = _look(run, which)
        if run.value is not None and not math.isfinite(run.value):
            style, meaning = "fail", "NaN or infinity"
        legend[style] = "not counted" if style == "other" else meaning
        radius = 4 if len(runs) <= 100 else 2.5
        shapes.append(plot.mark(shares[run.at], y, style, _title(result, run), radius))
    shapes.append(plot.label(0, bottom + 25, _name(result, result.old_ends[0])))
    shapes.append(plot.label(1, bottom + 25, _name(result, result.new_end), "end"))
    below = f"{measure(result)} in each run" if result.metric else "each run, in order"
    return d.Chart(
        f"The range, to scale: where the change is, and {below}", bottom + 34, shapes, legend
    )


def table(result: BisectResult, which: Which) -> list[d.Block]:
    runs: dict[str, list[Run]] = {}
    for run in result.history:
        if not run.reverted:
            runs.setdefault(run.at, []).append(run)
    culprits, ends = _culprits(result), {*result.old_ends, result.new_end}
    likely = sorted(result.points, key=lambda point: -point.probability)[:_SUSPECTS]
    suspects = {point.at for point in likely if point.probability >= 0.001} | {*culprits}
    known = [p for p in result.points if p.at in runs or p.at in suspects or p.at in ends]
    ranked = sorted(
        known, key=lambda p: (p.at not in suspects and p.at not in ends, -len(runs.get(p.at, ())))
    )
    noun = "value" if result.key else "commit"
    rows = [
        _row(result, point, runs.get(point.at, []), which, culprits.get(point.at, ""))
        for point in sorted(ranked[:_ROWS], key=lambda point: point.position)
    ]
    heads = (result.key or "Commit", "Runs", "Probability", "No.", "Subject")
    blocks: list[d.Block] = [d.Table(heads, rows, ("Subject",))]
    if len(known) > _ROWS:
        left = f"{len(known) - _ROWS:,} more {noun}s were run; `bireme status --json` has all."
        blocks.append(d.Paragraph(d.prose(left), "faint"))
    return blocks


def _order(run: Run) -> tuple[int, bool]:
    return list(_WORDS).index(run.verdict), run.cut_short


def _row(
    result: BisectResult, point: Point, runs: Sequence[Run], which: Which, tone: d.Tone
) -> d.Row:
    counts = Counter(_look(run, which)[1] for run in sorted(runs, key=_order))
    words = [f"{count:,} {meaning}" for meaning, count in counts.items()]
    if values := [run.value for run in runs if run.verdict == "value" and run.value is not None]:
        mean = level(result, sum(values) / len(values))
        words[0] = mean if len(values) == 1 else f"{mean}, mean of {len(values):,}"
    # Sorted and thinned evenly, so that the dots keep the proportions of many runs.
    shown = runs if len(runs) <= _DOTS else sorted(runs, key=_order)
    shown = [shown[n * len(shown) // _DOTS] for n in range(_DOTS)] if len(runs) > _DOTS else shown
    dots = tuple(d.Dot(_look(r, which)[0], _title(result, r)) for r in shown)
    chance = point.probability
    shown_chance = percent(chance).replace("under ", "<")
    return d.Row(
        (
            d.Code(_name(result, point.at)),
            d.Dots(dots, ", ".join(words)) if runs else "not run",
            "" if point.position < 0 else d.Meter(min(chance, 1.0), shown_chance),
            "" if result.key else big(max(point.position + 1, 0)),
            clip(point.subject or "", 120),
        ),
        tone,
    )
