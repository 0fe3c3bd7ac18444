"""Telling a save, which a signal would spoil, from a log, which it would not. Pure."""

import re
from dataclasses import dataclass
from typing import Literal

# No log grows by this much while its writer is being stopped, and no heartbeat by the second.
_MUCH, SOME = 1 << 20, 16 << 10
# A file counts as being written for this long after its last write.
FRESH = 1.0
_ABANDONED = 60.0
# Open for half of the replica's life and this long, a file is probably, and surely, no one save.
_OLD, _HELD = 2.0, 10.0

# These mend themselves when they are next opened.
_MENDS = re.compile(
    r"tfevents|\.(wandb|aof|db|sqlite3?|duckdb|mdb)$|-(wal|shm|journal)$|^MANIFEST-\d+$"
)
_LOG = re.compile(
    r"(?i)(^|\.)(log|stdout|stderr|lock|pid)([.-][\d.-]+)?$|\.log\.(INFO|WARNING|ERROR|FATAL)"
)


@dataclass(frozen=True)
class Writing:
    """A file that a replica has open for writing."""

    path: str
    size: int
    # Seconds since its last write.
    idle: float
    in_output: bool = True
    # It holds lines of text.
    lines: bool = False
    appends: bool = False
    # For how long it has been open, if that is most of the replica's life.
    held: float = 0.0
    # Its writer has a handler for SIGTERM, and so the chance to finish it.
    handled: bool = False


def is_record(path: str) -> bool:
    name = path.rpartition("/")[2]
    return bool(_MENDS.search(name) or _LOG.search(name))


def sort(file: Writing, first_size: int | None) -> Literal["save", "doubtful", "record"]:
    """`first_size` is its size when we began to stop the replica, if it was open then."""
    name, grown = file.path.rpartition("/")[2], file.size - (first_size or 0)
    if _MENDS.search(name) or (_LOG.search(name) and (file.lines or grown < _MUCH)):
        return "record"
    if grown >= _MUCH:
        return "save"
    if file.held > _HELD or (file.lines and (file.appends or file.held > _OLD)):
        return "record"
    if file.idle >= FRESH and (file.lines or file.appends or not file.in_output):
        return "record"
    if file.idle >= _ABANDONED or (file.idle >= FRESH and file.held > _OLD):
        return "doubtful"
    if first_size is not None and (file.lines or file.appends) and grown < SOME:
        return "doubtful"
    return "save"
