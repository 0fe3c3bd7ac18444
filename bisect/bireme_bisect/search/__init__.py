"""The search: a function of a space and a list of observations, with no git, Ray or clock in it.

Every mode is driven alike:

    search = Search(Graph(pairs, bad), Settings(Mode.DEFAULT))
    while search.state().outcome is None:
        for point in search.choose(slots=1):
            search.record(Observation(point, run(point)))

Points are integers. The candidates are 0 to `space.size - 1`, the last being the new end. The old
ends are -1 (`OLD_END`), -2 and so on. To resume, or to relabel earlier runs, make a new `Search`
from the observations.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from bireme_bisect.search import cutting, forks, parts
from bireme_bisect.search.bayesian import BayesianSearch
from bireme_bisect.search.binary import BinarySearch
from bireme_bisect.search.cells import Subspace
from bireme_bisect.search.evidence import STEADY
from bireme_bisect.search.exact_changes import ExactChanges
from bireme_bisect.search.model import (
    MAX_RANKED,
    OLD_END,
    Candidate,
    Change,
    Costs,
    Hint,
    Mode,
    Observation,
    Outcome,
    Reason,
    SearchState,
    Settings,
    Verdict,
)
from bireme_bisect.search.prior import Prior
from bireme_bisect.search.spaces import Graph, Line, Space
from bireme_bisect.search.survey import unfinished
from bireme_bisect.search.testability import Testability
from bireme_bisect.search.weighed_changes import WeighedChanges

__all__ = [
    "MAX_RANKED",
    "OLD_END",
    "Candidate",
    "Change",
    "Costs",
    "Graph",
    "Hint",
    "Line",
    "Mode",
    "Observation",
    "Outcome",
    "Prior",
    "Reason",
    "Search",
    "SearchState",
    "Settings",
    "Space",
    "Verdict",
]


class Search:
    """One bisect's knowledge. `skipped` points are never run, but may still be the culprit.

    A `prior` and `doubted` points, which could not be tested elsewhere, only steer it.
    """

    def __init__(
        self,
        space: Space,
        settings: Settings | None = None,
        observations: Iterable[Observation] = (),
        skipped: Iterable[int] = (),
        prior: Prior | None = None,
        doubted: Iterable[int] = (),
    ) -> None:
        self.space = space
        self.settings = settings or Settings()
        self.observations: list[Observation] = []
        self._skipped, self._doubted = tuple(skipped), tuple(doubted)
        self._exact = self.settings.mode is Mode.DETERMINISTIC
        old = list(range(OLD_END, -space.old_ends - 1, -1))
        ends = [*old, space.new_end] if self.settings.fix else [space.new_end, *old]
        prior = None if self.settings.every_change else prior
        self._subspace = Subspace(((0, space.size),), tuple(old), tuple(ends), prior)
        self._begin()
        for observation in observations:
            self.record(observation)

    def _begin(self) -> None:
        space, settings, subspace = self.space, self.settings, self._subspace
        self._standing: list[Observation] = []
        self._testability = testability = Testability(self._skipped, space.new_end, self._doubted)
        self._method: BinarySearch | BayesianSearch | ExactChanges | WeighedChanges
        if settings.every_change:
            method = ExactChanges if self._exact else WeighedChanges
            self._method = method(space, testability, subspace, settings)
        elif self._exact:
            self._method = BinarySearch(
                space, testability, subspace.region, subspace.ends, settings.fix, subspace.prior
            )
        else:
            self._method = BayesianSearch(space, testability, subspace, settings)
        self._cached: tuple[SearchState, list[int], list[int]] | None = None

    def record(self, observation: Observation) -> None:
        """Take in a finished run, whether or not it was asked for."""
        if not -self.space.old_ends <= observation.point < self.space.size:
            raise ValueError(f"point {observation.point} is not in the space")
        self.observations.append(observation)
        news = [observation]
        if observation.seconds is not None:
            standing = cutting.standing(self.observations, exact=self._exact)
            if standing[: len(self._standing)] != self._standing:
                self._begin()
            news = standing[len(self._standing) :]
        for each in news:
            self._standing.append(each)
            self._testability.record(each)
            self._method.record(each)
        self._cached = None

    def choose(
        self, slots: int = 1, running: Sequence[int] = (), costs: Costs | None = None
    ) -> list[int]:
        """Up to `slots` points to run beside those `running`; a point may come more than once.

        The ends come first, the one that should fail before the others. An end that is skipped
        is taken on trust. The list is empty only if there is an outcome or something is running.
        """
        state, parents, unconfirmed = self._current()
        if slots < 1 or state.outcome:
            return []
        if unconfirmed and not self._exact:
            return (unconfirmed * slots)[:slots]
        if parents or unconfirmed:
            return [point for point in unconfirmed or parents if point not in running][:slots]
        return self._method.choose(slots, running, costs or Costs())

    def limit(self, point: int) -> float | None:
        """When a run at this point may be cut short, if observations have their `seconds`."""
        good_end = point < 0 and not self.settings.fix
        return None if good_end or point in self._current()[2] else cutting.limit(self.observations)

    def matters(self, point: int) -> bool:
        """Whether a run in flight at this point can still tell anything."""
        state, parents, unconfirmed = self._current()
        due = point in parents or point in unconfirmed
        return due or (state.outcome is None and self._method.matters(point))

    def _current(self) -> tuple[SearchState, list[int], list[int]]:
        """The state, and the points to run before it stands: unrun parents, and any in doubt.

        Another branch may have cleared a parent only because it hides or mends the change.
        """
        if self._cached is None:
            state, disputed = self._borne_out(self._method.state())
            named = state.changes if state.outcome is Outcome.FOUND else ()
            unrun = {parent for change in named for parent in self.space.parents(change.point)}
            unrun.difference_update(observation.point for observation in self._standing)
            parents = sorted(filter(self._testability.testable, unrun))
            unconfirmed = self._unconfirmed(state) or disputed
            due = len({*parents, *unconfirmed})
            self._cached = unfinished(state, (), due) if due else state, parents, unconfirmed
        return self._cached

    def _borne_out(self, state: SearchState) -> tuple[SearchState, list[int]]:
        """The state, unless the culprit's own runs refute it, and the points that would tell."""
        method, testable = self._method, self._testability.testable
        if not isinstance(method, BayesianSearch) or state.outcome is not Outcome.FOUND:
            return state, []
        [change] = state.changes
        fork = testable(change.point) and forks.in_doubt(self.space, self._standing, change)
        if not fork:
            return state, []
        if fork.refuted:
            return method.given_up(Reason.CONTRADICTION, (*fork.branches, fork.point)), []
        return state, list(filter(testable, fork.to_run))[:1] or [fork.point]

    def _unconfirmed(self, state: SearchState) -> list[int]:
        """The points on whose passing the outcome rests, and whose whole runs do not show it yet.

        The failure may come later in a run there than anywhere that it has been seen.
        """
        method = self._method
        if not isinstance(method, BinarySearch | BayesianSearch) or not state.outcome:
            return []
        if not any(observation.cut for observation in self._standing):
            return []

        def confirmed(point: int) -> bool:
            whole = Counter(o.verdict for o in self._standing if o.point == point and not o.cut)
            if state.changes:
                return method.passes(whole[Verdict.FAIL], whole[Verdict.PASS])
            return whole[Verdict.FAIL] + whole[Verdict.PASS] >= (1 if self._exact else STEADY)

        points = sorted({o.point for o in self._standing if o.cut}.intersection(state.points))
        for change in state.changes:
            points = cutting.deciding(self.space, self._testability, change, fix=self.settings.fix)
        return [p for p in points if self._testability.testable(p) and not confirmed(p)]

    def ends_alike(self) -> bool:
        """Whether an old end that was only guessed had better make way for an older one."""
        method, state = self._method, self.state()
        if isinstance(method, BinarySearch | BayesianSearch) and not state.outcome:
            return method.ends_alike()
        return state.reason in (Reason.ALIKE, Reason.SCATTER)

    def state(self) -> SearchState:
        """The outcome if there is one, and what is known so far."""
        return self._current()[0]

    def probabilities(self, points: Iterable[int]) -> list[float]:
        """For each point, the probability that a change came in there."""
        return self._method.probabilities(list(points))

    def hints(self) -> tuple[Hint, ...]:
        """Signs, in the runs made so far, of other changes than the one found."""
        if self.settings.every_change:
            return ()
        found = self.state().changes
        return parts.hints(self.space, self._testability, self.settings, self._standing, found)
