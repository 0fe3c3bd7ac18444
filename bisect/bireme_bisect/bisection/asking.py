"""Verdicts that a person gives, under `--ask`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from bireme_bisect.bisection.trial import Trial
from bireme_jobs.failures.signature import make_failure

Word = Literal["good", "bad", "skip"]


@dataclass(frozen=True)
class Question:
    trial: Trial
    # The run's ID, and what it is a run of.
    run: str
    title: str


Asker = Callable[[Question, Callable[[], bool]], Word | None]
"""Waits for a verdict. None if the person leaves, or once the function given says to stop."""


@dataclass(frozen=True)
class Said:
    """The journal keeps it apart from its trial, so that a run outlives an unanswered question."""

    number: int
    word: Word


def unanswered(trials: Sequence[Trial], said: Iterable[Said]) -> list[Trial]:
    numbers = {each.number for each in said}
    return [t for t in trials if t.state in ("succeeded", "failed") and t.number not in numbers]


def answered(trials: Sequence[Trial], said: Sequence[Said]) -> list[Trial]:
    """As the person judged them, and without those that are still to be judged."""
    words = {each.number: each.word for each in said}
    waiting = {trial.number for trial in unanswered(trials, said)}
    return [
        _judged(trial, words[trial.number]) if trial.number in words else trial
        for trial in trials
        if trial.number not in waiting
    ]


def _judged(trial: Trial, word: Word) -> Trial:
    # Or a test runner's report would overrule the person.
    trial = replace(trial, report=None)
    if word == "skip":
        return replace(trial, state="untestable", failure=None, reason="you skipped it")
    if word == "good":
        return replace(trial, state="succeeded", failure=None)
    failure = trial.failure or make_failure("judged", "You judged it bad")
    return replace(trial, state="failed", failure=failure)
