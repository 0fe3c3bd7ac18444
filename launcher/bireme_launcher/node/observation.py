"""What has been seen of one replica's processes over its life, and of the output folder."""

import contextlib
import functools
import math
import os
import re
import stat
import tempfile
import time
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from bireme_jobs.failures.model import LostChild
from bireme_launcher.node import procfs
from bireme_launcher.node.saves import Writing, is_record
from bireme_launcher.workspace import tree

# For how long a child that was replaced may still be why its peers fail.
_REMEMBERED = 10.0
_BINARY = re.compile(rb"[\x00-\x07\x0e-\x1a]")
_TEXT = (".txt", ".csv", ".tsv", ".jsonl", ".out", ".err")
# What start scripts are made of.
_WRAPPERS = {"", "sh", "bash", "dash", "zsh", "sleep", "tail", "tee", "cat", "cut", "timeout"}


def _disk_time(output: Path) -> float:
    """A file server stamps files by its own clock."""
    return time.time() + _disk_ahead(output.parent)


@functools.lru_cache(maxsize=1)
def _disk_ahead(folder: Path) -> float:
    with contextlib.suppress(OSError), tempfile.TemporaryFile(dir=folder) as file:
        return os.fstat(file.fileno()).st_mtime - time.time()
    return 0.0


class Observation:
    def __init__(self, log: Path, output: Path) -> None:
        self._log, self._output = log, os.path.realpath(output) + "/"
        self._born = time.monotonic()
        self._opened: dict[tuple[int, str], float] = {}
        # The first of its processes to have had a socket.
        self._speaker: tuple[int, LostChild] | None = None
        self._lost: tuple[LostChild, float] | None = None
        self._size = 0

    def look(self, family: Collection[int]) -> list[procfs.OpenFile]:
        """It touches none of the replica's files, since a hung mount would hold it for ever."""
        now, (files, connected) = time.monotonic(), procfs.descriptors(family)
        self._opened = {key: self._opened.get(key, now) for f in files for key in [(f.pid, f.path)]}
        before, self._size = self._size, self._log.stat().st_size if self._log.exists() else 0
        if (speaker := self._speaker) and not procfs.lives(speaker[0]):
            self._lost, self._speaker = (replace(speaker[1], log_size=self._size), now), None
            before = self._size  # its last words are not its successor's
        if connected and not self._speaker:
            self._speaker = connected[0], LostChild(procfs.command(connected[0]), 0, since=before)
        return files

    def writing(self, family: Collection[int]) -> list[Writing]:
        found = []
        for file in self.look(family):
            with contextlib.suppress(OSError):  # it has been closed
                wanted = file.path.startswith(self._output) or procfs.is_storage(file)
                if wanted and stat.S_ISREG((status := os.stat(file.handle)).st_mode):
                    found.append(self._described(file, status))
        return found

    def _described(self, file: procfs.OpenFile, status: os.stat_result) -> Writing:
        now, end = time.monotonic(), procfs.tail(file, status.st_size)
        in_output = file.path.startswith(self._output)
        held = now - self._opened.get((file.pid, file.path), now)
        lines = b"\n" in end and not _BINARY.search(end) and not file.path.endswith(".json")
        return Writing(
            file.path.removeprefix(self._output),
            status.st_size,
            max(
                0.0,
                (_disk_time(Path(self._output)) if in_output else time.time()) - status.st_mtime,
            ),
            in_output=in_output,
            lines=lines or (not end and file.path.endswith(_TEXT)),
            appends=procfs.appends(file),
            held=held if held > (now - self._born) / 2 else 0.0,
            handled=procfs.handles_sigterm(file.pid),
        )

    def lost_child(self, family: Collection[int]) -> LostChild | None:
        """Call it before any signal of ours."""
        self.look(family)
        if self._lost and not self._speaker:
            return self._lost[0]
        if self._lost and time.monotonic() - self._lost[1] < _REMEMBERED:
            return replace(self._lost[0], replaced=True)
        # One that crashed as it started was never seen.
        if self._size and {procfs.program(pid) for pid in family} <= _WRAPPERS:
            return LostChild(None, self._size)
        return None


class NewFiles:
    """When a file last appeared in the output folder, whoever made it."""

    def __init__(self, output: Path) -> None:
        self._output = output
        self._known: set[str] | None = None
        self._latest, self._next_scan = -math.inf, 0.0

    def age(self) -> float:
        if (began := time.monotonic()) >= self._next_scan:
            listing = tree.scan(self._output)
            files = {p: i for p, i in listing.items() if i.kind == "file" and not is_record(p)}
            if self._known is None:
                newest = max((item.modified / 1e9 for item in files.values()), default=-math.inf)
                self._latest = began - max(0.0, _disk_time(self._output) - newest)
            elif files.keys() - self._known:
                self._latest = began
            self._known = {*(self._known or ()), *files}
            self._next_scan = began + 4 * (time.monotonic() - began)
        return max(0.0, began - self._latest)
