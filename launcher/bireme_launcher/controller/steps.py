"""The step that a replica last printed."""

import re

_NUMBER = rb"(\d{1,3}(?:,\d{3})+|\d{1,18})(?![\d.]\d|\d)"
# The finest count first. Not after a slash, as in "ms/batch 45".
_COUNTS = [
    re.compile(pattern)
    for pattern in (
        rb"(?<![a-z/])(?:step|iter|iteration)(?:_?id|_idx)?['\"]?[ :=#\[]{0,8}" + _NUMBER,
        rb"\| *(\d{1,18})/\d+ \[",
        rb"(?<![a-z/])batch(?:_?id|_idx)?['\"]?[ :=#\[]{0,8}" + _NUMBER,
        rb"(?<![a-z/])(?:epoch|pass)(?:_?id|_idx)?['\"]?[ :=#\[]{0,8}" + _NUMBER,
    )
]
_CLUES = (b"step", b"iter", b"batch", b"epoch", b"pass", b"|")
_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")
_LONGEST = 400


def last_counts(text: bytes) -> tuple[int, ...]:
    """Those of the last line that has any, the finest first."""
    text = text.lower()
    for line in reversed(text.splitlines() if any(clue in text for clue in _CLUES) else ()):
        line = _COLOUR.sub(b"", line[:_LONGEST])
        if found := [match for count in _COUNTS if (match := count.search(line))]:
            return tuple(int(match[1].replace(b",", b"")) for match in found)
    return ()
