"""Whether the runs test what the user meant, and how to amend the checkouts if not. Pure.

A witness is a run of a commit with the user's own files added. If it ends as the plain runs of that
commit did, their result is not an effect of our checkout. If not, every checkout gets the files
that it used, and the search starts again.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Protocol

from bireme_bisect.bisection.trial import Trial
from bireme_bisect.bisection.verdicts import Rules
from bireme_bisect.isolation.seen import Amendments, Foreign, Seen

# Witnesses differ for sure once a flaky failure would be this unlikely to miss them all.
_BY_CHANCE = 0.005
_MOST_REPEATS = 30
# So many different failures inside the range are examined.
_MOST_FAILURES = 4


class Lender(Protocol):
    @property
    def spare(self) -> frozenset[str]: ...

    def can_lend(self, entry: str) -> bool: ...

    def entry_of(self, path: str) -> str | None: ...


@dataclass(frozen=True)
class Hearing:
    """The plain runs of one commit, and its witnesses."""

    at: str
    runs: Sequence[Trial]
    witnesses: Sequence[Trial]
    # What a further witness would get.
    loan: Amendments
    # The user's files that these runs lacked, and those that any run did.
    wanted: frozenset[str]
    wanted_anywhere: frozenset[str]
    # The metric's values at the old end, if a witness's can be compared with them.
    old_values: Sequence[float] = ()

    @property
    def failures(self) -> list[Trial]:
        return [run for run in self.runs if run.state != "succeeded"]

    @property
    def agrees(self) -> bool:
        shown = {_outcome(run) for run in self.failures or self.runs}
        return any(_outcome(w) in shown and not self._looks_old(w) for w in self.witnesses)

    def _looks_old(self, witness: Trial) -> bool:
        own, value = _values(self.runs), witness.value
        if value is None or not (own and self.old_values):
            return False
        return abs(value - median(self.old_values)) < abs(value - median(own))

    @property
    def used(self) -> set[str]:
        """Of the witnesses' extra files, those that can have made a difference."""
        lent = {entry for witness in self.witnesses for entry in seen(witness).given.supplied}
        used = {entry for witness in self.witnesses for entry in seen(witness).used}
        return ((used | self.wanted_anywhere) & lent) - set(seen(self.runs[0]).given.supplied)


def seen(trial: Trial) -> Seen:
    return trial.seen or Seen()


def _outcome(trial: Trial) -> tuple[str, str | None]:
    return trial.state, trial.failure.signature if trial.failure else trial.reason


def _values(trials: Iterable[Trial]) -> list[float]:
    return [trial.value for trial in trials if trial.value is not None]


class Audit:
    """`timed`: the plain runs are measured and so not traced, and witnesses are traced for them."""

    def __init__(self, rules: Rules, lender: Lender | None, *, timed: bool = False) -> None:
        self._rules, self._lender, self._timed = rules, lender, timed
        self.given = Amendments()
        # The runs that are evidence, and the witnesses that can be compared with them.
        self.evidence: list[Trial] = []
        self._witnesses: list[Trial] = []
        self._made: set[str] = set()

    def update(self, trials: Sequence[Trial]) -> None:
        """Take in all the runs so far. Amendments only ever grow."""
        for trial in trials:
            if not trial.witness and seen(trial).given != self.given:
                self.given |= seen(trial).given
        self._sort(trials)
        if (given := self.given | self._called_for()) != self.given:
            self.given = given
            self._sort(trials)

    def _sort(self, trials: Sequence[Trial]) -> None:
        given = self.given
        self.evidence = [t for t in trials if not t.witness and seen(t).given == given]
        self._made = {path for trial in self.evidence for path in seen(trial).made}
        self._witnesses = [
            t
            for t in trials
            if t.witness and t.counts
            if replace(seen(t).given, supplied=given.supplied, edits=()) == given
        ]

    def _called_for(self) -> Amendments:
        if any(foreign.lead is None for _, foreign in self.foreign()):
            return Amendments()
        trials = (*self.evidence, *self._witnesses)
        leads = {f.lead for trial in trials for f in seen(trial).foreign if f.lead}
        layered = {folder for _, folder in self.refused()}
        if leads - {*self.given.leads} or layered - {*self.given.layered}:
            return Amendments(leads=tuple(leads), layered=tuple(layered))
        if not self.given.writes_tree and any(seen(trial).refused_in_tree for trial in trials):
            return Amendments(writes_tree=True)
        hearings = filter(None, map(self.hearing, {witness.at for witness in self._witnesses}))
        return Amendments(tuple({entry for h in hearings for entry in self._to_supply(h)}))

    def _to_supply(self, hearing: Hearing) -> Iterable[str]:
        if not hearing.witnesses:
            return ()
        if not self._proves_needless(hearing) and hearing.used:
            return hearing.used
        # No trace shows a test of whether a file exists.
        unexplained = self.differs(hearing) and not hearing.loan.edits
        return seen(hearing.witnesses[-1]).given.supplied if unexplained else ()

    def _proves_needless(self, hearing: Hearing) -> bool:
        if not hearing.agrees:
            return False
        if hearing.failures:
            # One signature can stand for several tests, each with a cause of its own.
            return all(len(run.failure.tests) < 2 for run in hearing.failures if run.failure)
        if self._rules.metric:
            return bool({run.value for run in hearing.runs} & {w.value for w in hearing.witnesses})
        # Both pass. At the end that should fail, the failure may be flaky and need these files.
        return hearing.at not in self._rules.failing

    def differs(self, hearing: Hearing) -> bool:
        """Whether the witnesses end otherwise, and more often than chance explains."""
        return not hearing.agrees and len(hearing.witnesses) >= self._repeats(hearing)

    def _repeats(self, hearing: Hearing) -> float:
        if self._rules.deterministic:
            return 1
        share = len(hearing.failures or hearing.runs) / (len(hearing.runs) + 1)
        if self._rules.metric and not hearing.failures:
            share = min(share, 0.5)
        return math.log(_BY_CHANCE) / math.log(1 - share)

    def hearing(self, at: str) -> Hearing | None:
        runs = [t for t in self._ran() if t.at == at]
        if not runs or self._lender is None:
            return None
        made = set(map(self._lender.entry_of, self._made))
        anywhere = self.wanted((*self._ran(), *self._witnesses))
        wanted = set(filter(self._lender.can_lend, anywhere))
        edits = tuple({path for run in runs for path in seen(run).edited})
        loan = self.given | Amendments(tuple((self._lender.spare - made) | wanted), edits=edits)
        witnesses = [
            w for w in self._witnesses if w.at == at and seen(w).given | loan == seen(w).given
        ]
        old = [] if self._timed else _values(t for t in self._ran() if t.at in self._rules.old)
        return Hearing(at, runs, witnesses, loan, self.wanted(runs), anywhere, old)

    def wanted(self, trials: Iterable[Trial]) -> frozenset[str]:
        """What a run looks for and another makes, such as a cache, is not lacking."""
        named, sought = set[str](), set[str]()
        for trial in trials:
            named.update(seen(trial).wanted)
            sought.update(seen(trial).sought)
        entries = map(self._lender.entry_of, sought - self._made) if self._lender else ()
        return frozenset(named.union(filter(None, entries)).difference(self.given.supplied))

    def _ran(self) -> Iterator[Trial]:
        return (t for t in self.evidence if t.seen and t.counts and not t.reverting)

    def hearings(self, culprits: Mapping[str, Sequence[str]]) -> list[Hearing]:
        """Of the commits that need a witness. `culprits` gives the parents of each."""
        rules = self._rules
        odd = {
            (_outcome(t), self.wanted([t]) or t.at): t.at
            for t in reversed(list(self._ran()))
            if t.state != "succeeded" and (self.wanted([t]) or t.at in rules.passing)
        }
        first = [*sorted(rules.failing), *list(odd.values())[-_MOST_FAILURES:]]
        found = [h for h in map(self.hearing, dict.fromkeys(first)) if h]
        # Even where the end's witness agreed: one signature can stand for two causes.
        deciding = {*culprits, *(p for parents in culprits.values() for p in parents)}
        if culprits.keys() - {trial.at for trial in self._ran()}:
            # A culprit can be inferred from branches that fail, and those were run most.
            failed = Counter(t.at for t in self._ran() if t.state == "failed")
            deciding.update(at for at, _ in failed.most_common(_MOST_FAILURES))
        for at in sorted(deciding - {*first}):
            near = self.hearing(at)
            if near and (near.wanted or near.failures or (rules.metric and at in culprits)):
                found.append(near)
        return [hearing for hearing in found if self._timed or hearing.loan != self.given]

    def pending(self, culprits: Mapping[str, Sequence[str]], *, concluded: bool) -> list[Hearing]:
        """Those that need a further witness now."""
        rules, tried = self._rules, {trial.at for trial in self.evidence if trial.counts}
        if not concluded and not all(side & tried for side in (rules.failing, rules.passing)):
            # Until then it is not known which of the user's files a run makes for itself.
            return []
        return [
            hearing
            for hearing in self.hearings(culprits)
            if not hearing.witnesses or (concluded and self._in_doubt(hearing))
        ]

    def _in_doubt(self, hearing: Hearing) -> bool:
        if hearing.agrees or len(hearing.witnesses) >= min(self._repeats(hearing), _MOST_REPEATS):
            return False
        # A file that is merely tested for would not make a failure come and go.
        flaky = 0 < len(hearing.failures) < len(hearing.runs)
        unread = not hearing.loan.edits and not any(seen(w).gap for w in hearing.witnesses)
        return hearing.loan != self.given and not (flaky and unread)

    def foreign(self) -> list[tuple[Trial, Foreign]]:
        trials = (*self.evidence, *self._witnesses)
        return [(t, f) for t in trials for f in seen(t).foreign if not f.harmless]

    def vetted(self, trial: Trial) -> Trial:
        """A run that comes after the answer amends nothing, so one that would is dropped."""
        if foreign := next((f for f in seen(trial).foreign if not f.harmless), None):
            why = f"it used {foreign.path} from {foreign.source}"
            return replace(trial, state="untestable", reason=why)
        return trial

    def refused(self) -> list[tuple[Trial, str]]:
        """A witness's writes to what it was lent say nothing of the plain runs."""
        trials = (*self.evidence, *(w for w in self._witnesses if seen(w).given == self.given))
        return [(trial, folder) for trial in trials for folder in seen(trial).refused]

    def overruled(self) -> Hearing | None:
        """The hearing at which the user's edited files give another result that matters."""
        for hearing in self.hearings({}):
            if hearing.loan.edits and self._rules.learns and self.differs(hearing):
                # A tree that passes at the failing end is one that the user has begun to mend.
                mended = all(witness.state == "succeeded" for witness in hearing.witnesses)
                if not (mended and hearing.at in self._rules.failing):
                    return hearing
        return None

    @property
    def hopeless(self) -> bool:
        """Something is still wrong that no further amendment can mend."""
        return bool(self.foreign() or self.refused() or self.overruled())
