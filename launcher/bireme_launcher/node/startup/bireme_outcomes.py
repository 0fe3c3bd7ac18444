"""Appends to $BIREME_TESTS, a JSON object on each line. Runs in the job's Python, 3.7 or later.

{"runner": "pytest"}                              a session began
{"test": ID, "outcome": ..., "detail": ...}       news of a test, or of a file or class of them
{"stopped": "failfast", "collection" or "other"}  the session ended before its last test
"""

from __future__ import annotations

import functools
import io
import json
import linecache
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_VARIABLE = "BIREME_TESTS"
_LONGEST = 10_000


class Writer:
    """It takes hold of all that it needs at the start, since tests mock files and variables."""

    def __init__(self, path: str) -> None:
        self._path = path
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._file = io.FileIO(descriptor, "w", closefd=False)
        self._encode = json.JSONEncoder(separators=(",", ":")).encode
        self._environ = os.environ
        checkout = os.environ.get("BIREME_CHECKOUT")
        self._checkout = checkout and os.path.realpath(checkout) + "/"
        self._files: dict[str, str] = {}
        self._hidden = False
        # While set, whatever runs tests in this process is itself part of a test.
        self.owner: object = None

    def write(self, *records: dict[str, Any]) -> None:
        """One call, so that the lines of several processes do not mix."""
        lines = (self._encode({k: v for k, v in r.items() if v}) + "\n" for r in records)
        self._file.write("".join(lines).encode())

    def enter(self, owner: object) -> None:
        """Until `leave`, no other session is reported, here or in a child."""
        self.owner = owner
        self._hidden |= self._environ.pop(_VARIABLE, None) is not None

    def leave(self) -> None:
        if self._hidden:
            self._environ[_VARIABLE] = self._path
        self.owner, self._hidden = None, False

    def in_checkout(self, file: str) -> str:
        """The path from the checkout's top, or "" for a file elsewhere."""
        if file not in self._files:
            top, real = self._checkout, os.path.realpath(file)
            self._files[file] = real[len(top) :] if top and real.startswith(top) else ""
        return self._files[file]

    @staticmethod
    def error(message: str, file: str = "", line: int = 0) -> dict[str, Any]:
        """With the line that raised it, and the one before, which may hold the condition."""
        code = [linecache.getline(file, n).strip()[:_LONGEST] for n in (line - 1, line)]
        first, _, rest = message.strip().partition("\n")
        if first.rstrip().endswith(":"):
            first = first.rstrip() + " " + rest.lstrip().partition("\n")[0]
        return {"outcome": "failed", "detail": first[:_LONGEST], "code": code}


writer = functools.lru_cache(maxsize=None)(Writer)
