"""The folder of a bisect or a sweep.

request.json   what was asked
journal.jsonl  one record for each trial that has ended
runs/N/        each trial's run, as `bireme run` would store it
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from bireme_bisect.trials.record import TrialRecord
from bireme_jobs.backports import Self
from bireme_jobs.errors import BiremeError, InputError, InternalError
from bireme_jobs.plain import from_plain, to_plain
from bireme_launcher.store import files
from bireme_launcher.store.entry import Entry, Kind

FORMAT = 1
KILLED = "Its process was killed."
# A trial of more seconds than this is worth a wait for the disk.
_LONG = 5


class Outcome(Protocol):
    @property
    def finished(self) -> bool: ...


Request = TypeVar("Request")
Record = TypeVar("Record", bound=TrialRecord)
Result = TypeVar("Result", bound=Outcome)
T = TypeVar("T")


class Journal(ABC, Generic[Request, Record, Result]):
    """The fields of the three types are stored keys, so none may be renamed."""

    kind: ClassVar[Kind]
    # The type of each line of the journal, by the stored value of its key "record".
    tags: ClassVar[Mapping[str | None, type]]
    # The file that holds how it stands, which the request and the journal can give again.
    derived_name: ClassVar[str]
    request_type: type[Request]
    record_type: type[Record]

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.derived = entry.path / self.derived_name
        self._lines = files.Journal(entry.path / "journal.jsonl")

    @classmethod
    @contextmanager
    def create(cls, name: str, address: str | None) -> Iterator[Self]:
        """The block fills the new folder, which is then locked for the caller, or deleted."""
        entry = Entry.create(cls.kind, name, address)
        try:
            yield cls(entry)
        except BaseException:
            with suppress(OSError, BiremeError):
                entry.delete()
            raise

    @classmethod
    def find(cls, identity: str, hint: str | None = None) -> Self:
        entry = Entry.find(identity)
        if entry.kind != cls.kind:
            raise InputError(f"{entry.id} is a {entry.kind}, not a {cls.kind}.", hint)
        return cls(entry)

    @contextmanager
    def first_session(self) -> Iterator[None]:
        """Control a new entry. If it is refused before any run, there is nothing to keep."""
        try:
            with self.entry.controlled():
                yield
        except BiremeError as error:
            with suppress(BiremeError, OSError):
                ran = self.trials() or any(self.entry.path.glob("runs/*/result.json"))
                if not ran and not isinstance(error, InternalError):
                    self.entry.delete()
            raise

    def request(self) -> Request:
        if (request := self._read("request.json", self.request_type)) is not None:
            return request
        if (path := self.entry.path / "request.json").exists():
            raise InputError(
                f"{path} is damaged, and nothing else holds what was asked.",
                f"Restore it from a copy, or start the {self.kind} again. "
                f"Its runs still open, as in `bireme status {self.entry.id}.1`.",
            )
        raise self.never_began()

    @property
    def damaged(self) -> bool:
        """Whether the derived file is."""
        return self.derived.exists() and files.read_note(self.derived) is None

    def write_request(self, request: Request) -> None:
        self._write("request.json", request)

    def never_began(self) -> InputError:
        name = f"{self.kind.capitalize()} {self.entry.id}"
        return InputError(f"{name} was stopped before it began.", "Start it again.")

    def append(self, record: object, *, durable: bool = False) -> None:
        tag = next(tag for tag, kind in self.tags.items() if isinstance(record, kind))
        self._lines.append(({"record": tag} if tag else {}) | _stamped(record), durable=durable)

    def append_trial(self, trial: Record) -> None:
        self.append(trial, durable=trial.ended - trial.started > _LONG)

    def records(self) -> list[object]:
        """Those of an unknown tag are left out."""
        tagged = ((self.tags.get(line.get("record")), line) for line in self._lines.read())
        return [_parsed(kind, line, self._lines.path) for kind, line in tagged if kind]

    def trials(self) -> list[Record]:
        return [record for record in self.records() if isinstance(record, self.record_type)]

    def result(self) -> Result:
        """As it stands now. One whose process has died is "stopped"."""
        # Asked first, or one that finishes between the two steps would look killed.
        alive = self.entry.alive
        result = self._stored_result()
        return result if alive or result.finished else self._killed(result)

    @abstractmethod
    def seconds(self) -> float:
        """The time spent so far, over all resumptions."""

    @abstractmethod
    def fail(self, error: BiremeError) -> None:
        """Mark what is stored as "failed", and change nothing else in it."""

    @abstractmethod
    def _stored_result(self) -> Result: ...

    @abstractmethod
    def _killed(self, result: Result) -> Result: ...

    def _read(self, name: str, kind: type[T]) -> T | None:
        """None if it is missing or damaged."""
        record = files.read_note(self.entry.path / name)
        return None if record is None else _parsed(kind, record, self.entry.path / name)

    def _write(self, name: str, value: object) -> None:
        files.write_json(self.entry.path / name, _stamped(value))


def _stamped(record: object) -> dict[str, Any]:
    return {"format": FORMAT, **to_plain(record)}


def _parsed(kind: type[T], record: Any, path: Path) -> T:
    try:
        if record.get("format", FORMAT) > FORMAT:
            raise InputError(
                f"{path} has format {record['format']}, and this Bireme reads up to {FORMAT}.",
                "Upgrade Bireme.",
            )
        return from_plain(kind, record)
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {error}.") from error
