"""From runs to an answer: one search for each failure that may be the regression. Pure."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Sequence

from bireme_bisect.bisection.ends import Approach, without_trust
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.bisection.verdicts import Judged, Rules, Target, judge, targets
from bireme_bisect.search import (
    Costs,
    Observation,
    Outcome,
    Prior,
    Reason,
    Search,
    SearchState,
    Settings,
    Space,
    Verdict,
)

_MOST_SECOND_CHANCES = 16
# With both ends and so many commits between them untestable, and none that is not, none will be.
_MOST_IN_VAIN = 7


class Hypothesis:
    """That `target` is the regression, and what follows from that."""

    def __init__(self, target: Target | None, judged: list[Judged], search: Search) -> None:
        self.target = target
        self.judged = judged
        self.search = search
        # The last run of an end that cannot be tested, if the search cannot step round it.
        self.blocked: Trial | None = None

    @property
    def refuted(self) -> bool:
        return self.search.state().outcome is Outcome.NOT_REPRODUCED


class HypothesisSet:
    def __init__(
        self,
        space: Space,
        point_of: Callable[[str], int],
        settings: Settings,
        rules: Rules,
        skipped: Collection[int] = (),
        prior: Prior | None = None,
        doubted: Collection[int] = (),
    ) -> None:
        # As given, but with the nearest testable commits standing in for ends that are not.
        self.rules = self._given = rules
        self._space = space
        self._point_of = point_of
        self._settings = settings
        self._skipped, self._prior, self._doubted = skipped, prior, doubted
        self._searches: dict[Target | None, Search] = {}
        self.update(())

    def update(self, trials: Sequence[Trial]) -> None:
        """Take in all the runs so far."""
        self._trials = [t for t in trials if t.counts and t.reverting is None]
        self._step_round_ends()
        likely = targets(self._trials, self.rules) if self.rules.learns else []
        self._searches = {t: s for t, s in self._searches.items() if t is None or t in likely}
        self.members = [self._weigh(target) for target in likely]
        self.leader = self._lead()
        lost = (Verdict.WASTED, Verdict.SKIP)
        told = {j.trial.at for j in self.leader.judged if j.verdict not in lost}
        self._told = {self._point_of(at): at for at in told}

    def _step_round_ends(self) -> None:
        """Learn from the commits nearest to an untestable end what it would have taught."""
        given = self.rules = self._given
        self._due: list[int] = []
        # As judged, since a run that skips all its tests is untestable whatever its exit code.
        runs = (j.trial for j in judge(self._trials, given, None))
        self._tested = {self._point_of(t.at): t.at for t in runs if t.state != "untestable"}
        self._untestable = {self._point_of(t.at) for t in self._trials} - self._tested.keys()
        self._untestable.update(self._skipped)
        if not ((given.learns or given.metric) and self._tested):
            return
        for side in (given.failing, given.passing):
            if self._untestable.issuperset(map(self._point_of, side)):
                approach = Approach(self._space, side == given.old, self._tested, self._untestable)
                self._due += approach.due()
                near = [self._tested[point] for point in approach.stand_ins()]
                if side == given.failing:
                    self.rules = dataclasses.replace(self.rules, failing=side.union(near))
                else:
                    # Further in, a branch may have the failure already.
                    self.rules = dataclasses.replace(self.rules, passing=side.union(near[:1]))

    def _weigh(self, target: Target | None) -> Hypothesis:
        judged = judge(self._trials, self.rules, target)
        observations = [
            Observation(
                self._point_of(j.trial.at),
                j.verdict,
                j.trial.value if j.verdict is Verdict.VALUE else None,
                j.label,
                j.trial.seconds,
                j.trial.limit,
                j.trial.cut,
            )
            for j in judged
        ]
        search = self._searches.get(target)
        if search is None or search.observations != observations[: len(search.observations)]:
            search = self._searches[target] = Search(
                self._space, self._settings, (), self._skipped, self._prior, self._doubted
            )
        for observation in observations[len(search.observations) :]:
            search.record(observation)
        hypothesis = Hypothesis(target, judged, search)
        skips = {j.trial.at: j.trial for j in judged if j.verdict is Verdict.SKIP}
        inner = sum(0 <= self._point_of(at) < self._space.new_end for at in skips)
        in_vain = not self._tested and (inner >= _MOST_IN_VAIN or search.state().outcome)
        for side in (self._given.passing, self._given.failing):
            guessed = self._settings.guessed_end and side == self._given.passing
            if side <= skips.keys() and (in_vain or not guessed):
                # An end that says it cannot be tested is believed. One that runs, but gives no
                # result, casts doubt on the question.
                runs = (skips[end] for end in sorted(side))
                doubtful = (run for run in runs if in_vain or run.state != "untestable")
                hypothesis.blocked = next(doubtful, hypothesis.blocked)
        return hypothesis

    def _lead(self) -> Hypothesis:
        alive = [h for h in self.members if not h.refuted and not h.blocked]
        if alive:
            # Noise too can look like a step, where the regression takes the runs that would have
            # passed. The regression's own step is the surer one, by orders of magnitude.
            return min(alive, key=lambda h: h.search.state().no_culprit)
        alike = [h for h in self.members if h.search.state().reason is Reason.ALIKE]
        if not self.members or (alike == self.members and not self.rules.deterministic):
            # Both ends have every failure seen so far, but a rarer one may still be to come.
            unseen = self._weigh(None)
            if not self.members or not (unseen.refuted or unseen.blocked):
                return unseen
        return next((h for h in self.members if h.refuted), self.members[0])

    @property
    def state(self) -> SearchState:
        state = self.leader.search.state()
        if self._due:
            return dataclasses.replace(state, outcome=None, reason=None, changes=())
        return without_trust(state, self._space, self._told)

    @property
    def done(self) -> bool:
        return self._concluded and not self._second_chances()

    @property
    def _concluded(self) -> bool:
        return bool(self.leader.blocked or self.state.outcome)

    def choose(self, slots: int, running: Sequence[int], costs: Costs) -> list[int]:
        if self._concluded:
            return [point for point in self._second_chances() if point not in running][:slots]
        if self._due:
            return [point for point in dict.fromkeys(self._due) if point not in running][:slots]
        if self._awaits_target(running):
            return []
        return self.leader.search.choose(slots, running, costs)

    def matters(self, point: int) -> bool:
        if self._concluded:
            return point in self._second_chances()
        if self._due:
            return True
        rivals = [h for h in self.members if not h.refuted and not h.blocked]
        return any(h.search.matters(point) for h in (self.leader, *rivals))

    def untested(self, names: Iterable[str]) -> list[str]:
        """Those at which no run gave a result."""
        return [at for at in dict.fromkeys(names) if at not in self._told.values()]

    def judge_reverts(self, trials: Sequence[Trial]) -> list[Judged]:
        # Under a name of their own, so that they teach nothing about the new end.
        reverts = [dataclasses.replace(t, at="") for t in trials if t.reverting and t.counts]
        both = [*self._trials, *reverts]
        return judge(both, self.rules, self.leader.target)[len(self._trials) :] if reverts else []

    def _awaits_target(self, running: Sequence[int]) -> bool:
        """Failures are in hand that cannot be read until the failing end's first run is over."""
        failing = self.rules.failing
        return (
            self.rules.learns
            and not any(t.at in failing for t in self._trials)
            and any(t.state != "succeeded" for t in self._trials)
            and any(self._point_of(end) in running for end in failing)
        )

    def _second_chances(self) -> list[int]:
        """A failed build is believed at once, unless it is all that stands before the answer."""
        if self.rules.deterministic:
            return []
        if self.leader.blocked:
            doubted = {self._point_of(self.leader.blocked.at)}
        else:
            doubted = {point for change in self.state.changes for point in change.candidates}
        if self.state.reason is Reason.UNTESTED_OLD_END:
            doubted.update(range(-self._space.old_ends, 0))
        tries: dict[int, list[Trial]] = {}
        for trial in self._trials:
            if (point := self._point_of(trial.at)) in doubted:
                tries.setdefault(point, []).append(trial)
        if len(tries) > _MOST_SECOND_CHANCES:
            return []
        return [p for p, runs in tries.items() if [t.state for t in runs] == ["untestable"]]
