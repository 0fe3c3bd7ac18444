"""One question on the way down from a culprit. Its answer may raise the next."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from bireme_bisect.bisection.narrowed import Narrowing
from bireme_bisect.bisection.result import Culprit
from bireme_bisect.search import Observation, Settings, Verdict
from bireme_bisect.trials.pool import TrialSlot, TrialSpec

Told = Sequence[tuple[str, Verdict]]
"""What each run was of, and its verdict, in the journal's order."""


@dataclass(frozen=True)
class Question:
    """What lies between two things that behave differently."""

    # The names under which these two have been run, so that their runs count here too.
    old: str
    new: str
    # With `fix`, the old one fails.
    settings: Settings

    def between(self, old: str, new: str) -> "Question":
        return Question(old, new, self.settings)

    def up_to(self, new: str, undone: str) -> "Question":
        """From an old end that nothing has run yet: `new`, with one thing `undone`."""
        return self.between(f"{undone} undone in {new}", new)

    def reversed(self) -> "Question":
        return Question(self.new, self.old, replace(self.settings, fix=not self.settings.fix))


class Halt(Exception):
    """The narrowing can go no further."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason, self.message = reason, message

    def on(self, culprit: Culprit) -> Culprit:
        narrowing = culprit.narrowing or Narrowing()
        return replace(
            culprit, narrowing=replace(narrowing, reason=self.reason, message=self.message)
        )


class Driven(Protocol):
    """What a search of a range and one of sets have in common."""

    def record(self, observation: Observation) -> None: ...

    def choose(self, slots: int, running: Sequence[int]) -> list[int]: ...

    def matters(self, point: int, /) -> bool: ...


class Stage(ABC):
    """Names tell its trials from all others. Any but its two ends begin with its `id`.

    That is a digest of the question and of `subject`, so a stage that has changed by the time of a
    resumption cannot misread the runs of another.
    """

    search: Driven

    def __init__(self, question: Question, subject: object) -> None:
        self.question = question
        asked = ascii((question.old, question.new, subject))
        self.id = hashlib.sha256(asked.encode()).hexdigest()[:10]
        self._begin()

    def _begin(self) -> None:
        self.search = self._new_search()
        self.next: Stage | None = None
        self._halt: Halt | None = None
        self._seen: list[Observation] = []
        self._followed = False

    def update(self, told: Told) -> None:
        """Take in all the runs so far. Those that came after its answer no longer count."""
        points = ((self._point(at), verdict) for at, verdict in told)
        observations = [Observation(p, verdict) for p, verdict in points if p is not None]
        if self._seen != observations[: len(self._seen)]:
            self._begin()
        for observation in observations[len(self._seen) :]:
            if not self.done:
                self._seen.append(observation)
                self.search.record(observation)
        if self.done and not self._followed:
            self._followed = True
            try:
                self.next = self._follow()
            except Halt as halt:
                self._halt = halt
        if self.next:
            self.next.update(told)

    @property
    def path(self) -> list["Stage"]:
        """This stage and those that follow from it."""
        return [self, *(self.next.path if self.next else ())]

    def choose(self, slots: int, running: Sequence[str]) -> list[str]:
        busy = [point for point in map(self._point, running) if point is not None]
        return [self.name(point) for point in self.search.choose(slots, busy)]

    def matters(self, name: str) -> bool:
        return (point := self._point(name)) is not None and self.search.matters(point)

    def trial(self, name: str, slot: TrialSlot) -> TrialSpec:
        """Called in the slot's thread."""
        point = self._point(name)
        assert point is not None
        return self._trial(point, slot)

    def label(self, name: str) -> str | None:
        return None if (point := self._point(name)) is None else self._label(point)

    def describe(self, culprit: Culprit, limit: Halt) -> Culprit:
        """With all that is known from here down. `limit` is why a stage is unfinished."""
        found = self._describe(culprit, limit)
        return self._halt.on(found) if self._halt else found

    @property
    @abstractmethod
    def done(self) -> bool: ...

    @property
    @abstractmethod
    def left(self) -> int:
        """How many things are still in doubt."""

    @abstractmethod
    def name(self, point: int) -> str: ...

    @abstractmethod
    def _point(self, name: str) -> int | None: ...

    @abstractmethod
    def _new_search(self) -> Driven: ...

    @abstractmethod
    def _trial(self, point: int, slot: TrialSlot) -> TrialSpec: ...

    @abstractmethod
    def _label(self, point: int) -> str: ...

    @abstractmethod
    def _describe(self, culprit: Culprit, limit: Halt) -> Culprit: ...

    def _follow(self) -> "Stage | None":
        """Called once it is done. Raises Halt."""
        return None
