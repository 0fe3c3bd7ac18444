"""Putting a bisect's runs to the person, under `--ask`, and keeping what they say."""

from collections.abc import Callable, Sequence

from bireme_bisect.bisection.asking import Asker, Question, Said, answered, unanswered
from bireme_bisect.bisection.journal import BisectJournal
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.spaces.space import SearchSpace


class Interview:
    def __init__(self, journal: BisectJournal, space: SearchSpace, asker: Asker | None) -> None:
        self._journal, self._space, self._asker = journal, space, asker
        self._said = journal.said()

    def answered(self, trials: Sequence[Trial]) -> list[Trial]:
        return answered(trials, self._said)

    def unanswered(self, trials: Sequence[Trial]) -> list[Trial]:
        return unanswered(trials, self._said)

    def ask(self, trial: Trial, stopping: Callable[[], bool]) -> bool:
        """Whether the person gave a verdict."""
        if not self._asker or stopping():
            return False
        if word := self._asker(self._question(trial), stopping):
            self._said.append(Said(trial.number, word))
            self._journal.append(self._said[-1], durable=True)
        return word is not None

    def _question(self, trial: Trial) -> Question:
        space, at = self._space, trial.at
        title = f"{space.key}={at}" if space.key else f"{at[:7]} {space.subjects([at])[at]}"
        title += f", with {trial.reverting[:7]} reverted" if trial.reverting else ""
        title += ", with your own files" * trial.witness
        return Question(trial, f"{self._journal.entry.id}.{trial.number}", title)
