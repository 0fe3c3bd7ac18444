"""Requirements in a commit's files: a line for each package, and the git pins among them."""

import difflib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bireme_bisect.git.pieces import Finer, Span

_FILE = re.compile(
    r"(?i)(^|/)([^/]*(requirements|constraints)[^/]*|requirements/.*)\.(txt|in|lock)$"
)
_PIN = re.compile(rb"""git\+(\w+://[^/\s]*/[^\s@'"#]+)@([^\s@'"#,;\]\\]+)""")
_NAME = re.compile(rb"[A-Za-z0-9][\w.-]*(?=\s*([=<>~!@;[#]|$))")


@dataclass(frozen=True)
class GitPin:
    url: str
    revision: str

    def __str__(self) -> str:
        return f"git+{self.url}@{self.revision}"


def git_pins(text: bytes) -> set[GitPin]:
    live = re.sub(rb"(?m)(^|\s)#.*", b"", text)
    return {GitPin(*map(os.fsdecode, pair)) for pair in _PIN.findall(live)}


def by_package(path: str) -> Finer | None:
    """To git, a dozen upgrades on neighbouring lines are one hunk."""
    return _changed_entries if _FILE.search(path) else None


def _changed_entries(old: Sequence[bytes], new: Sequence[bytes]) -> Iterator[tuple[Span, Span]]:
    (old_starts, old_keys), (new_starts, new_keys) = _entries(old), _entries(new)
    starts, matcher = (old_starts, new_starts), difflib.SequenceMatcher(None, old_keys, new_keys)

    def span(side: int, entry: int, count: int = 1) -> Span:
        return starts[side][entry], starts[side][entry + count]

    for kind, i, end_i, j, end_j in matcher.get_opcodes():
        if kind == "equal":
            pairs = ((span(0, i + n), span(1, j + n)) for n in range(end_i - i))
            yield from (p for p in pairs if old[slice(*p[0])] != new[slice(*p[1])])
        else:
            yield from ((span(0, n), span(1, j, 0)) for n in range(i, end_i))
            yield from ((span(0, end_i, 0), span(1, n)) for n in range(j, end_j))


def _entries(lines: Sequence[bytes]) -> tuple[list[int], list[bytes]]:
    """Where each begins, then the end, and what each is of. Hashes go with their line."""
    starts = [
        number
        for number, line in enumerate(lines)
        if not number or not (line[:1] in b" \t" or lines[number - 1].rstrip().endswith(b"\\"))
    ]
    return [*starts, len(lines)], [_key(lines[start].strip()) for start in starts]


def _key(line: bytes) -> bytes:
    if name := _NAME.match(line):
        return re.sub(rb"[-_.]+", b"-", name[0].lower())
    return pin[1] if (pin := _PIN.search(line)) else line
