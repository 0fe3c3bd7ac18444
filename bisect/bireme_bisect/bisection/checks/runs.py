"""What the checks of a bisect over commits have to go on."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence

from bireme_bisect.bisection.audit import Audit
from bireme_bisect.bisection.journal import Request
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.git.history import Commits
from bireme_bisect.isolation.isolator import Isolator
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.trace import Traces, read_traces

_NAMED = 3


def some(names: Iterable[str]) -> str:
    names = sorted(names)
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


class TracedRuns:
    """The runs that count, and their witnesses. `culprits` gives the parents of each."""

    def __init__(
        self,
        entry: Entry,
        request: Request,
        commits: Commits,
        isolator: Isolator,
        audit: Audit,
        culprits: Mapping[str, Sequence[str]],
    ) -> None:
        self.entry, self.request, self.commits = entry, request, commits
        self.isolator, self.local, self.audit = isolator, isolator.local, audit
        self.culprits, self.hearings = culprits, audit.hearings(culprits)
        witnesses = [witness for hearing in self.hearings for witness in hearing.witnesses]
        self.trials = [t for t in (*audit.evidence, *witnesses) if t.counts and not t.reverting]
        # The commits that decide the answer.
        self.near = [*culprits, *(p for parents in culprits.values() for p in parents)]
        self.traces = functools.cache(self._traces_at)
        # A timed run is not traced, and its witnesses answer for it.
        traced = [t for t in self.trials if t.witness or not request.options.timed]
        self.gap = isolator.off or next((t.seen.gap for t in traced if t.seen and t.seen.gap), None)
        if not any(trial.seen for trial in traced):
            self.gap = self.gap or "no run was traced"

    def _traces_at(self, commit: str) -> list[Traces]:
        """One for each way in which its runs ended. A witness serves where no other was traced."""
        runs = [t for t in self.trials if t.at == commit and t.seen and not t.seen.gap]
        kinds = {trial.state: trial for trial in [t for t in runs if not t.witness] or runs}
        return [read_traces(f"{self.entry.path}/runs/{t.number}") for t in kinds.values()]

    def read_at(self, commits: Iterable[str]) -> set[str]:
        traces = (traces for commit in commits for traces in self.traces(commit))
        return set().union(*map(Isolator.inside_reads, traces))

    def sides(self, culprit: str) -> tuple[Sequence[str], Sequence[str]]:
        """Of a culprit and its parents, those that fail and those that pass.

        None, if one side gave no result: what it would have read is not known.
        """
        tested = {trial.at for trial in self.trials if trial.state != "untestable"}
        parents = [parent for parent in self.culprits[culprit] if parent in tested]
        if not parents or culprit not in tested:
            return (), ()
        return (parents, [culprit]) if self.request.options.fix else ([culprit], parents)

    def made_afresh(self, paths: Iterable[str], commits: Iterable[str]) -> set[str]:
        """Those in whose place runs of these commits wrote their own: one of the kind, beside it.

        A failed run reads less anyway, so it takes this to show that it gave up a stored result.
        """

        def kind(path: str) -> tuple[str, str]:
            return os.path.dirname(path), os.path.splitext(path)[1]

        made = {kind(p) for at in commits for t in self.traces(at) for p in t.replicas.written}
        return {path for path in paths if kind(path) in made}

    def changed(self, old: str, new: str) -> set[str]:
        listed = self.commits.repository.git.ask("diff-tree", "-r", "-z", "--name-only", old, new)
        return set((listed or "").split("\0")[:-1])

    def id(self, trial: Trial) -> str:
        return f"{self.entry.id}.{trial.number}"
