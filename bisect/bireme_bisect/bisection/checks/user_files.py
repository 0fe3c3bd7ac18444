"""Whether files that only the user has could change the answer."""

import os
from collections.abc import Sequence
from pathlib import PurePosixPath

from bireme_bisect.bisection.audit import Hearing, seen
from bireme_bisect.bisection.checks.runs import TracedRuns, some
from bireme_bisect.check import Check, Objection
from bireme_bisect.git.paths import inside
from bireme_bisect.git.products import is_binary
from bireme_bisect.isolation.environment import as_text
from bireme_bisect.isolation.staleness import changed_source, is_prose, is_script, is_stamp

# Of the user's files that a run read, so many are examined.
_MOST_EXAMINED = 20


def witness_check(runs: TracedRuns) -> Check:
    if hearing := runs.audit.overruled():
        return Objection(
            "witness",
            "failed",
            f"{_disagreement(runs, hearing)} In our checkout: {hearing.runs[-1].description}",
            "Give every commit your version with --pin PATH, stash your changes, or name the "
            "failure that you seek with --match.",
        )
    for hearing in runs.hearings:
        if hearing.loan.edits and hearing.witnesses:
            if not hearing.agrees:
                return Check("witness", "unchecked", _disagreement(runs, hearing))
            if runs.request.options.metric:
                unknown = f"Your {some(hearing.loan.edits)} may give other values"
                return Check("witness", "unchecked", f"{unknown} than the commit's own.")
    if any(not hearing.witnesses for hearing in runs.hearings) or not runs.trials:
        return Check("witness", "unchecked", "No run with your own files was finished.")
    head, ends = runs.isolator.head, runs.commits.ends
    if head not in (*ends.old, ends.new) or runs.isolator.patched:
        why = "your tree stands at neither end" if head else "there is no tree of yours"
        why = "--patch makes them differ" if head and runs.isolator.patched else why
        return Check("witness", "unchecked", f"No checkout was compared with yours: {why}.")
    if heard := [runs.id(h.witnesses[-1]) for h in runs.hearings if h.loan != runs.audit.given]:
        return Check("witness", "ok", f"Your own files change nothing (run {some(heard)}).")
    return Check("witness", "ok", f"At {head[:7]}, runs had the files that your tree has.")


def _disagreement(runs: TracedRuns, hearing: Hearing) -> str:
    witness = hearing.witnesses[-1]
    return (
        f"With your own version of {some(hearing.loan.edits)}, commit {hearing.at[:7]} ends "
        f"differently (run {runs.id(witness)}: {witness.description.rstrip('.')})."
    )


def ignored_files_check(runs: TracedRuns) -> Check:
    ends, supplied = runs.commits.ends, runs.audit.given.supplied
    near = runs.near or [ends.new, *ends.old]
    for hearing in filter(None, map(runs.audit.hearing, near)):
        lacking = runs.audit.wanted(hearing.failures)
        if lacking := lacking.difference(hearing.loan.supplied):
            return Objection(
                "ignored_files",
                "failed",
                f"Run {runs.id(hearing.failures[0])} failed after looking for "
                f"{some(lacking)}, which your tree has and no commit does. "
                "It cannot safely be lent to runs here.",
                "Name it by an absolute path that the nodes can read, or --pin it.",
            )
    if never_there := _never_there(runs):
        return never_there
    used = _users_files(runs, near)
    if stale := _stale(runs, used, near):
        suspect = f" {some(c[:7] for c in runs.culprits)} may only have exposed the change."
        return Objection(
            "ignored_files",
            "failed",
            f"The job needs your own {stale[0]}, which no commit has. It seems to be made from "
            f"{stale[1]}, which changes, so it is out of date for some commits."
            + (suspect if runs.culprits else ""),
            f"Build it for each commit with --setup. If it suits them all, --pin {stale[0]}.",
        )
    if first_use := _first_use(runs):
        return first_use
    # An untracked script is most often the user's own test, but may be why nothing failed.
    own = [as_text(role.command) for role in runs.request.job.roles.values()]
    scripts = {
        path
        for path in used.intersection(runs.commits.overlay.files)
        if not is_binary(runs.local.path(path))
        if (runs.culprits and is_script(runs.local.path(path)))
        or any(os.path.basename(path) in command for command in own)
    }
    shared = used - scripts
    shared = shared or {entry for entry in supplied if not runs.local.is_environment(entry)}
    if shared := {path for path in shared if "-info/" not in f"{path}/"}:
        return Check(
            "ignored_files",
            "unchecked",
            f"Runs used your own copy of {some(shared)}, which git does not track. "
            "If it is made from the project's files, make it for each commit with --setup.",
        )
    return Check("ignored_files", "ok", "No run needed a file that only your tree has.")


def _never_there(runs: TracedRuns) -> Objection | None:
    """A commit that begins to need a generated file is no culprit for a tree that lacks it."""
    options, ends = runs.request.options, runs.commits.ends
    # At the failing end, the user's tree lacks it too, and so shows them this very failure.
    if options.match or runs.isolator.head in (ends.old if options.fix else (ends.new,)):
        return None
    for culprit, parents in runs.culprits.items():
        made = [run for run in runs.audit.evidence if run.at in (culprit, *parents)]
        run = next((run for run in made if seen(run).lacks), None)
        if run and (path := seen(run).lacks) not in runs.read_at((culprit, *parents)):
            return Objection(
                "ignored_files",
                "failed",
                f"Run {runs.id(run)} failed for want of {path}, which git ignores and so no "
                f"checkout has. {culprit[:7]} only changes whether it is needed.",
                "Make it with --setup, or --pin it. If this is the failure that you seek, "
                "name it with --match.",
            )
    return None


def _first_use(runs: TracedRuns) -> Objection | None:
    """A commit that begins or ceases to read a file looks guilty of what others put in it."""
    head = runs.isolator.head
    for culprit in runs.culprits if head and not runs.gap else ():
        fails, passes = runs.sides(culprit)
        failing, passing = _users_files(runs, fails), _users_files(runs, passes)
        first = runs.made_afresh(passing - failing, fails)
        begun = {path for path in failing - passing if not is_stamp(path)}
        if begun and not all(map(is_prose, runs.changed(culprit, head or culprit))):
            first |= begun
        if first:
            return Objection(
                "ignored_files",
                "failed",
                f"{culprit[:7]} changes whether the job reads your own {some(first)}, which no "
                "commit has. If other commits' code made that, they may be to blame instead.",
                "Remove it, or make it for each commit with --setup. If it suits them all, "
                f"--pin {min(first)}.",
            )
    return None


def _users_files(runs: TracedRuns, commits: Sequence[str]) -> set[str]:
    """What runs of these commits read of the user's ignored and untracked files."""
    local, overlay, supplied = runs.local, runs.commits.overlay, runs.audit.given.supplied
    unseen = supplied if runs.gap else ()
    used = {path for entry in unseen for path in local.small(entry) or ()}
    for traces in (traces for commit in commits for traces in runs.traces(commit)):
        own = traces.setup.written | traces.replicas.written
        for path in (traces.setup.read | traces.replicas.read) - own:
            if in_tree := bool(local.tree) and inside(path, local.tree):
                path = os.path.relpath(path, local.tree)
            entry = local.entry_of(path)
            lent = entry and (in_tree or entry in supplied) and not local.is_environment(entry)
            # It may also lie behind an untracked link.
            untracked = any(
                p in overlay.files for p in (path, *map(str, PurePosixPath(path).parents))
            )
            if lent or (untracked and not overlay.pinned(path)):
                used.add(path)
    return {path for path in used if "__pycache__/" not in path}


def _stale(runs: TracedRuns, used: set[str], near: Sequence[str]) -> tuple[str, str] | None:
    """A source that changed before the culprit cannot make it look guilty."""
    if not used or (head := runs.isolator.head) is None:
        return None
    changed = set().union(*(runs.changed(commit, head) for commit in near))
    for traces in (t for commit in near for t in runs.traces(commit)):
        changed -= traces.replicas.read
    # A data set's files are alike, so one of each kind stands for the rest.
    kinds = {(runs.local.entry_of(p) or p, os.path.splitext(p)[1]): p for p in sorted(used)}
    examined = sorted(used) if len(used) <= _MOST_EXAMINED else [*kinds.values()]
    repository, untracked = runs.commits.repository, runs.commits.overlay.files
    sources = (
        (path, changed_source(repository, path, changed, ignored=path not in untracked))
        for path in examined[:_MOST_EXAMINED]
    )
    return next(((path, source) for path, source in sources if source), None)
