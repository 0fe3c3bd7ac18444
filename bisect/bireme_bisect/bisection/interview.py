"""Putting a bisect's runs to the person, under `--ask`, and keeping what they say."""

from collections.abc import Callable, Sequence

from bireme_bisect.bisection.asking import Asker, Question, Said, answered, unanswered
from bireme_bisect.bisection.journal import BisectJournal
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.spaces.space import SearchSpace


class Interview:
    def __init__(
        self, journal: BisectJournal, title: Callable[[Trial], str], asker: Asker | None
    ) -> None:
        self._journal, self._title, self._asker = journal, title, asker
        self._said = journal.said()

    def answered(self, trials: Sequence[Trial]) -> list[Trial]:
        return answered(trials, self._said)

    def unanswered(self, trials: Sequence[Trial]) -> list[Trial]:
        return unanswered(trials, self._said)

    def ask(self, trial: Trial, stopping: Callable[[], bool]) -> bool:
        """Whether the person gave a verdict."""
        if not self._asker or stopping():
            return False
        run = f"{self._journal.entry.id}.{trial.number}"
        if word := self._asker(Question(trial, run, self._title(trial)), stopping):
            self._said.append(Said(trial.number, word))
            self._journal.append(self._said[-1], durable=True)
        return word is not None


def title(space: SearchSpace, trial: Trial) -> str:
    at = trial.at
    what = f"{space.key}={at}" if space.key else f"{at[:7]} {space.subjects([at])[at]}"
    what += f", with {trial.reverting[:7]} reverted" if trial.reverting else ""
    return what + ", with your own files" * trial.witness
