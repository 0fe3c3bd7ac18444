"""A run's attempts and its clock, as the terminal and the reports both tell them."""

import itertools
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from bireme.views.terminal.text import duration, runs_of, spell_replicas
from bireme_jobs.failures.model import Failure
from bireme_launcher.result import Attempt, RunResult
from bireme_launcher.store.entry import Entry

HEADS = ("attempt", "started", "began", "lasted", "failed in", "error")
_LISTED = 5


def earlier(result: RunResult) -> Sequence[Attempt]:
    """Those of which the result's own state and failure say nothing."""
    last = result.attempts[-1] if result.attempts else None
    # A resumed run may be waiting, or may have failed, before its next attempt.
    if last and last.ended and not (result.finished and last.failure in (None, result.failure)):
        return result.attempts
    return result.attempts[:-1]


def alike(attempts: Iterable[Attempt]) -> list[list[Attempt]]:
    """Grouped by how they ended, in the order in which each ending first came."""
    groups: dict[str, list[Attempt]] = {}
    for attempt in attempts:
        key = attempt.failure.signature if attempt.failure else attempt.state
        groups.setdefault(key, []).append(attempt)
    return list(groups.values())


def facts(group: Sequence[Attempt]) -> tuple[str, ...]:
    """The cells under `HEADS`, but for the error."""
    started = ["the job"] if any(not attempt.replica for attempt in group) else []
    started += filter(None, [spell_replicas((a.replica for a in group if a.replica), _LISTED)])
    lengths = sorted(a.ended - a.started for a in group if a.ended)
    return (
        runs_of((a.number for a in group), _LISTED),
        ", ".join(started),
        time.strftime("%F %T", time.localtime(group[0].started)),
        " to ".join(dict.fromkeys(map(duration, lengths[:1] + lengths[-1:]))),
        spell_replicas((who(a.failure) for a in group if a.failure and a.failure.role), _LISTED),
    )


def who(failure: Failure) -> str:
    return (failure.role or "") + ("" if failure.index is None else f".{failure.index}")


def now_there(result: RunResult) -> float:
    """The time by the clock that stamps the run's events, which may be a remote cluster's."""
    entry = Entry.open(Path(result.folder))
    if not (entry and result.started):
        return time.time()
    # We made the entry as the run began, so the two times are one moment on two clocks.
    return result.started + time.time() - entry.created


def running_for(result: RunResult) -> float:
    """Without the time for which a resumed run lay still."""
    attempts, now = result.attempts, now_there(result)
    pauses = (
        max(after.started - before.ended, 0)
        for before, after in itertools.pairwise(attempts)
        if before.ended and not after.replica
    )
    end = attempts[-1].ended if attempts else None
    return (end or now) - (result.started or now) - sum(pauses)
