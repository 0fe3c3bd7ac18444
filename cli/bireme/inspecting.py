"""The Python stacks of a running job."""

import contextlib
import json
import time
from collections.abc import Mapping
from typing import NoReturn

from bireme.stack_groups import Reason, Stacks, grouped
from bireme.views.terminal.logs import check_choice
from bireme_jobs.errors import ClusterError, InputError
from bireme_jobs.failures.dumps import Dump
from bireme_jobs.wording import listing
from bireme_launcher.client.handle import RunHandle, open_handle
from bireme_launcher.store import events, layout, runs
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.files import Journal

# A dump has no last line, so it is over when nothing has come for a while. These are the seconds
# to wait once every replica has written, once every one has been signalled, and before that.
_ALL_WROTE, _ALL_SIGNALLED, _UNANSWERED = 1.0, 4.0, 30.0
_TAGS = (b'{"event":"dumping"', b'{"event":"attempted"', b'{"event":"exited"')


def stacks(id: str = "last", who: str | None = None) -> Stacks:
    """Where each running replica's Python stands. The job goes on.

        for group in bireme.stacks(result.id).groups:
            print(group.replicas, group.location)

    `who` is a role or a replica, such as "trainer.0". Raises InputError unless `id` is a run with
    a running replica, and ClusterError if the run does not answer.
    """
    entry = Entry.find(id)
    if entry.kind != "run":
        _point_to_runs(entry)
    if who and (job := runs.read_job(entry)):
        check_choice(job, who)
    with open_handle(entry) as handle:
        alive = handle.refresh()
        journal = Journal(entry.path / layout.EVENTS)
        # Taken before the result is read, so that no restart falls between the two.
        offset = journal.path.stat().st_size if journal.path.exists() else 0
        result = runs.read_result(entry, alive=alive)
        hint = f"`bireme status {entry.id}` shows how it stands."
        if result.finished:
            raise InputError(f"{entry.id} has ended, so it has no stacks.", hint)
        chosen = [r for r in result.replicas if who in (None, r.role, r.name)]
        running = {r.name: r.attempt for r in chosen if r.started and not r.ended}
        if not running:
            why = f"it is waiting for {result.waiting_for}" if result.waiting_for else None
            what = f"{who} of {entry.id} is not" if who else f"no replica of {entry.id} is"
            raise InputError(f"{what} running now{f': {why}' if why else ''}.", hint)
        answers = _Answers(entry, journal, offset, running)
        handle.request_stacks()
        answers.wait(handle)
    if not (answers.dumps or answers.ended):
        raise ClusterError(
            f"{entry.id} did not answer in {_UNANSWERED:g} s.",
            "Its `bireme run` may be suspended (Ctrl-Z), or its nodes may be out of reach.",
        )
    found = {name: its for name, dump in answers.dumps.items() if (its := dump.threads())}

    def reason(name: str) -> Reason:
        if name not in running or name in answers.ended:
            return "not_running"
        return "wrote_none" if name in answers.dumps else "no_answer"

    return Stacks(
        entry.id,
        grouped({r.name: found[r.name] for r in chosen if r.name in found}),
        {r.name: reason(r.name) for r in chosen if r.name not in found},
    )


def _point_to_runs(entry: Entry) -> NoReturn:
    children = (Entry.open(path) for path in (entry.path / "runs").glob("*"))
    going = sorted((c for c in children if c and c.alive), key=lambda child: child.created)
    if not going:
        raise InputError(
            f"{entry.id} is a {entry.kind}, and none of its runs is going on.",
            f"`bireme status {entry.id}` shows how it stands.",
        )
    raise InputError(
        f"{entry.id} is a {entry.kind}, which is now running {listing(c.id for c in going)}.",
        f"Try: bireme stacks {going[0].id}",
    )


class _Answers:
    def __init__(
        self, entry: Entry, journal: Journal, offset: int, attempts: Mapping[str, int]
    ) -> None:
        self._entry, self._journal, self._offset = entry, journal, offset
        self._attempts = dict(attempts)
        # Where somebody else's request begins in each log.
        self._ends: dict[str, int] = {}
        self._wrote: set[str] = set()
        self.dumps: dict[str, Dump] = {}
        self.ended: set[str] = set()

    def wait(self, handle: RunHandle) -> None:
        heard = time.monotonic()
        while True:
            time.sleep(0.1)
            # Before the refresh, so that a slow link's time does not pass for silence.
            quiet = time.monotonic() - heard
            alive = handle.refresh()
            if self._look():
                heard, quiet = time.monotonic(), 0
            if not alive:
                self.ended |= self._attempts.keys()
                return
            if quiet > self._patience():
                return

    def _patience(self) -> float:
        awaited = self._attempts.keys() - self.ended
        if awaited <= self._wrote:
            return _ALL_WROTE
        return _ALL_SIGNALLED if awaited <= self.dumps.keys() else _UNANSWERED

    def _look(self) -> bool:
        before = len(self.dumps)
        for line in self._journal.lines(self._offset):
            self._offset += len(line)
            if line.startswith(_TAGS):
                with contextlib.suppress(ValueError):
                    self._hear(events.from_record(json.loads(line)))
        grown = {name for name, dump in self.dumps.items() if dump.read(self._ends.get(name))}
        self._wrote |= grown
        return bool(grown) or len(self.dumps) > before

    def _hear(self, event: events.Event) -> None:
        match event:
            case events.Attempted():
                for name in self._attempts:
                    if event.replica in (None, name):
                        self._attempts[name] = event.attempt
            case events.Exited() if event.name in self._attempts:
                self.ended.add(event.name)
            case events.Dumping() if event.name in self.dumps:
                self._ends.setdefault(event.name, event.log_size)
            case events.Dumping() if event.name in self._attempts:
                log = layout.log(event.name, self._attempts[event.name])
                self.dumps[event.name] = Dump(self._entry.path / log, event.log_size)
                self.ended.discard(event.name)
