"""Deriving a bisect's result again, when a power cut or a full disk has damaged its file."""

from bireme_bisect.bisection.journal import BisectJournal
from bireme_bisect.bisection.result import BisectResult
from bireme_jobs.errors import BiremeError, InputError
from bireme_launcher.store.entry import Entry


def read_bisect(entry: Entry) -> BisectResult:
    journal = BisectJournal(entry)
    # One that goes on writes the file again within seconds.
    if journal.damaged and not entry.alive:
        with entry.controlled():
            mend(journal)
    return journal.result()


def mend(journal: BisectJournal) -> None:
    """It makes no run. The caller controls the entry."""
    if not journal.damaged:
        return
    from bireme_bisect.bisection import start
    from bireme_bisect.narrowing.policy import policy_for
    from bireme_bisect.trials.loop import Limit, Status

    entry, request, seconds = journal.entry, journal.request(), journal.seconds()
    if not journal.sessions():
        raise journal.never_began()
    try:
        if request.commits:
            start.check_repository(entry, request.commits)
        policy = policy_for(journal, start.open_space(entry, request), None)
        limit: Limit | None = "stopped"
        if policy.done:
            limit = None
        elif sum(trial.counts for trial in journal.trials()) >= policy.max_runs:
            limit = "max_runs"
        elif policy.max_time and seconds >= policy.max_time:
            limit = "max_time"
        policy.end(Status(seconds, limit=limit))
    except BiremeError as error:
        raise InputError(
            f"{journal.derived} is damaged, and cannot be rebuilt yet. {error.message}",
            f"Once that is put right, `bireme status {entry.id}` rebuilds it from the journal.",
        ) from error
