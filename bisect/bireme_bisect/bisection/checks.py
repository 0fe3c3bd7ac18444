"""What can be said, from their traces, of how faithful a bisect's runs were."""

import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from bireme_bisect.bisection.audit import Audit, Hearing, seen
from bireme_bisect.bisection.journal import Request
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.check import Check, Objection
from bireme_bisect.git.history import Commits
from bireme_bisect.git.paths import inside
from bireme_bisect.git.products import is_binary
from bireme_bisect.isolation.foreign_code import TREE
from bireme_bisect.isolation.isolator import INSTALL_ELSEWHERE, Isolator
from bireme_bisect.isolation.staleness import COMPILED, changed_source
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.trace import Traces, read_traces

_NAMED = 3
# Of the user's files that a run read, so many are examined.
_MOST_EXAMINED = 20
# The traces of so many commits are searched for what they left behind.
_MOST_COMMITS = 40


def _some(names: Iterable[str]) -> str:
    names = sorted(names)
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


class CommitChecks:
    """The checks of a bisect over commits. `culprits` gives the parents of each."""

    def __init__(
        self,
        entry: Entry,
        request: Request,
        commits: Commits,
        isolator: Isolator,
        audit: Audit,
        culprits: Mapping[str, Sequence[str]],
    ) -> None:
        self._entry, self._request, self._commits = entry, request, commits
        self._isolator, self._local, self._audit = isolator, isolator.local, audit
        self._culprits, self._hearings = culprits, audit.hearings(culprits)
        witnesses = [witness for hearing in self._hearings for witness in hearing.witnesses]
        self._runs = [t for t in (*audit.evidence, *witnesses) if t.counts and not t.reverting]
        self._traces = functools.cache(self._traces_at)
        # A timed run is not traced, and its witnesses answer for it.
        traced = [t for t in self._runs if t.witness or not request.options.timed]
        self._gap = isolator.off or next(
            (t.seen.gap for t in traced if t.seen and t.seen.gap), None
        )
        if not any(trial.seen for trial in traced):
            self._gap = self._gap or "no run was traced"

    def all(self) -> Iterator[Check]:
        yield from (self._code(), self._environment(), self._witness(), self._ignored_files())
        yield self._build()
        if self._culprits:
            yield self._culprit()

    def _traces_at(self, commit: str) -> list[Traces]:
        """One for each way in which its runs ended. A witness serves where no other was traced."""
        runs = [t for t in self._runs if t.at == commit and t.seen and not t.seen.gap]
        kinds = {trial.state: trial for trial in [t for t in runs if not t.witness] or runs}
        return [read_traces(f"{self._entry.path}/runs/{t.number}") for t in kinds.values()]

    def _read_at(self, commits: Iterable[str]) -> set[str]:
        traces = (traces for commit in commits for traces in self._traces(commit))
        return set().union(*map(Isolator.inside_reads, traces))

    def _changed(self, old: str, new: str) -> set[str]:
        listed = self._commits.repository.git.ask("diff-tree", "-r", "-z", "--name-only", old, new)
        return set((listed or "").split("\0")[:-1])

    def _id(self, trial: Trial) -> str:
        return f"{self._entry.id}.{trial.number}"

    def _code(self) -> Check:
        if found := self._audit.foreign():
            trial, foreign = min(found, key=lambda pair: pair[1].lead is not None)
            why = (
                "and could not be led to the checkout" if foreign.lead else "which the commit lacks"
            )
            return Objection(
                "code",
                "failed",
                f"Run {self._id(trial)} did not test commit {trial.at[:7]}: from {foreign.source} "
                f"it used {foreign.path}, {why}.",
                "Have the job use a relative path or $BIREME_CHECKOUT."
                if foreign.source == TREE
                else "Uninstall that copy, or install each commit: --setup 'pip install .'.",
            )
        if self._gap:
            unknown = "Runs may have used an installed copy or your own tree in place of the commit"
            return Check("code", "unchecked", f"{unknown}, unseen, since {self._gap}.")
        if leads := self._audit.given.leads:
            led = _some({outside for outside, _ in leads})
            return Check("code", "ok", f"The job uses {led}. Runs got the commit's in its place.")
        return Check("code", "ok", "No run was seen to use the project's code from elsewhere.")

    def _environment(self) -> Check:
        if refused := self._audit.refused():
            trial, folder = refused[0]
            is_python = folder in self._isolator.environments
            return Objection(
                "environment",
                "failed",
                f"Run {self._id(trial)} tried to write to your "
                f"{'virtualenv' if is_python else 'own files in'} {folder}. That was refused, "
                "since runs cannot have a private layer over it here.",
                INSTALL_ELSEWHERE if is_python else "Have the job write to $BIREME_OUTPUT.",
            )
        if self._gap:
            unknown = "Nothing kept runs from writing to your virtualenv or .git"
            return Check("environment", "unchecked", f"{unknown}, since {self._gap}.")
        written = self._written_outside()
        if installed := {path for path in written if "-packages/" in path and os.path.exists(path)}:
            return Check("environment", "failed", f"Runs installed {_some(installed)}.")
        return Check("environment", "ok", "No run changed your virtualenv or .git.")

    def _written_outside(self) -> set[str]:
        ends = (*self._commits.ends.old, self._commits.ends.new)
        parts = (part for end in ends for t in self._traces(end) for part in (t.setup, t.replicas))
        private = (*self._isolator.environments, *self._audit.given.layered)
        return {
            path
            for part in parts
            for path in part.written
            if path.startswith("/") and "__pycache__" not in path
            if not any(inside(path, folder) for folder in private)
        }

    def _witness(self) -> Check:
        if hearing := self._audit.overruled():
            return Objection(
                "witness",
                "failed",
                f"{self._disagreement(hearing)} In our checkout: {hearing.runs[-1].description}",
                "Give every commit your version with --pin PATH, stash your changes, or name the "
                "failure that you seek with --match.",
            )
        for hearing in self._hearings:
            if hearing.loan.edits and hearing.witnesses:
                if not hearing.agrees:
                    return Check("witness", "unchecked", self._disagreement(hearing))
                if self._request.options.metric:
                    unknown = f"Your {_some(hearing.loan.edits)} may give other values"
                    return Check("witness", "unchecked", f"{unknown} than the commit's own.")
        if any(not hearing.witnesses for hearing in self._hearings) or not self._runs:
            return Check("witness", "unchecked", "No run with your own files was finished.")
        head, ends = self._isolator.head, self._commits.ends
        if head not in (*ends.old, ends.new) or self._isolator.patched:
            why = "your tree stands at neither end" if head else "there is no tree of yours"
            why = "they are patched" if head and self._isolator.patched else why
            return Check("witness", "unchecked", f"No checkout was compared with yours: {why}.")
        if heard := [
            self._id(h.witnesses[-1]) for h in self._hearings if h.loan != self._audit.given
        ]:
            return Check("witness", "ok", f"Your own files change nothing (run {_some(heard)}).")
        return Check("witness", "ok", f"At {head[:7]}, runs had the files that your tree has.")

    def _disagreement(self, hearing: Hearing) -> str:
        witness = hearing.witnesses[-1]
        return (
            f"With your own version of {_some(hearing.loan.edits)}, commit {hearing.at[:7]} ends "
            f"differently (run {self._id(witness)}: {witness.description.rstrip('.')})."
        )

    def _ignored_files(self) -> Check:
        ends, supplied = self._commits.ends, self._audit.given.supplied
        near = [*self._culprits, *(p for parents in self._culprits.values() for p in parents)]
        for hearing in filter(None, map(self._audit.hearing, near or (ends.new, *ends.old))):
            lacking = {entry for run in hearing.failures for entry in seen(run).wanted}
            if lacking := lacking.difference(hearing.loan.supplied):
                return Objection(
                    "ignored_files",
                    "failed",
                    f"Run {self._id(hearing.failures[0])} failed after looking for "
                    f"{_some(lacking)}, which your tree has and no commit does. "
                    "It cannot safely be lent to runs here.",
                    "Name it by an absolute path that the nodes can read, or --pin it.",
                )
        if never_there := self._never_there():
            return never_there
        used = self._users_files(near or (ends.new, *ends.old))
        if stale := self._stale(used, near):
            suspect = f" {_some(c[:7] for c in self._culprits)} may only have exposed the change."
            return Objection(
                "ignored_files",
                "failed",
                f"The job needs your own {stale[0]}, which no commit has. It seems to be made from "
                f"{stale[1]}, which changes, so it is out of date for some commits."
                + (suspect if self._culprits else ""),
                f"Build it for each commit with --setup. If it suits them all, --pin {stale[0]}.",
            )
        programs = (path for path in used if is_binary(self._local.path(path)))
        entries = filter(None, map(self._local.entry_of, used))
        if shared := {*supplied, *entries, *(p for p in programs if not self._local.entry_of(p))}:
            return Check(
                "ignored_files",
                "unchecked",
                f"Every commit used your own {_some(shared)}, which git does not track. "
                "If it is made from the project's files, build it with --setup.",
            )
        return Check("ignored_files", "ok", "No run needed a file that only your tree has.")

    def _never_there(self) -> Objection | None:
        """A commit that begins to need a generated file is no culprit for a tree that lacks it."""
        options, ends = self._request.options, self._commits.ends
        # At the failing end, the user's tree lacks it too, and so shows them this very failure.
        if options.match or self._isolator.head in (ends.old if options.fix else (ends.new,)):
            return None
        for culprit, parents in self._culprits.items():
            runs = [run for run in self._audit.evidence if run.at in (culprit, *parents)]
            run = next((run for run in runs if seen(run).lacks), None)
            if run and (path := seen(run).lacks) not in self._read_at((culprit, *parents)):
                return Objection(
                    "ignored_files",
                    "failed",
                    f"Run {self._id(run)} failed for want of {path}, which git ignores and so no "
                    f"checkout has. {culprit[:7]} only changes whether it is needed.",
                    "Make it with --setup, or --pin it. If this is the failure that you seek, "
                    "name it with --match.",
                )
        return None

    def _users_files(self, commits: Sequence[str]) -> set[str]:
        """What runs of these commits read of the user's ignored and untracked files."""
        local, overlay, supplied = self._local, self._commits.overlay, self._audit.given.supplied
        used = (
            {path for entry in supplied for path in local.small(entry) or ()}
            if self._gap
            else set()
        )
        for traces in (traces for commit in commits for traces in self._traces(commit)):
            own = traces.setup.written | traces.replicas.written
            for path in (traces.setup.read | traces.replicas.read) - own:
                if in_tree := bool(local.tree) and inside(path, local.tree):
                    path = os.path.relpath(path, local.tree)
                entry = local.entry_of(path)
                if (entry and (in_tree or entry in supplied) and not local.is_environment(entry)) or (path in overlay.files and not overlay.pinned(path)):
                    used.add(path)
        return {path for path in used if "__pycache__/" not in path}

    def _stale(self, used: set[str], near: Sequence[str]) -> tuple[str, str] | None:
        """A source that changed before the culprit cannot make it look guilty."""
        ends, head = self._commits.ends, self._isolator.head
        if not used or head is None:
            return None
        since = [p for parents in self._culprits.values() for p in parents] or [*ends.old, ends.new]
        changed = set().union(*(self._changed(commit, head) for commit in since))
        for traces in (t for commit in near or since for t in self._traces(commit)):
            changed -= traces.replicas.read
        # A data set's files are alike, so one of each kind stands for the rest.
        kinds = {(self._local.entry_of(p) or p, os.path.splitext(p)[1]): p for p in sorted(used)}
        examined = sorted(used) if len(used) <= _MOST_EXAMINED else [*kinds.values()]
        repository, untracked = self._commits.repository, self._commits.overlay.files
        sources = (
            (path, changed_source(repository, path, changed, ignored=path not in untracked))
            for path in examined[:_MOST_EXAMINED]
        )
        return next(((path, source) for path, source in sources if source), None)

    def _build(self) -> Check:
        ends = self._commits.ends
        if left := self._left_by_other_commits():
            return Check(
                "build",
                "unchecked",
                f"Runs read {_some(left)}, which a run of another commit wrote. "
                "If that depends on the commit, have the job keep it in the checkout.",
            )
        if self._request.job.setup:
            if self._gap:
                unknown = "What the setup writes outside $BIREME_PREFIX may be another commit's"
                return Check("build", "unchecked", f"{unknown}, unseen, since {self._gap}.")
            return Check("build", "ok", "Each run had a build of its own commit's sources.")
        compiled = set(filter(COMPILED.search, self._changed(ends.old[0], ends.new)))
        if compiled and not self._gap and compiled.isdisjoint(self._read_at((ends.new, *ends.old))):
            return Check(
                "build",
                "unchecked",
                f"The range changes {_some(compiled)}, which no run compiled. "
                "If the job depends on that code, build it with --setup.",
            )
        return Check("build", "ok", "The job has no setup, so no build was reused.")

    def _left_by_other_commits(self) -> set[str]:
        """Files outside the checkout through which other commits reach the deciding runs."""
        near = {*self._culprits, *(p for parents in self._culprits.values() for p in parents)}
        tried = [*dict.fromkeys(trial.at for trial in self._runs)][:_MOST_COMMITS] if near else []
        runs = {at: [traces.replicas for traces in self._traces(at)] for at in {*tried, *near}}
        written = set().union(*(run.written for at in tried for run in runs[at]))
        own = {at: set().union(*(run.written for run in runs[at])) for at in near}
        taken = {path for at in near for run in runs[at] for path in run.read - own[at]}
        return {p for p in taken & written if p.startswith("/") and "__pycache__" not in p}

    def _culprit(self) -> Check:
        for culprit, parents in self._culprits.items():
            if self._gap or not self._traces(culprit):
                why = self._gap or "none of its runs was traced"
                return Check("culprit", "unchecked", f"What {culprit[:7]} read is unknown: {why}.")
            changed, read = (
                self._changed(f"{culprit}^", culprit),
                self._read_at((culprit, *parents)),
            )
            # A submodule or a link is a folder to the run, and attributes change other files.
            read.update(p[:at] for p in [*read] for at, letter in enumerate(p) if letter == "/")
            if changed.isdisjoint(read) and not any(p.endswith(".gitattributes") for p in changed):
                return Check(
                    "culprit",
                    "failed",
                    f"The culprit, {culprit[:7]}, changes nothing that its run or build read "
                    f"({_some(changed) or 'it is empty'}). Unless the job only lists files or asks "
                    "git, doubt this answer.",
                )
        return Check("culprit", "ok", "The run read a file that the culprit changes.")
