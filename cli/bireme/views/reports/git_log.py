"""A bisect as a log for `git bisect replay`.

Git believes every mark. So a commit is marked with the side that the search puts it on, whatever
its own runs did, and is left out where that is in doubt.
"""

import graphlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from bireme.views.reports.document import visible
from bireme.views.reports.secrets import Masker
from bireme_bisect.bisection.journal import Request
from bireme_bisect.bisection.result import BisectResult
from bireme_bisect.git import details, history
from bireme_bisect.git.command import GitError
from bireme_bisect.git.history import Commits
from bireme_jobs.errors import InputError

Side = Literal["old", "new", "skip"]
Parents = Mapping[str, Sequence[str]]

# What a side's probability must reach while the search has no answer.
_SURE = 0.99
# With these, the runs speak against the ends or against a single change.
_REFUTED = ("check_failed", "contradiction", "noise_between_commits")


@dataclass(frozen=True)
class _Belief:
    # For each commit that may hold the change, the probability that it does.
    chances: Mapping[str, float]
    # The search has ended with these as its answer.
    concluded: bool = False
    # Under `--all`, the commits of the later changes.
    later: tuple[str, ...] = ()


def to_git_log(request: Request, commits: Commits, result: BisectResult) -> str:
    belief = _belief(request, result)
    try:
        marks = _marks(request, commits, result, belief)
        subjects = details.subjects(commits.repository, list(marks)) if marks else {}
    except GitError as error:
        raise InputError(
            f"--git-log needs the commits of {commits.repository.name}. {error.message}",
            "Put the repository back, or leave out --git-log.",
        ) from None
    masker, terms = Masker(request.job), _terms(result)

    def comment(text: str) -> str:
        return f"# {visible(' '.join(masker.text(text).split()))}".rstrip()

    def about(label: str, commit: str) -> str:
        return comment(f"{label}: [{commit}] {subjects.get(commit, '')}")

    lines = [comment(remark) for remark in _remarks(result, belief)]
    # Ends given here would make git answer at once, and a replay then fails.
    options = _start_options(request, commits, result, belief)
    lines.append(" ".join(["git bisect start", *(f"'{word}'" for word in options)]))
    for commit, side in marks.items():
        lines += [about(terms[side], commit), f"git bisect {terms[side]} {commit}"]
    if _found(belief):
        lines += [about(f"first {terms['new']} commit", commit) for commit in belief.chances]
    return "".join(f"{line}\n" for line in lines)


def _belief(request: Request, result: BisectResult) -> _Belief:
    if result.outcome in ("found", "ambiguous"):
        changes = [c.candidates or (c.commit or "",) for c in result.culprits]
        first, *later = changes or [result.candidates]
        chances = {commit: 1 / len(first) for commit in first}
        return _Belief(chances, True, tuple(commit for change in later for commit in change))
    # The probabilities of several changes do not exclude each other, so they cannot be added.
    if request.options.all or _refuted(result) or result.reason == "untestable_end":
        return _Belief({})
    return _Belief({point.at: point.probability for point in result.points if point.probability})


def _found(belief: _Belief) -> bool:
    return belief.concluded and len(belief.chances) == 1


def _refuted(result: BisectResult) -> bool:
    return result.outcome == "not_reproduced" or result.reason in _REFUTED


def _marks(
    request: Request, commits: Commits, result: BisectResult, belief: _Belief
) -> dict[str, Side]:
    """In the order to write them. Git keeps only the last new commit, so that is the oldest."""
    repository, options = commits.repository, request.options
    parents = history.load_range(
        repository, result.old_ends, result.new_end, first_parent=options.first_parent
    )
    order = list(graphlib.TopologicalSorter(parents).static_order())
    runs = [run for run in result.history if not run.reverted]
    judged = {run.at for run in runs if run.verdict in ("pass", "fail", "value")}
    untestable = {run.at for run in runs if run.verdict == "untestable"} - judged
    skipped = [*sorted(untestable), *(c for c in commits.skipped if c in parents)]
    marks: dict[str, Side] = dict.fromkeys(skipped, "skip")
    if not _refuted(result):
        named = {*judged, *result.old_ends, result.new_end}
        if belief.concluded:
            # Of the candidates, only one that descends from all the others has a side.
            marks |= dict.fromkeys(belief.chances, "skip")
            named.update(belief.chances)
        else:
            named -= untestable
            marks |= {c: side for c, side in _given(request, result).items() if c in named}
            marks |= _trusted(request, result)
        marks |= _likely(sorted(named), belief, parents, order)
    if _found(belief):
        (culprit,) = belief.chances
        above = history.real_parents(repository, culprit)
        marks |= dict.fromkeys(above[:1] if options.first_parent else above, "old")
        marks[culprit] = "new"
    places = {commit: place for place, commit in enumerate(order)}
    old, new, skips = (
        sorted((c for c in marks if marks[c] == side), key=lambda c: places.get(c, -1))
        for side in ("old", "new", "skip")
    )
    if belief.concluded and old and new:
        # Git would stop to ask about these, although an old commit comes after each.
        bases = history.merge_bases(repository, old, new[0])
        marks |= dict.fromkeys(bases, "old")
        old += bases
    return {commit: marks[commit] for commit in (*old, *skips, *reversed(new))}


def _given(request: Request, result: BisectResult) -> dict[str, Side]:
    """The ends, on the user's word. An old end that the bisect chose is only a guess."""
    vouched = request.options.good or request.options.broken
    return {**dict.fromkeys(result.old_ends if vouched else (), "old"), result.new_end: "new"}


def _trusted(request: Request, result: BisectResult) -> dict[str, Side]:
    """The runs that the user has said to believe."""
    if request.options.all or result.mode not in ("deterministic", "trust-failures"):
        return {}
    sides: dict[str, Side] = {"fail": "old" if result.fix else "new"}
    if result.mode == "deterministic":
        sides["pass"] = "new" if result.fix else "old"
    whole = (run for run in result.history if not run.reverted and not run.cut_short)
    return {run.at: sides[run.verdict] for run in whole if run.verdict in sides}


def _likely(
    named: Sequence[str], belief: _Belief, parents: Parents, order: Sequence[str]
) -> dict[str, Side]:
    """A commit is new if it descends from the change. Unlisted chances count for neither."""
    bits = {commit: 1 << n for n, commit in enumerate(belief.chances)}
    later = 1 << len(bits)
    own = {**dict.fromkeys(belief.later, later), **bits}
    holds: dict[str, int] = {}
    for commit in order:
        held = own.get(commit, 0)
        for parent in parents[commit]:
            held |= holds[parent]
        holds[commit] = held
    sides: dict[str, Side] = {}
    total = sum(belief.chances.values())
    sure = total - 1e-9 if belief.concluded else _SURE
    for commit in named:
        if (held := holds.get(commit, 0)) & later or not total:
            continue
        new = sum(chance for suspect, chance in belief.chances.items() if held & bits[suspect])
        if max(new, total - new) >= sure:
            sides[commit] = "new" if new >= sure else "old"
    return sides


def _terms(result: BisectResult) -> dict[Side, str]:
    fix = result.fix
    # Under `--all`, the first change may go either way.
    if result.culprits and ((first := result.culprits[0]).before or first.after):
        if first.before and first.after:
            return {"old": "old", "new": "new", "skip": "skip"}
        fix = first.before is not None
    return {"old": "broken" if fix else "good", "new": "fixed" if fix else "bad", "skip": "skip"}


def _start_options(
    request: Request, commits: Commits, result: BisectResult, belief: _Belief
) -> list[str]:
    terms, options = _terms(result), request.options
    words = []
    if terms["old"] != "good":
        words += [f"--term-old={terms['old']}", f"--term-new={terms['new']}"]
    if options.first_parent:
        words.append("--first-parent")
    paths = [history.from_top(path, commits.prefix) for path in options.path]
    # Paths only narrow what is left to search, and could hide a culprit from git.
    needed = not _found(belief) and result.reason != "outside_path"
    # A replay drops all these words if one holds a quote.
    if paths and needed and all(path.isprintable() and "'" not in path for path in paths):
        words += ["--", *paths]
    return words


def _remarks(result: BisectResult, belief: _Belief) -> list[str]:
    remarks = [f"Bireme's bisect {result.id}, for `git bisect replay`."]
    if len(result.culprits) > 1 and belief.concluded:
        remarks.append(
            f"It found {len(result.culprits)} changes. Git follows one, so this is the first."
        )
    if _found(belief):
        return [*remarks, "Each mark is the side that it concluded, not the result of one run."]
    state = "has not finished" if result.resumable else "has no single answer"
    remarks.append(f"It {state}. {result.message or ''}")
    if _refuted(result):
        return [*remarks, "No side is certain, so only untestable commits are marked."]
    return [*remarks, "Only the ends as given, and what is certain or nearly so, are marked."]
