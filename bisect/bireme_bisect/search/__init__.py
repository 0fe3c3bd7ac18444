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

from collections.abc import Iterable, Sequence

from bireme_bisect.search import parts
from bireme_bisect.search.bayesian import BayesianSearch
from bireme_bisect.search.binary import BinarySearch
from bireme_bisect.search.cells import Subspace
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
    "Reason",
    "Search",
    "SearchState",
    "Settings",
    "Space",
    "Verdict",
]


class Search:
    """One bisect's knowledge. `skipped` points are never run, but may still be the culprit."""

    def __init__(
        self,
        space: Space,
        settings: Settings | None = None,
        observations: Iterable[Observation] = (),
        skipped: Iterable[int] = (),
    ) -> None:
        self.space = space
        self.settings = settings or Settings()
        self.observations: list[Observation] = []
        self._testability = Testability(skipped, space.new_end)
        old = list(range(OLD_END, -space.old_ends - 1, -1))
        ends = [*old, space.new_end] if self.settings.fix else [space.new_end, *old]
        subspace = Subspace(((0, space.size),), tuple(old), tuple(ends))
        exact = self.settings.mode is Mode.DETERMINISTIC
        self._method: BinarySearch | BayesianSearch | ExactChanges | WeighedChanges
        if self.settings.every_change:
            method = ExactChanges if exact else WeighedChanges
            self._method = method(space, self._testability, subspace, self.settings)
        elif exact:
            self._method = BinarySearch(
                space, self._testability, subspace.region, ends, self.settings.fix
            )
        else:
            self._method = BayesianSearch(space, self._testability, subspace, self.settings)
        self._cached: tuple[SearchState, list[int]] | None = None
        for observation in observations:
            self.record(observation)

    def record(self, observation: Observation) -> None:
        """Take in a finished run, whether or not it was asked for."""
        if not -self.space.old_ends <= observation.point < self.space.size:
            raise ValueError(f"point {observation.point} is not in the space")
        self.observations.append(observation)
        self._testability.record(observation)
        self._method.record(observation)
        self._cached = None

    def choose(
        self, slots: int = 1, running: Sequence[int] = (), costs: Costs | None = None
    ) -> list[int]:
        """Up to `slots` points to run beside those `running`; a point may come more than once.

        The ends come first, the one that should fail before the others. An end that is skipped
        is taken on trust. The list is empty only if there is an outcome or something is running.
        """
        state, parents = self._current()
        if slots < 1 or state.outcome:
            return []
        if parents:
            return [point for point in parents if point not in running][:slots]
        return self._method.choose(slots, running, costs or Costs())

    def matters(self, point: int) -> bool:
        """Whether a run in flight at this point can still tell anything."""
        state, parents = self._current()
        return point in parents or (state.outcome is None and self._method.matters(point))

    def _current(self) -> tuple[SearchState, list[int]]:
        """The state, and the parents to run before a culprit is named.

        Another branch may have cleared a parent only because it hides or mends the change.
        """
        if self._cached is None:
            state = self._method.state()
            named = state.changes if state.outcome is Outcome.FOUND else ()
            unrun = {parent for change in named for parent in self.space.parents(change.point)}
            unrun.difference_update(observation.point for observation in self.observations)
            parents = sorted(filter(self._testability.testable, unrun))
            self._cached = unfinished(state, (), len(parents)) if parents else state, parents
        return self._cached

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
        return parts.hints(self.space, self._testability, self.settings, self.observations, found)
