"""A run's events without the values that later ones replaced, which is all that a result needs.

A day of 64 replicas is millions of values. They are passed over unparsed, and where the reader
stood is kept, so that the next one reads only what is new.
"""

import contextlib
import json
import re
from pathlib import Path

from bireme_jobs.errors import DiskError, InputError
from bireme_launcher.store import events, layout
from bireme_launcher.store.files import Journal, read_note, write_json

# A value's replica and metric, as `Journal` spells them.
_MEASURED = re.compile(rb'\{"event":"measured","time":[^,]*,("name":.*?),"value":')
_WORTH_KEEPING = 1 << 20


def read_condensed(folder: Path) -> list[events.Event]:
    journal, kept = Journal(folder / layout.EVENTS), folder / layout.CONDENSED
    note = read_note(kept)
    if not (note and journal.path.exists() and note["offset"] <= journal.path.stat().st_size):
        note = {"offset": 0, "lines": []}
    start = offset = note["offset"]
    # By attempt and key, since each attempt keeps its own last values.
    lines: dict[object, bytes] = {}
    attempt = 0

    def take(line: bytes) -> None:
        nonlocal attempt
        if value := _MEASURED.match(line):
            lines[attempt, value[1]] = line
        else:
            attempt += line.startswith(b'{"event":"attempted"')
            lines[len(lines)] = line

    for text in note["lines"]:
        take(text.encode())
    for line in journal.lines(start):
        take(line)
        offset += len(line)
    try:
        found = [events.from_record(json.loads(line)) for line in lines.values()]
    except ValueError as error:
        for _ in journal.records():  # it raises, and names the line
            pass
        raise InputError(f"{kept} is damaged: {error}.", "Delete it.") from error
    if offset - start > _WORTH_KEEPING:
        with contextlib.suppress(DiskError):
            write_json(kept, {"offset": offset, "lines": [x.decode() for x in lines.values()]})
    return found
