"""Looking at, stopping and deleting stored runs, bisects and sweeps."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bireme_jobs.errors import ClusterError, DiskError, InputError
from bireme_launcher.client.handle import open_handle
from bireme_launcher.store import layout
from bireme_launcher.store.entry import Entry, Kind, Summary, entries

if TYPE_CHECKING:
    from bireme_bisect.bisection.result import BisectResult
    from bireme_bisect.sweep.result import SweepResult
    from bireme_launcher.result import RunResult

    Result = RunResult | BisectResult | SweepResult

_RETRY_SECONDS = 2.0


@dataclass(frozen=True)
class Listed:
    id: str
    kind: Kind
    name: str
    # Seconds since the epoch.
    created: float
    # A run's or sweep's state, or a bisect's outcome; "detached" where only a remote cluster knows.
    state: str
    headline: str
    address: str | None


def list_stored(
    limit: int | None = 20, *, on_error: Callable[[InputError], None] = lambda error: None
) -> list[Listed]:
    """The newest first. `on_error` hears of each one that cannot be read."""

    def rows() -> Iterator[Listed]:
        for entry in entries():
            try:
                if isinstance(entry, InputError):
                    raise entry
                yield _listed(entry)
            except InputError as error:
                on_error(error)

    return list(itertools.islice(rows(), limit))


def _listed(entry: Entry) -> Listed:
    alive, away = entry.alive, (entry.path / layout.AWAY).exists()
    if (summary := entry.summary()).state == "unknown":
        summary = Summary("pending") if away else _summarised(entry)
    state, headline = summary.state, summary.headline
    if state in ("pending", "running") and not alive:
        if away:
            state, headline = "detached", f"on {entry.address}; `bireme status` asks it"
        elif entry.kind == "run" and (entry.path / layout.RESULT).exists():
            # The disk filled up, or the power failed, between the two files.
            summary = _summarised(entry)
            state, headline = summary.state, summary.headline
        else:
            state = "failed" if entry.kind == "run" else "stopped"
            headline = "its controller died"
    return Listed(entry.id, entry.kind, entry.name, entry.created, state, headline, entry.address)


def _summarised(entry: Entry) -> Summary:
    """What a damaged summary said."""
    from bireme_bisect.bisection import journal as bisects
    from bireme_bisect.sweep import journal as sweeps
    from bireme_bisect.sweep.result import SweepResult
    from bireme_launcher.result import RunResult
    from bireme_launcher.store.recorder import headline

    result = read(entry)
    if isinstance(result, RunResult):
        return Summary(result.state, headline(result))
    if isinstance(result, SweepResult):
        return sweeps.summary_of(result)
    return bisects.summary_of(result)


@contextlib.contextmanager
def following(entry: Entry) -> Iterator[Callable[[], bool]]:
    """Gives a function that brings the entry's files up to date and says if it still goes on."""
    with open_handle(entry) as handle:
        yield handle.refresh


def patiently(going: Callable[[], bool], say: Callable[[str], None]) -> Callable[[], bool]:
    """`going`, but a run whose cluster is out of reach is taken to go on."""
    from bireme_launcher.cluster.remote.calls import Refused  # late: a local run needs none of it

    lost, retry_at = False, 0.0

    def ask() -> bool:
        nonlocal lost, retry_at
        if time.monotonic() < retry_at:
            return True
        try:
            answer = going()
        except (DiskError, Refused):
            raise
        except ClusterError as error:
            if not lost:
                say(f"the cluster is out of reach ({error.message.rstrip('.')}); trying again")
            lost, retry_at = True, time.monotonic() + _RETRY_SECONDS
            return True
        if lost:
            say("the cluster answers again")
        lost = False
        return answer

    return ask


def read(entry: Entry, alive: bool | None = None) -> "Result":
    if entry.kind == "bisect":
        from bireme.rebuilding import read_bisect

        return read_bisect(entry)
    if entry.kind == "sweep":
        from bireme_bisect.sweep.journal import read_result

        return read_result(entry)
    from bireme_launcher.store import runs

    return runs.read_result(entry, alive=alive)


def status(id: str) -> "Result":
    """How it stands now. `id` is any unique prefix, or "last"."""
    entry = Entry.find(id)
    with following(entry) as going:
        return read(entry, going())


def stop(id: str, *, wait: bool = True) -> "Result":
    """Stop it in order. One that has already ended is left as it is."""
    entry = Entry.find(id)
    with open_handle(entry) as handle:
        handle.stop()
        while (going := handle.refresh()) and wait:
            time.sleep(0.05)
    return read(entry, going)


def delete(id: str, *, force: bool = False) -> str:
    """Delete its logs, output and result, and return its whole ID.

    With `force`, one that is running is stopped first, and one on a cluster that cannot be
    reached is forgotten.
    """
    entry = Entry.find(id)
    if force:
        with contextlib.suppress(ClusterError):
            stop(entry.id)
    else:
        with following(entry) as going:
            if going():
                raise InputError(
                    f"{entry.id} is still running.", "Stop it first, or give --force to do both."
                )
    with open_handle(entry) as handle:
        handle.discard()
    entry.delete()
    return entry.id
