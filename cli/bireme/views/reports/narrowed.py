"""What a culprit was narrowed to, and the runs that it took."""

from bireme.views.reports import document as d
from bireme.views.reports.evidence import clip
from bireme.views.terminal import narrowed
from bireme.views.terminal.bisect import level
from bireme_bisect.bisection.result import BisectResult, Culprit

_RUNS = 100
_TONES: dict[str, d.Tone] = {"pass": "good", "fail": "bad", "value": ""}


def blocks(result: BisectResult, culprit: Culprit, stored: Culprit) -> list[d.Block]:
    """`stored` is the culprit as it was before its secrets were masked."""
    rows = narrowed.rows(result, culprit)
    found: list[d.Block] = [d.Facts([(label, "; ".join(lines)) for label, lines in rows])]
    text, exact = narrowed.listing(culprit)
    if text:
        found.append(d.Listing(text.removesuffix("\n"), "diff" if culprit.hunks else "yaml"))
    exact = exact and d.visible(text) == text and culprit.hunks == stored.hunks
    if not exact and culprit.narrowing and (name := culprit.narrowing.patch_file):
        note = f"A report cannot show this diff exactly. The bisect's folder has it, in `{name}`."
        found.append(d.Paragraph(d.prose(note), "faint"))
    return found


def runs(result: BisectResult) -> list[d.Block]:
    rows = [
        d.Row(
            (
                run.id,
                d.Code(clip(run.at, 80)),
                d.Badge(run.verdict, _TONES.get(run.verdict, "warn"))
                if run.verdict != "value"
                else level(result, run.value or 0.0),
                d.Code(clip(run.description, 120)) if run.verdict not in ("pass", "value") else "",
            )
        )
        for run in result.narrowing_runs[-_RUNS:]
    ]
    table = d.Table(("Run", "With", "Result", "What happened"), rows, ("What happened",))
    return [table, *d.more(len(result.narrowing_runs) - len(rows), "earlier")] if rows else []
