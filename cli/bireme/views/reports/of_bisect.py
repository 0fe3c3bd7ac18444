"""The report of a bisect."""

import os
import re
from collections.abc import Sequence

from bireme.views.reports import comparison, evidence, history, narrowed
from bireme.views.reports import document as d
from bireme.views.reports.evidence import Example, clip, some, tally
from bireme.views.reports.secrets import Masker
from bireme.views.terminal.bisect import (
    candidate_names,
    inner_title,
    level,
    percent,
    question,
    set_title,
)
from bireme.views.terminal.narrowed import descent
from bireme.views.terminal.text import duration
from bireme_bisect.bisection.baseline import settled
from bireme_bisect.bisection.journal import BisectJournal
from bireme_bisect.bisection.result import BisectResult, Culprit
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.git.details import CommitDetails
from bireme_jobs.failures.model import Failure
from bireme_jobs.failures.signature import similar
from bireme_jobs.wording import counted
from bireme_launcher.store.entry import Entry

_FILES = 15
_CULPRITS = 20
# Each comparison of curves reads the logs of several runs.
_COMPARED = 5
_FAILURES = 5
_DOUBTS = {"failed": "Check failed", "unchecked": "Unchecked"}
_MODES = {
    "default": "Each side's failure rate was learned from the runs.",
    "deterministic": "Every result was trusted (`--deterministic`).",
    "trust-failures": "A pass may be luck, but every failure was trusted (`--trust-failures`).",
    "metric": "Each side's level, and the noise, were learned from the runs.",
}


def of_bisect(entry: Entry, stored: BisectResult) -> d.Document:
    journal = BisectJournal(entry)
    request, trials = journal.request(), settled(journal.trials())
    masker = Masker(request.job, {stored.key: {t.at for t in trials}} if stored.key else {})
    result, job = masker.within(stored), masker.within(request.job)
    sides = [f for c in result.culprits for f in (c.before, c.after)] or [result.failure]
    failures = {failure.signature: failure for failure in sides if failure}
    examples = {
        signature: _example(entry, signature, trials, stored, masker) for signature in failures
    }
    doubts = {
        c.detail: f"{_DOUBTS[c.state]} ({c.name}): " for c in result.checks if c.state != "ok"
    }
    warnings = [doubts.get(text, "") + text for text in dict.fromkeys((*doubts, *result.warnings))]
    sections = [d.Section("Notes", evidence.notes([*warnings, *result.notes]))]
    for number, culprit in enumerate(result.culprits[:_CULPRITS], 1):
        several = len(result.culprits) > 1
        title = f"Change {number} of {len(result.culprits)}" if several else _role(result, culprit)
        failure = culprit.after or culprit.before
        seen = examples.get(failure.signature) if failure else None
        compared = comparison.blocks(entry, result, culprit) if number <= _COMPARED else []
        unmasked = descent(stored.culprits[number - 1])
        for each, as_stored in zip(descent(culprit), unmasked, strict=True):
            below = narrowed.blocks(result, each, as_stored) + ([] if each.repo else compared)
            heading = inner_title(each) if each.repo else title
            sections.insert(-1, d.Section(heading, _culprit(result, each, seen, below)))
    which = _which(result, trials, list(failures.values())) if len(failures) > 1 else {}
    chart = None if result.seeks_set else history.chart(result, which)
    blocks = [*([chart] if chart else []), *history.table(result, which)]
    mode = "Each run was judged by a person (`--ask`)." if result.asked else _MODES.get(result.mode)
    asked = question(result)
    how = f"{asked[:1].upper()}{asked[1:]}. {mode or ''}"
    sections.append(d.Section("History", [*blocks, d.Paragraph(d.prose(how), "faint")]))
    sections.append(d.Section("Narrowing", narrowed.runs(result)))
    for number, (signature, failure) in enumerate(list(failures.items())[:_FAILURES], 1):
        seen = examples[signature]
        shown = (seen.result.failure if seen else None) or failure
        title = f"Failure {number} of {len(failures)}" if len(failures) > 1 else "The failure"
        sections.append(d.Section(title, evidence.failure_blocks(shown, seen)))
    ran = [str(trial.number) for trial in trials if trial.counts]
    sections += [
        d.Section("Not counted", _others(result)),
        evidence.environment(job, evidence.sample(entry, ran, masker)),
        evidence.reproduce(result.command, None if request.plain else job, entry, result.cwd),
    ]
    figures = [tally(result.size, "value" if result.key else "commit"), tally(result.runs, "run")]
    figures = figures[1:] if result.seeks_set else figures
    figures += [tally(result.builds, "build")] if result.builds else []
    figures.append((duration(result.seconds), "in all"))
    if result.culprits and result.mode != "deterministic":
        least = min(culprit.confidence for culprit in result.culprits)
        figures.insert(0, (percent(least), "confidence" + " or more" * (len(result.culprits) > 1)))
    state = result.outcome.replace("_", " ") if result.state == "finished" else result.state
    repo = os.path.basename((result.repo or "").rstrip("/"))
    where = f" in {repo}" if repo and repo != result.name else ""
    return d.Document(
        f"Bisect {result.id} of {result.name}{where}",
        d.Badge(state, "good" if state == "found" else "warn"),
        _title(result),
        _lead(result),
        figures,
        sections,
        evidence.footer(entry),
    )


def _which(
    result: BisectResult, trials: Sequence[Trial], failures: Sequence[Failure]
) -> history.Which:
    numbers = {failure.signature: number for number, failure in enumerate(failures, 1)}
    which = {}
    for trial in trials:
        if failure := trial.failure:
            if failure.signature not in numbers:
                alike = (n for n, known in enumerate(failures, 1) if similar(known, failure))
                numbers[failure.signature] = next(alike, 0)
            which[f"{result.id}.{trial.number}"] = numbers[failure.signature]
    return which


def _example(
    entry: Entry, signature: str, trials: Sequence[Trial], result: BisectResult, masker: Masker
) -> Example | None:
    """At the culprit if it failed there, since line numbers move."""
    culprits = {culprit.commit or culprit.value for culprit in result.culprits}
    its = [t for t in trials if t.failure and t.failure.signature == signature and t.counts]
    its.sort(key=lambda trial: (trial.reverting is not None, trial.at not in culprits))
    found = (evidence.child(entry, str(trial.number), masker) for trial in its[:5])
    return next(filter(None, found), None)


def _role(result: BisectResult, culprit: Culprit) -> str:
    if result.seeks_set:
        return set_title(culprit)
    if result.key:
        return "First failing value" if culprit.after else "First changed value"
    return "Fix" if culprit.before and not culprit.after else "Culprit"


def _title(result: BisectResult) -> str:
    if not result.finished:
        return f"The bisect of {result.name} is still {result.state}"
    if len(result.culprits) > 1:
        names = [clip(result.short(c.commit or c.value or ""), 60) for c in result.culprits]
        return f"{len(names)} changes: {some(names, 4)}"
    if not result.culprits or result.culprits[0].candidates:
        return {
            "ambiguous": "The change is among some that cannot be tested",
            "not_reproduced": "The change could not be reproduced",
        }.get(result.outcome, "No single answer yet")
    (culprit,) = result.culprits
    if culprit.details:
        name = f"{culprit.details.commit[:7]} {clip(culprit.details.subject, 150)}"
    elif result.seeks_set:
        name = clip(result.named(culprit), 150)
    else:
        name = f"{result.key}={clip(culprit.value or '', 100)}"
    return f"{_role(result, culprit)}: {name}"


def _lead(result: BisectResult) -> d.Text:
    if result.outcome != "found" or not result.culprits:
        return d.prose(" ".join(filter(None, [result.message, result.hint])))
    first, *later = result.culprits
    if later:
        if result.metric:
            levels = [first.old, *(culprit.new for culprit in result.culprits[:_CULPRITS])]
            subject = history.measure(result)
            steps = ", then ".join(level(result, value) for value in levels if value is not None)
            return f"{'Along the range, ' * (subject != result.metric)}{subject} is {steps}."
        states = [first.before, *(culprit.after for culprit in result.culprits[:4])]
        spans = [span for state in states for span in (", then ", *_behaviour(state, 80))]
        return ("The job ", *spans[1:], ", and so on." if len(later) > 3 else ".")
    since = "As given" if first.layers else "With this change" if first.packages else "From here on"
    if result.metric:
        return f"{since}, {_sides(result, first)}."
    rate, other = first.new, first.old
    if not first.after:
        since, rate, other = ("Until here", first.old, first.new)
    often = ""
    if result.mode != "deterministic" and rate is not None and other is not None:
        # The estimates never quite reach 0 and 1, whatever the runs show.
        often = " more often" if other >= 0.15 else " sometimes" if rate < 0.5 else ""
        often = often or " usually" * (rate < 0.85)
    return (f"{since}, the job{often} ", *_behaviour(first.after or first.before))


def _behaviour(failure: Failure | None, most: int = 200) -> tuple[d.Span, ...]:
    if failure is None:
        return ("passes",)
    return ("fails with ", d.Code(clip(evidence.headline(failure), most)))


def _sides(result: BisectResult, culprit: Culprit) -> str:
    old, new = culprit.old, culprit.new
    if old is None or new is None:
        return ""
    if not result.metric:
        return f"estimated to fail {old:.0%} of runs before it and {new:.0%} from it on"
    change = f" ({(new - old) / abs(old):+.1%})" if old and abs((new - old) / old) < 100 else ""
    levels = f"{level(result, new)} in place of {level(result, old)}"
    return f"{history.measure(result)} is {levels}{change}"


def _commit(details: CommitDetails, length: int) -> tuple[d.Span, ...]:
    return (d.link(details.commit[:length], details.url), " ", clip(details.subject, 300))


def _culprit(
    result: BisectResult, culprit: Culprit, seen: Example | None, compared: Sequence[d.Block]
) -> list[d.Block]:
    details, merge = None if culprit.candidates else culprit.details, culprit.merge_details
    facts: list[tuple[str, d.Text | None]] = []
    if culprit.candidates:
        facts.append(("One of", d.Code(some(candidate_names(result, culprit), 20))))
    elif details:
        pull = next((it for it in (details, merge) if it and it.pull_request), None)
        facts += [
            ("Commit", _commit(details, 64)),
            ("Author", f"{clip(details.author, 100)}, {details.date[:10]}"),
            (
                "Pull request",
                d.link(f"#{pull.pull_request}", pull.pull_request_url) if pull else "",
            ),
            ("Merged by", _commit(merge, 12) if merge else None),
        ]
    elif culprit.value is not None:
        facts += [
            ("Value", d.Code(f"{result.key}={culprit.value}")),
            ("Just after", d.Code(f"{result.key}={culprit.previous}")),
        ]
    if culprit.repo:
        return [d.Facts(facts), *compared]
    if result.metric:
        noise = f"; runs vary by ±{level(result, result.noise)}" if result.noise else ""
        facts.append(("Change", _sides(result, culprit) + noise))
    elif len(result.culprits) > 1 or (culprit.before and culprit.after):
        facts += [("Before", _behaviour(culprit.before)), ("After", _behaviour(culprit.after))]
    if result.mode != "deterministic":
        sides = "" if result.metric else _sides(result, culprit)
        facts.append(("Confidence", percent(culprit.confidence) + (f"; {sides}" if sides else "")))
    facts.append(("Suspected because", "; ".join(clip(why, 200) for why in culprit.suspected)))
    facts.append(("Reverting it", _revert(result)))
    files = _files(details, culprit.after or culprit.before, seen) if details else []
    return [d.Facts(facts), *compared, *files]


def _revert(result: BisectResult) -> str | None:
    if (revert := result.revert) is None:
        return None
    runs = counted(revert.runs, "run")
    cured = "brings the old level back" if result.metric else "cures the bad end"
    return {
        "cured": f"{'brings the failure back' if result.fix else cured} ({runs})",
        "not_cured": f"does not bring the old behaviour back ({runs})",
        "conflict": f"does not apply cleanly: {revert.detail}",
        "untestable": f"cannot be tested: {revert.detail}",
        "undecided": f"left it undecided after {runs}",
    }[revert.outcome]


def _files(details: CommitDetails, failure: Failure | None, seen: Example | None) -> list[d.Block]:
    if seen and seen.result.failure:
        failure = seen.result.failure
    named = named_files(details.files, failure, seen.log.text if seen and seen.log else "")
    ordered = [*named, *(path for path in details.files if path not in named)]
    items: list[d.Text] = [
        (d.Code(clip(path, 200)), " ", d.Badge("in the stack", "bad"))
        if path in named
        else d.Code(clip(path, 200))
        for path in ordered[:_FILES]
    ]
    if details.file_count > len(items):
        items.append(f"and {details.file_count - len(items):,} more")
    return [d.Paragraph(f"{counted(details.file_count, 'file')} changed:", "faint"), d.Items(items)]


def named_files(paths: Sequence[str], failure: Failure | None, log: str) -> list[str]:
    """Those of `paths` that a failure's stack names, the newest frame's first.

    A frame has only a file's last name. Where the log has its folders too, they must agree.
    """
    if failure is None:
        return []
    frames = [re.search(r" \((.+):[-\d?]+\)$", frame) for frame in failure.stack]
    names = [(failure.location or "").rpartition(":")[0], *(f[1] for f in frames if f)]
    # A native stack has files only in the log, as sanitizers and PyTorch print it.
    names += re.findall(r"([\w.+-]{1,100}\.(?:c|cc|cpp|cu|cuh|h|hpp|rs)):\d", log)
    named: list[str] = []
    for name in dict.fromkeys(map(os.path.basename, names)):
        alike = [path for path in paths if os.path.basename(path) == name]
        spelled = re.findall(rf"([\w.+-]{{1,100}})/{re.escape(name)}\b", log) if alike else []
        same_folder = [p for p in alike if os.path.basename(os.path.dirname(p)) in spelled]
        named += same_folder or [path for path in alike if not spelled or path == name]
    return named


def _others(result: BisectResult) -> list[d.Block]:
    rows = [
        d.Row(
            (
                d.Code(clip(other.description, 200)),
                f"{other.runs:,}",
                d.Code(some([clip(result.short(at), 60) for at in other.at], 3)),
                other.example,
            )
        )
        for other in result.other_failures[:10]
    ]
    table = d.Table(("What happened", "Runs", "At", "Example"), rows, ("What happened",))
    return [table, *d.more(len(result.other_failures) - len(rows))]
