"""The step that a replica last printed."""

import re

_NUMBER = rb"(\d{1,3}(?:,\d{3})+|\d{1,18})(?![\d.]\d|\d)"
# The finest count first. Not after a slash, as in "ms/batch 45".
_WORD = rb"(?<![a-z/])(?:%b)(?:_?id|_idx)?['\"]?[ :=#\[]{0,8}" + _NUMBER
_COUNTS = {
    "step": re.compile(_WORD % b"step|iter|iteration"),
    "bar": re.compile(rb"\| *(\d{1,18})/(\d+) \["),
    "batch": re.compile(_WORD % b"batch"),
    "epoch": re.compile(_WORD % b"epoch|pass"),
}
_CLUES = (b"step", b"iter", b"batch", b"epoch", b"pass", b"|")
_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")
_LONGEST = 400


def last_counts(text: bytes) -> dict[str, int]:
    """Those of the last line that has any, by their kinds, the finest first."""
    text = text.lower()
    for line in reversed(text.splitlines() if any(clue in text for clue in _CLUES) else ()):
        line = _COLOUR.sub(b"", line[:_LONGEST])
        matches = ((kind, count.search(line)) for kind, count in _COUNTS.items())
        # Bars of different lengths count different things.
        if found := {
            k + m[m.lastindex or 0].decode() * (k == "bar"): m[1] for k, m in matches if m
        }:
            return {kind: int(number.replace(b",", b"")) for kind, number in found.items()}
    return {}


def step_in(line: str) -> int | None:
    """Only a count that is called a step or an iteration."""
    found = _COUNTS["step"].search(line[:_LONGEST].lower().encode())
    return int(found[1].replace(b",", b"")) if found else None
