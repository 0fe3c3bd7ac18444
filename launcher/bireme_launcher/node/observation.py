"""What has been seen of one replica's processes over its life."""

import os
import re
import time
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from bireme_jobs.failures.model import LostChild
from bireme_launcher.node import procfs
from bireme_launcher.node.farewell import Writing

# A file that was open for this long, and for half of the replica's life, is no single save.
_HELD = 10.0
# For how long a child that was replaced may still be why its peers fail.
_REMEMBERED = 10.0
_BINARY = re.compile(rb"[\x00-\x07\x0e-\x1a]")
_TEXT = (".txt", ".csv", ".tsv", ".jsonl")
# What start scripts are made of.
_WRAPPERS = {"", "sh", "bash", "dash", "zsh", "sleep", "tail", "tee", "cat", "cut", "timeout"}


class Observation:
    def __init__(self, log: Path, output: Path) -> None:
        self._log, self._output = log, os.path.realpath(output) + "/"
        self._born = time.monotonic()
        self._opened: dict[tuple[int, str], float] = {}
        # The first of its processes to have had a socket, and its command.
        self._speaker: tuple[int, str] | None = None
        self._lost: tuple[LostChild, float] | None = None

    def look(self, family: Collection[int]) -> list[procfs.OpenFile]:
        now, (files, connected) = time.monotonic(), procfs.descriptors(family)
        self._opened = {key: self._opened.get(key, now) for f in files for key in [(f.pid, f.path)]}
        if self._speaker and not procfs.lives(self._speaker[0]):
            self._lost, self._speaker = (LostChild(self._speaker[1], self._log_size()), now), None
        if connected and not self._speaker:
            self._speaker = connected[0], procfs.command(connected[0])
        return files

    def writing(self, family: Collection[int]) -> list[Writing]:
        found = []
        for file in self.look(family):
            if (in_output := file.path.startswith(self._output)) or procfs.is_storage(file):
                now, end = time.monotonic(), procfs.tail(file, 1024)
                held = now - self._opened.get((file.pid, file.path), now)
                lines = b"\n" in end and not _BINARY.search(end) and not file.path.endswith(".json")
                found.append(
                    Writing(
                        file.path.removeprefix(self._output),
                        file.status.st_size,
                        max(0.0, time.time() - file.status.st_mtime),
                        in_output,
                        lines=lines or (not end and file.path.endswith(_TEXT)),
                        appends=procfs.appends(file),
                        held=held > max(_HELD, (now - self._born) / 2),
                        handled=procfs.handles_sigterm(file.pid),
                    )
                )
        return found

    def lost_child(self, family: Collection[int]) -> LostChild | None:
        """Call it before any signal of ours."""
        self.look(family)
        if self._lost and not self._speaker:
            return self._lost[0]
        if self._lost and time.monotonic() - self._lost[1] < _REMEMBERED:
            return replace(self._lost[0], replaced=True)
        # One that crashed as it started was never seen.
        if {procfs.program(pid) for pid in family} <= _WRAPPERS and self._log_size():
            return LostChild(None, self._log_size())
        return None

    def _log_size(self) -> int:
        return self._log.stat().st_size if self._log.exists() else 0
