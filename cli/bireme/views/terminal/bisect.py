"""A bisect's result, for `bisect`, `resume` and `status`."""

import functools
import math

from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from bireme.views.terminal import narrowed
from bireme.views.terminal.text import duration, print_row, printable, size, some
from bireme_bisect.bisection.result import BisectResult, Culprit
from bireme_jobs.bisect_defaults import PACKAGES, PLACEMENT
from bireme_jobs.failures.model import Failure

_LISTED = 10
_HEADLINES = {
    "found": "Not narrowed to the end",
    "ambiguous": "Ambiguous",
    "not_reproduced": "Not reproduced",
    "inconclusive": "Inconclusive",
}


def show_bisect(console: Console, result: BisectResult) -> None:
    row = functools.partial(print_row, console)
    if not result.finished:
        console.print(f"Bisect {result.id} is {result.state}: {printable(question(result))}")
        row("Culprit", [*map(result.named, result.culprits)])
        row("So far", [state_line(result)] if result.runs else [])
        row("Waiting for", [result.waiting_for] if result.waiting_for else [])
        row("Next", [f"`bireme status {result.id}` shows it; `bireme stop {result.id}` ends it."])
        return
    if result.outcome != "found" or result.message:
        headline = _HEADLINES[result.outcome] + ": " if result.state == "finished" else ""
        console.print(printable(f"{headline}{result.message}"), style="bold yellow")
    for number, culprit in enumerate(result.culprits, 1):
        for each in narrowed.descent(culprit):
            console.print(printable(_headline(result, each, number)), style="bold green")
            for label, lines in (*_about(result, each), *narrowed.rows(result, each)):
                row(label, lines)
            _show_listing(console, result, each)
    if not result.culprits and result.failure and result.outcome != "not_reproduced":
        row("Failure", [_failure(result.failure)])
    row("Candidates", _candidates(result))
    row("Revert", _revert(result))
    row("Not counted", _others(result))
    row("Note", result.notes, "yellow")
    doubts = [check for check in result.checks if check.state != "ok"]
    warnings = [text for text in result.warnings if all(text != check.detail for check in doubts)]
    row("Warning", warnings, "yellow")
    for label, state in (("Check failed", "failed"), ("Unchecked", "unchecked")):
        fresh = (c for c in doubts if c.state == state and c.detail not in (result.message or ""))
        row(label, [f"{check.name}: {check.detail}" for check in fresh], "yellow")
    row("Cost", [_cost(result)])
    row("Next", [result.hint] if result.hint else [], "cyan")
    row("ID", [result.id])


def _show_listing(console: Console, result: BisectResult, culprit: Culprit) -> None:
    text, exact = narrowed.listing(culprit)
    if path := narrowed.patch_path(result, culprit):
        print_row(
            console,
            "Patch",
            [path if exact else f"{path} (use this: the terminal cannot show it exactly)"],
        )
    if text:
        # Segments, since Rich would turn the tabs of any other text into spaces.
        styles = {"+": "green", "-": "red", "@": "cyan"}
        lines = (f"{line}\n" for line in ("", *text.split("\n")))
        segments = (Segment(line, Style.parse(styles.get(line[0], "none"))) for line in lines)
        console.print(Segments(segments), end="")


def question(result: BisectResult) -> str:
    if result.key == PACKAGES:
        return "the packages that differ between good-env and bad-env"
    if result.key == PLACEMENT:
        return "the layers to keep on the CPU, between all-cpu and as-given"
    ends = ", ".join(map(result.short, result.old_ends))
    things = _count(result.size, "value" if result.key else "commit")
    return f"{things} from {ends} to {result.short(result.new_end)}"


def state_line(result: BisectResult) -> str:
    """Where a running search stands."""
    if result.culprits or result.narrowing_runs:
        return f"narrowing, {result.left:,} left"
    if result.seeks_set:
        return "comparing the two ends"
    parts = [f"{result.left:,} left"]
    if result.candidates:
        suspect = result.candidates[0]
        chance = next((p.probability for p in result.points if p.at == suspect), result.confidence)
        # Among many that are equally likely, the first is no suspect.
        if chance >= 0.1 or chance * result.left > 2:
            parts.append(f"suspect {result.short(suspect)} at {percent(chance)}")
    if result.mode != "deterministic" and (sides := _sides(result, result.old, result.new)):
        parts.append(sides)
    if result.seconds_to_go is not None:
        parts.append(f"about {duration(result.seconds_to_go)} to go")
    return ", ".join(parts)


def percent(share: float) -> str:
    """Rounded down, so that it never claims a certainty that is not there."""
    if share < 0.001:
        return "0%" if share < 1e-9 else "under 0.1%"
    tenths = math.floor(share * 1000 + 1e-9)
    return f"{tenths // 10}%" if 100 <= tenths < 990 or tenths == 1000 else f"{tenths / 10:.1f}%"


def level(result: BisectResult, value: float) -> str:
    return (
        size(value) if result.metric == "peak_memory" and math.isfinite(value) else f"{value:.4g}"
    )


def _sides(result: BisectResult, old: float | None, new: float | None) -> str:
    if old is None or new is None:
        return ""
    if not result.metric:
        return f"fails about {old:.0%} before and {new:.0%} after"
    noise = f" (±{level(result, result.noise)})" if result.noise else ""
    window = f" (mean of the last {result.metric_window:,})" if result.metric_window else ""
    return (
        f"{result.metric}{window} {level(result, old)} before and {level(result, new)} after{noise}"
    )


def candidate_names(result: BisectResult, culprit: Culprit) -> list[str]:
    """Those of an inner culprit are commits, whatever the bisect was over."""
    return [at[:7] if culprit.repo else result.short(at) for at in culprit.candidates]


def inner_title(culprit: Culprit) -> str:
    lost = culprit.before and not culprit.after
    return f"In {culprit.repo}" + ", the commit that makes it pass" * bool(lost)


def set_title(culprit: Culprit) -> str:
    title = "Keep on the CPU" if culprit.layers else "Culprit"
    return title if culprit.narrowing and culprit.narrowing.minimal else f"{title}, so far"


def _headline(result: BisectResult, culprit: Culprit, number: int) -> str:
    if culprit.repo:
        title = inner_title(culprit)
    elif result.seeks_set:
        return f"{set_title(culprit)}: {result.named(culprit)}"
    elif len(result.culprits) > 1:
        title = f"Change {number} of {len(result.culprits)}"
    elif result.key:
        title = (
            "First changed value" if result.metric or not culprit.after else "First failing value"
        )
    else:
        title = "Fixed by" if culprit.before and not culprit.after else "Culprit"
    if culprit.candidates or not (culprit.details or culprit.value):
        names = candidate_names(result, culprit)
        return f"{title}: one of {', '.join(some(names, _LISTED)) or 'its commits'}"
    if culprit.details:
        return f"{title}: {culprit.details.commit[:12]} {culprit.details.subject}"
    return f"{title}: {result.key}={culprit.value}"


def _about(result: BisectResult, culprit: Culprit) -> list[tuple[str, list[str]]]:
    rows = []
    details, merge = culprit.details, culprit.merge_details
    if details and not culprit.candidates:
        rows.append(("Author", [f"{details.author}, {details.date[:10]}"]))
        if merge:
            rows.append(("Merged by", [f"{merge.commit[:12]} {merge.subject}"]))
        if link := details.pull_request_url or (merge and merge.pull_request_url):
            rows.append(("Pull request", [link]))
        more = [f"and {details.file_count - 5} more"] if details.file_count > 5 else []
        rows.append(("Files", [] if culprit.hunks else [*details.files[:5], *more]))
    elif culprit.previous is not None and not culprit.candidates:
        rows.append(("Just after", [f"{result.key}={culprit.previous}"]))
    if not (result.metric or culprit.repo):
        if len(result.culprits) > 1 or (culprit.before and culprit.after):
            rows += [("Before", [_failure(culprit.before)]), ("After", [_failure(culprit.after)])]
        else:
            rows.append(("Failure", [_failure(culprit.after or culprit.before)]))
    if result.mode != "deterministic" and culprit.confidence:
        sides = _sides(result, culprit.old, culprit.new)
        rows.append(("Confidence", [percent(culprit.confidence) + (f"; {sides}" if sides else "")]))
    return [*rows, ("Suspected", [*culprit.suspected])]


def _failure(failure: Failure | None) -> str:
    if failure is None:
        return "passes"
    text = failure.message.strip().partition("\n")[0][:300]
    return f"{text} (at {failure.location})" if failure.location else text


def _candidates(result: BisectResult) -> list[str]:
    if result.culprits or result.seeks_set:
        return []
    points = {point.at: point for point in result.points}
    lines = [
        f"{result.short(at)}  {percent(points[at].probability):>5}  {points[at].subject or ''}"
        if at in points
        else result.short(at)
        for at in result.candidates[:_LISTED]
    ]
    rest = result.left - len(lines)
    return [*map(str.rstrip, lines), *([f"and {rest:,} more"] if lines and rest > 0 else [])]


def _revert(result: BisectResult) -> list[str]:
    revert = result.revert
    if revert is None:
        return []
    runs = _count(revert.runs, "run")
    back, stays = "cured", "not cured: a later commit may cause it too"
    if result.fix:
        back, stays = "the failure is back", "it still passes"
    return [
        {
            "cured": f"{back} ({runs})",
            "not_cured": f"{stays} ({runs})",
            "conflict": f"does not revert cleanly: {revert.detail}",
            "untestable": f"cannot be tested: {revert.detail}",
            "undecided": f"undecided after {runs}",
        }[revert.outcome]
    ]


def _others(result: BisectResult) -> list[str]:
    lines = []
    for other in result.other_failures:
        where = result.short(other.at[0])
        if len(other.at) > 1:
            where += f" and {len(other.at) - 1} more"
        lines.append(
            f"{other.description} ({_count(other.runs, 'run')}, at {where}; {other.example})"
        )
    return some(lines, _LISTED)


def _cost(result: BisectResult) -> str:
    parts = [_count(result.runs, "run")]
    if result.builds:
        parts.append(_count(result.builds, "build"))
    if result.cancelled:
        parts.append(f"{result.cancelled} cancelled")
    return f"{', '.join(parts)}, in {duration(result.seconds)}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
