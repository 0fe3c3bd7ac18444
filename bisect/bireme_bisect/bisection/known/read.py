"""Opening each source of `--known`, and telling by its content what it is."""

import os
import re
from collections.abc import Iterator, Sequence

from bireme_bisect.bisection.journal import BisectJournal
from bireme_bisect.bisection.known.bisect_log import is_bisect_log, read_bisect_log
from bireme_bisect.bisection.known.earlier import read_earlier
from bireme_bisect.bisection.known.json_rows import is_json, read_json
from bireme_bisect.bisection.known.revisions import is_hash, resolve
from bireme_bisect.bisection.known.rows import MAX_BYTES, Reading, limit_rows
from bireme_bisect.bisection.known.table import read_table
from bireme_bisect.bisection.known_results import Known, KnownResult
from bireme_bisect.git.repository import Repository
from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.source import decode
from bireme_jobs.wording import quote, shorten
from bireme_launcher.store.entry import Entry

_ID = re.compile(r"(last|[0-9a-f]+)(\.\d+)?")
# What comes along from a terminal or a Markdown page: colours and fences.
_PASTED = re.compile(r"\x1b\[[\d;]*m|^```\w*$", re.MULTILINE)
_SOURCES = "Name a file of results, or an earlier bisect: `bireme list` shows their IDs."


def read_known(
    sources: Sequence[str], repository: Repository, *, fix: bool, metric: str | None
) -> Known:
    """`fix`: the old side is the one that fails. `metric` is a name, without its pattern."""
    readings, count = [], 0
    for name, reading in _readings(sources, fix, metric):
        readings.append(reading)
        limit_rows(count := count + len(reading.rows), name)
    commits = resolve((row for each in readings for row in each.rows), repository) if count else {}
    results: list[KnownResult] = []
    notes: list[str] = []
    absent = 0
    for reading in readings:
        found = [
            KnownResult(commits[row.revision] or row.revision, row.result, row.value)
            for row in reading.rows
        ]
        present = {commits[row.revision] for row in reading.rows}
        found = list(dict.fromkeys(found)) if reading.marks else found
        results += (result for result in found if result.commit in present)
        absent += sum(result.commit not in present for result in found)
        notes += reading.notes
        # A hash may be another branch's, but this is more likely a slip.
        unknown = (r for r in reading.rows if not commits[r.revision] and not is_hash(r.revision))
        if row := next(unknown, None):
            notes.append(f"{row.where}: the repository has no commit named {quote(row.revision)}.")
    return Known(tuple(results), absent, tuple(notes))


def _readings(
    sources: Sequence[str], fix: bool, metric: str | None
) -> Iterator[tuple[str, Reading]]:
    """Each source once, under whatever names it is given."""
    seen: set[object] = set()
    for source in sources:
        name = shorten(source, 300)
        try:
            path = os.path.expanduser(source)
            status = os.stat(path)
        except FileNotFoundError:
            journal = _find_bisect(source)
            if journal.entry.id not in seen:
                seen.add(journal.entry.id)
                yield name, read_earlier(journal.result(), metric)
        except (OSError, ValueError) as error:
            raise _unreadable(name, error) from None
        else:
            if (identity := (status.st_dev, status.st_ino)) not in seen:
                seen.add(identity)
                yield name, _parse(_text(path, name), name, fix, metric)


def _find_bisect(source: str) -> BisectJournal:
    if not _ID.fullmatch(source):
        raise InputError(f"--known: there is no file {quote(source)}.", _SOURCES)
    try:
        entry = Entry.find(source)
    except InputError as error:
        raise InputError(
            f"--known: there is no file {quote(source)}, and {error.message}", error.hint
        ) from None
    if entry.kind != "bisect":
        raise InputError(f"--known: {entry.id} is a {entry.kind}, not a bisect.", _SOURCES)
    journal = BisectJournal(entry)
    if journal.damaged:
        raise InputError(
            f"--known: {journal.derived} is damaged.", f"`bireme status {entry.id}` rebuilds it."
        )
    return journal


def _text(path: str, name: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except IsADirectoryError:
        raise InputError(f"{name}: this is a folder.", _SOURCES) from None
    except OSError as error:
        raise _unreadable(name, error) from None
    if len(data) > MAX_BYTES:
        raise InputError(
            f"{name}: a file of known results may hold at most {MAX_BYTES // 2**20} MiB.",
            "Keep only the columns and commits that the bisect needs.",
        )
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise InputError(
            f"{name}: this is a workbook or an archive.", "Save it as CSV, or unpack it."
        )
    return decode(data, name)


def _unreadable(name: str, error: Exception) -> InputError:
    return InputError(f"{name}: cannot read it: {getattr(error, 'strerror', None) or error}.")


def _parse(text: str, name: str, fix: bool, metric: str | None) -> Reading:
    text = _PASTED.sub("", text).replace("\u00a0", " ")
    if not text.strip():
        raise InputError(f"{name}: it is empty.", "Check the command that wrote it.")
    if is_json(text):
        return read_json(text, name, metric)
    if is_bisect_log(text):
        return read_bisect_log(text, name, fix=fix)
    return read_table(text, name, metric)
