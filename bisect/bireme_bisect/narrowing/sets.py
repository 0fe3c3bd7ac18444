"""A stage that seeks the smallest set of some changes."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from bireme_bisect.bisection.narrowed import Narrowing, Rest, Without
from bireme_bisect.bisection.result import Culprit
from bireme_bisect.narrowing.stage import Halt, Question, Stage
from bireme_bisect.search import Reason
from bireme_bisect.search.smallest import Behaviour, SetSearch, Smallest
from bireme_bisect.search.subsets import Changes, Subset, members
from bireme_jobs.wording import counted

MOST_CHANGES = 20_000
_NAMED = 3
_RESTS: dict[Behaviour | None, Rest | None] = {
    "old": "cured",
    "new": "not_cured",
    "untestable": "untestable",
    None: None,
}


class SetStage(Stage):
    noun: str
    search: SetSearch

    def __init__(self, question: Question, subject: object, changes: Changes) -> None:
        if changes.count > MOST_CHANGES:
            raise Halt(
                "too_large",
                f"There are {changes.count:,} {self.noun}s, and at most {MOST_CHANGES:,} can be "
                "searched.",
            )
        self.changes = changes
        super().__init__(question, subject)

    def _new_search(self) -> SetSearch:
        return SetSearch(self.changes, self.question.settings)

    @property
    def done(self) -> bool:
        return self.search.done

    @property
    def left(self) -> int:
        return self.search.best().subset.bit_count()

    def name(self, point: int) -> str:
        ends = {0: self.question.old, self.changes.whole: self.question.new}
        return ends.get(point) or f"{self.id}:{point:x}"

    def _point(self, name: str) -> int | None:
        stage, _, chosen = name.partition(":")
        ends = {self.question.old: 0, self.question.new: self.changes.whole}
        return int(chosen, 16) if stage == self.id else ends.get(name)

    def _label(self, point: int) -> str:
        size = f"{point.bit_count():,} of {counted(self.changes.count, self.noun)}"
        others = self.changes.whole & ~point
        fewer, word = min((point, ""), (others, "not "), key=lambda pair: pair[0].bit_count())
        if not 0 < fewer.bit_count() <= _NAMED:
            return size
        return f"{size} ({word}{', '.join(self._all_called(fewer))})"

    def _all_called(self, some: Subset) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(self._called, members(some))))

    @abstractmethod
    def _called(self, change: int) -> str: ...

    def _describe(self, culprit: Culprit, limit: Halt) -> Culprit:
        best = self.search.best()
        narrowing = Narrowing(self.changes.count, best.minimal, best.confidence, _RESTS[best.rest])
        narrowing = replace(narrowing, dependants=self._all_called(best.dependants))
        found = self._with_set(replace(culprit, narrowing=narrowing), best)
        if not self.done:
            return limit.on(found)
        if best.reason:
            return _stuck(best.reason, self.noun).on(found)
        return self.next.describe(found, limit) if self.next else found

    @abstractmethod
    def _with_set(self, culprit: Culprit, best: Smallest) -> Culprit: ...


def without(best: Smallest, changes: Sequence[int]) -> Without | None:
    """Of the changes that are shown as one."""
    seen = {best.without.get(change) for change in changes}
    return "cured" if "old" in seen else "untestable" if "untestable" in seen else None


def _stuck(reason: Reason, noun: str) -> Halt:
    if reason is Reason.CONTRADICTION:
        return Halt(
            "contradiction",
            f"Runs of the same {noun}s, or of more and of fewer, contradict each other. If the "
            "failure comes and goes, leave out --deterministic; if it has a fixed seed, vary that.",
        )
    return Halt(
        "not_reproduced", f"Further runs did not show a difference between no {noun} and all."
    )
