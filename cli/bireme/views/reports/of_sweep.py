"""The report of a sweep."""

import math
from collections.abc import Sequence

from bireme.views.reports import document as d
from bireme.views.reports import evidence, plot
from bireme.views.reports.evidence import clip, tally
from bireme.views.reports.secrets import Masker
from bireme.views.terminal import sweep as text
from bireme.views.terminal.text import duration
from bireme_bisect.sweep.journal import SweepJournal
from bireme_bisect.sweep.result import Cell, Finding, SweepResult
from bireme_jobs.wording import counted
from bireme_launcher.store.entry import Entry

_ROWS = 120
_FINDINGS = 6
_METRICS = 6
_PLOTTED_CELLS = 32
# The characters that fit in a narrow gutter.
_NARROW = 7


def of_sweep(entry: Entry, stored: SweepResult) -> d.Document:
    job = SweepJournal(entry).request().job
    masker = Masker(job, stored.over)
    result, job = masker.within(stored), masker.within(job)
    cells = text.chosen_cells(result, _ROWS)
    heads, rows = text.cell_table(result, cells, _METRICS)
    table = d.Table(
        heads, [d.Row(row, "bad" if c.failures else "") for row, c in zip(rows, cells, strict=True)]
    )
    grid: list[d.Block] = [*([_heat(result)] if len(result.cells) > 1 else []), table]
    grid += d.more(len(result.cells) - len(cells), "more cells; `bireme status --json` has all")
    unrun = [f"Not run, {counted(n, 'cell')}: {why}" for why, n in text.not_run(result).items()]
    cut_short = " ".join(filter(None, [result.message, result.hint]))
    sections = [d.Section("Cells", [*grid, *evidence.notes([*unrun, *result.warnings, cut_short])])]
    for finding in result.findings[:_FINDINGS]:
        seen = evidence.child(entry, finding.example, masker)
        blocks = [*_conclusion(finding), *evidence.failure_blocks(finding.failure, seen)]
        sections.append(d.Section(f"Failure {finding.label}", blocks))
    rarer = [
        d.Row((f.label, d.Code(evidence.headline(f.failure)), f"{f.runs:,}", f.example))
        for f in result.findings[_FINDINGS : _FINDINGS + 20]
    ]
    ran = [run.id for run in result.history if run.counts]
    sections += [
        d.Section("Rarer failures", [d.Table(("", "Error", "Runs", "Example"), rarer, ("Error",))]),
        d.Section("Metrics", _metrics(result)),
        evidence.environment(job, evidence.sample(entry, ran, masker)),
        evidence.reproduce(result.command, job, entry, result.cwd),
    ]
    figures = [tally(len(result.cells), "cell"), tally(result.runs, "run")]
    figures += [(f"{result.failures:,}", "failed"), (duration(result.seconds), "in all")]
    if result.cluster_faults:
        figures.append((f"{result.cluster_faults:,}", "lost to the cluster"))
    failing, tried = (
        sum(c.failures > 0 for c in result.cells),
        sum(c.runs > 0 for c in result.cells),
    )
    title = f"{result.name} failed in {failing:,} of {counted(tried, 'cell')}"
    if not failing:
        title = f"{result.name} passed in {counted(tried, 'cell')}" if tried else "No cell has run"
    lead = result.findings[0].conclusion if len(result.findings) == 1 else ""
    if len(result.findings) > 1:
        lead = " ".join(f"{f.label}: {f.conclusion}" for f in result.findings[:3])
    return d.Document(
        f"Sweep {result.id}",
        d.Badge(result.state, "" if result.state == "finished" else "warn"),
        title + " so far" * (result.state != "finished"),
        clip(lead, 1000),
        figures,
        sections,
        evidence.footer(entry),
    )


def _conclusion(finding: Finding) -> list[d.Block]:
    supported = finding.separation is not None and finding.separation.supported
    words = clip(finding.conclusion, 1000)
    if finding.separation and supported:
        bound = max(math.ceil(finding.separation.chance * 1000), 1) / 10
        words += f" Chance alone gives a split this sharp at most {bound:g}% of the time."
    return [d.Paragraph(words, "bad" if supported else "warn")]


def _name(values: Sequence[str]) -> str:
    return ", ".join(values)


def _heat(result: SweepResult) -> d.Chart:
    """The last key runs across, and the others down."""
    *outer, inner = result.over
    columns = result.over[inner]
    rows = len(result.cells) // len(columns)
    pitch = 34.0 if rows <= 12 else max(440 / rows, 0.2)
    roomy = pitch >= 16 and len(columns) <= 8
    top, shapes = 20.0, []
    every = math.ceil(len(columns) / 8)
    for number in range(0, len(columns), every):
        # A phone has room for four.
        style = "middle spare" if len(columns) > 4 and number // every % 2 else "middle"
        name = clip(columns[number], 24 if len(columns) <= 2 else 10)
        shapes.append(plot.label((number + 0.5) / len(columns), 8, name, style))
    legend = {}
    for number, cell in enumerate(result.cells):
        row, column = divmod(number, len(columns))
        start, end, y = column / len(columns), (column + 1) / len(columns), top + row * pitch
        style, meaning = _shade(cell)
        legend[style] = meaning
        values = list(cell.set.values())
        title = f"{clip(_name(values), 100)}: {text.failed_text(cell)}"
        tile = f"{style} pale" + " tile" * (pitch >= 8 and len(columns) <= 60)
        shapes.append(plot.bar(start, end, y, pitch, tile, title))
        if roomy:
            words = text.failed_text(cell)
            shapes.append(plot.label((start + end) / 2, y + pitch / 2, words, "middle strong"))
        if outer and column == 0 and row % math.ceil(14 / pitch) == 0:
            shapes.append(plot.row_label(y + pitch / 2, _name(values[:-1])))
    caption = f"Failed runs by {inner} (across)" + (f" and {_name(outer)} (down)" if outer else "")
    long = any(len(_name(list(cell.set.values())[:-1])) > _NARROW for cell in result.cells)
    return d.Chart(caption, top + rows * pitch, shapes, legend, "wide" if long else "narrow")


def _shade(cell: Cell) -> tuple[str, str]:
    if not cell.runs:
        return "idle", "not run"
    if cell.failures == cell.runs:
        return "fail", "all failed"
    return ("warn", "some failed") if cell.failures else ("pass", "none failed")


def _metrics(result: SweepResult) -> list[d.Block]:
    """Each run's value, where there are few enough cells to name them."""
    measured = [number for number, cell in enumerate(result.cells) if cell.metrics]
    if not 1 < len(measured) <= _PLOTTED_CELLS:
        return []
    downs = {cell: 10.0 + 20 * row for row, cell in enumerate(measured)}
    names = {cell: _name(list(result.cells[cell].set.values())) for cell in measured}
    long = any(len(name) > _NARROW for name in names.values())
    whole = [
        run
        for run in result.history
        if run.counts and (run.failure is None or run.failure.kind == "expectation")
    ]
    charts: list[d.Block] = []
    for name in [name for name in text.metric_names(result) if name != "peak_memory"][:_METRICS]:
        runs = [run for run in whole if math.isfinite(run.metrics.get(name, math.nan))][:2000]
        if not runs:
            continue
        # From zero, or the noise in timings that are alike would fill the chart.
        origin = [0.0] if name == "duration" else []
        scale = plot.Scale.of([*origin, *(run.metrics[name] for run in runs)], may_be_log=True)
        bottom = 20.0 * len(measured)
        shapes = plot.x_axis(scale, 0, bottom, plot.number)
        for cell, y in downs.items():
            shapes += [plot.level(y, "guide"), plot.row_label(y, names[cell])]
        for run in runs:
            value, style = run.metrics[name], "fail" if run.failure else "value"
            title = f"{run.id}: {text.metric_text(name, value)}"
            shapes.append(plot.mark(scale.share(value), downs[run.cell], style, title))
        legend = {"fail": "missed an expectation"} if any(run.failure for run in runs) else {}
        what = "duration in seconds" if name == "duration" else clip(name, 80)
        caption = f"{what}, for each run, by {_name(list(result.over))}" + "; log scale" * scale.log
        charts.append(d.Chart(caption, bottom + 22, shapes, legend, "wide" if long else "narrow"))
    return charts
