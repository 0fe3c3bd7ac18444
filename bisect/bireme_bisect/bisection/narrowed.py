"""What a culprit was narrowed to."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Rest = Literal["cured", "not_cured", "untestable"]
Without = Literal["cured", "untestable"]
"""What the others in its set do without this one. For a fix, "cured" is that the failure is back.

"untestable" is for one that they may need only in order to build, install or start.
"""


@dataclass(frozen=True)
class Hunk:
    path: str
    # With its file's header, for `git apply`. Bytes that are not UTF-8 are escaped surrogates.
    patch: str
    # None where the narrowing did not come to its end.
    without: Without | None = None


@dataclass(frozen=True)
class Package:
    name: str
    # A version or a URL. None where the environment does not have the package.
    old: str | None
    new: str | None
    without: Without | None = None
    # Under `--narrow`: the release just before `new`, which is good.
    last_good: str | None = None


@dataclass(frozen=True)
class Narrowing:
    """How far the search for a culprit's hunks, packages or layers came."""

    # How many there were to choose from.
    among: int = 0
    # None of those listed can be left out. Otherwise they are only the fewest so far.
    minimal: bool = False
    confidence: float = 0.0
    # What all the changes do without those that are the cause, and without the `dependants`.
    rest: Rest | None = None
    # Others that cannot be had without the cause.
    dependants: tuple[str, ...] = ()
    # Why it went no further: a word for programs, and a sentence.
    reason: str | None = None
    message: str | None = None
    # A file with all the hunks, byte for byte, relative to the bisect's folder.
    patch_file: str | None = None


def as_diff(hunks: Iterable[Hunk]) -> str:
    """One patch, in which each file has its header once."""
    parts, last = [], None
    for hunk in hunks:
        head = re.split(r"(?m)^(?=@@ -)", hunk.patch, maxsplit=1)[0]
        parts.append(hunk.patch.removeprefix(head) if head == last else hunk.patch)
        last = head
    return "".join(parts)
