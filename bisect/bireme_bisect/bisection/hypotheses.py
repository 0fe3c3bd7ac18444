"""From runs to an answer: one search for each failure that may be the regression. Pure."""

import dataclasses
from collections.abc import Callable, Collection, Sequence

from bireme_bisect.bisection.trial import Trial
from bireme_bisect.bisection.verdicts import Judged, Rules, Target, judge, targets
from bireme_bisect.search import (
    Costs,
    Observation,
    Outcome,
    Reason,
    Search,
    SearchState,
    Settings,
    Space,
    Verdict,
)

_MOST_SECOND_CHANCES = 16


class Hypothesis:
    """That `target` is the regression, and what follows from that."""

    def __init__(self, target: Target | None, judged: list[Judged], search: Search) -> None:
        self.target = target
        self.judged = judged
        self.search = search
        # The last run of an end that cannot be tested.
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
    ) -> None:
        self.rules = rules
        self._space = space
        self._point_of = point_of
        self._settings = settings
        self._skipped = skipped
        self._searches: dict[Target | None, Search] = {}
        self.update(())

    def update(self, trials: Sequence[Trial]) -> None:
        """Take in all the runs so far."""
        self._trials = [t for t in trials if t.counts and t.reverting is None]
        likely = targets(self._trials, self.rules) if self.rules.learns else []
        self._searches = {t: s for t, s in self._searches.items() if t is None or t in likely}
        self.members = [self._weigh(target) for target in likely]
        self.leader = self._lead()

    def _weigh(self, target: Target | None) -> Hypothesis:
        judged = judge(self._trials, self.rules, target)
        observations = [
            Observation(
                self._point_of(j.trial.at),
                j.verdict,
                j.trial.value if j.verdict is Verdict.VALUE else None,
                j.label,
            )
            for j in judged
        ]
        search = self._searches.get(target)
        if search is None or search.observations != observations[: len(search.observations)]:
            search = self._searches[target] = Search(self._space, self._settings, (), self._skipped)
        for observation in observations[len(search.observations) :]:
            search.record(observation)
        hypothesis = Hypothesis(target, judged, search)
        skips = {j.trial.at: j.trial for j in judged if j.verdict is Verdict.SKIP}
        for side in (self.rules.passing, self.rules.failing):
            if side <= skips.keys():
                hypothesis.blocked = skips[min(side)]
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
        return self.leader.search.state()

    @property
    def done(self) -> bool:
        return self._concluded and not self._second_chances()

    @property
    def _concluded(self) -> bool:
        return bool(self.leader.blocked or self.state.outcome)

    def choose(self, slots: int, running: Sequence[int], costs: Costs) -> list[int]:
        if self._concluded:
            return [point for point in self._second_chances() if point not in running][:slots]
        if self._awaits_target(running):
            return []
        return self.leader.search.choose(slots, running, costs)

    def matters(self, point: int) -> bool:
        if self._concluded:
            return point in self._second_chances()
        rivals = [h for h in self.members if not h.refuted and not h.blocked]
        return any(h.search.matters(point) for h in (self.leader, *rivals))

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
        tries: dict[int, list[Trial]] = {}
        for trial in self._trials:
            if (point := self._point_of(trial.at)) in doubted:
                tries.setdefault(point, []).append(trial)
        if len(tries) > _MOST_SECOND_CHANCES:
            return []
        return [p for p, runs in tries.items() if [t.state for t in runs] == ["untestable"]]
