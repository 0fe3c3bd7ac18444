"""A stage that is a plain bisect: of an inner repository's commits, or a package's releases."""

from abc import abstractmethod
from collections.abc import Sequence

from bireme_bisect.bisection.ends import without_trust
from bireme_bisect.narrowing.stage import Halt, Question, Stage
from bireme_bisect.search import Outcome, Reason, Search, SearchState, Space, Verdict


class RangeStage(Stage):
    """`things` names the points: the old end in question, any others, and then the candidates."""

    noun: str
    search: Search

    def __init__(
        self, question: Question, subject: object, space: Space, things: Sequence[str]
    ) -> None:
        self.space = space
        numbers = (*range(-1, -space.old_ends - 1, -1), *range(space.size))
        self.things = dict(zip(numbers, things, strict=True))
        self._numbers = {thing: point for point, thing in self.things.items()}
        super().__init__(question, subject)

    def _new_search(self) -> Search:
        return Search(self.space, self.question.settings)

    @property
    def state(self) -> SearchState:
        seen = self.search.observations
        points = (o.point for o in seen if o.verdict in (Verdict.PASS, Verdict.FAIL))
        told = {point: self.things[point] for point in points}
        return without_trust(self.search.state(), self.space, told)

    @property
    def done(self) -> bool:
        return self.search.state().outcome is not None

    @property
    def left(self) -> int:
        return self.state.left

    @property
    def found(self) -> int | None:
        state = self.state
        return state.changes[0].point if state.outcome is Outcome.FOUND else None

    def name(self, point: int) -> str:
        return self.name_of(self.things[point])

    def name_of(self, thing: str) -> str:
        ends = {-1: self.question.old, self.space.new_end: self.question.new}
        return (
            ends[self._numbers[thing]] if self._numbers.get(thing) in ends else f"{self.id}:{thing}"
        )

    def _point(self, name: str) -> int | None:
        stage, _, thing = name.partition(":")
        ends = {self.question.old: -1, self.question.new: self.space.new_end}
        return self._numbers.get(thing) if stage == self.id else ends.get(name)

    @abstractmethod
    def _where(self) -> str:
        """What the range is of."""

    def _obstacle(self, limit: Halt) -> Halt:
        """Why nothing is `found`."""
        state, things = self.state, f"{self.noun}s of {self._where()}"
        if not self.done:
            return Halt(limit.reason, f"{limit.message} {state.left:,} {things} are left.")
        if state.reason is Reason.OLD_END_CHANGED:
            base, old = self.things[state.points[0]][:7], self.things[-1][:7]
            return Halt(
                "not_reproduced",
                f"The two {things} have diverged, and their merge base, {base}, behaves like the "
                f"new one. So the new one lacks something between {base} and {old}.",
            )
        if state.outcome is Outcome.NOT_REPRODUCED:
            return Halt(
                "not_reproduced", f"The {things} did not show the change when they were run."
            )
        if state.reason is Reason.CONTRADICTION:
            return Halt("contradiction", f"The results of the {things} fit no single change.")
        return Halt("untestable", f"Untestable {things} hide the change.")
