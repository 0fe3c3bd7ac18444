"""Weak signs that a commit's change fits a failure. Pure.

No sign is much use alone: a crash often surfaces far from the change that causes it.
"""

import functools
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from posixpath import basename, dirname

import numpy as np

from bireme_bisect.git.changes import Changed
from bireme_bisect.search.spaces import Floats
from bireme_jobs.wording import counted

MOST_PRINTED = 16 << 10
"""So much of the end of a failing run's output is compared with the commits."""
WEIGHTS = {"code": 0.42, "size": 0.16, "loaded": 2.22, "named": 0.43, "words": 2.31}
"""What each sign adds to a commit's log odds. `benchmarks/regressions.py fit` chose them."""

_NOT_CODE = re.compile(
    r"(^|/)(docs?|documentation|\.github|\.circleci|changelog\.?d?|news|tests?|testing|examples?)/"
    r"|(^|/)(readme|changes|changelog|history|authors|contributors|license|notice|\.git\w+)[^/]*$"
    r"|(^|/)test_[^/]*$|_test\.\w+$|\.(md|rst|adoc|html|png|jpe?g|gif|svg|pdf|po|mo)$",
    re.IGNORECASE,
)
_NAME = re.compile(r"[A-Za-z_]\w{2,60}", re.ASCII)
_PART = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}(?![a-z])")
_FILE = re.compile(r"[\w+-]{1,100}\.\w{1,8}")
_EVERY_FAILURE = "Traceback (most recent call last): File line <module> Error Exited with code"
_SHOWN = 3


@dataclass(frozen=True)
class Clues:
    printed: str
    # The project's files that the run opened.
    loaded: Collection[str]


@dataclass(frozen=True)
class Sign:
    """What one commit has in common with the clues."""

    lines: int
    loaded: tuple[str, ...]
    named: tuple[str, ...]
    # The rarest in the range first, and how unusual it is to share so many.
    words: tuple[str, ...]
    likeness: float

    @property
    def strengths(self) -> tuple[float, ...]:
        """In the order of `WEIGHTS`."""
        code = self.lines > 0
        return code, math.log1p(self.lines), bool(self.loaded), bool(self.named), self.likeness

    @property
    def reasons(self) -> tuple[str, ...]:
        found = []
        if self.named:
            found.append(f"it changes {_some(self.named)}, which the run's output names")
        elif self.loaded:
            found.append(f"it changes {_some(self.loaded)}, which the run loaded")
        elif self.lines:
            found.append(f"it changes {counted(self.lines, 'line')} of code")
        if self.likeness > 0.5 and self.words:
            found.append(f"it shares words with the run's output: {', '.join(self.words)}")
        return tuple(found)


def fits(strengths: Sequence[Sequence[float]]) -> Floats:
    return np.asarray(np.array(strengths, float) @ list(WEIGHTS.values()))


def _some(paths: Sequence[str]) -> str:
    return paths[0] + f" and {len(paths) - 1:,} more" * (len(paths) > 1)


@functools.lru_cache(maxsize=1 << 16)
def _parts(name: str) -> frozenset[str]:
    return frozenset(word.lower() for word in (name, *_PART.findall(name)))


def _words(text: str) -> set[str]:
    return set[str]().union(*map(_parts, set(_NAME.findall(text))))


def measure(changes: Iterable[Changed], clues: Clues) -> list[Sign]:
    printed, files = (
        _words(clues.printed) - _words(_EVERY_FAILURE),
        set(_FILE.findall(clues.printed)),
    )
    # A submodule counts as loaded if a file in it is.
    loaded = {*clues.loaded}
    folders = loaded
    while folders := set(map(dirname, folders)) - loaded:
        loaded |= folders
    seen = []
    for change in changes:
        code = {p: n for p, n in change.files.items() if not _NOT_CODE.search(p)}
        own = _words(f"{change.message} {' '.join(change.files)} {change.diff}")
        opened = tuple(path for path in code if path in loaded)
        named = tuple(path for path in code if basename(path) in files)
        seen.append((sum(code.values()), opened, named, own & printed, len(own)))
    sharing = Counter(word for *_, shared, _ in seen for word in shared)
    rarity = {word: math.log(len(seen) / count) for word, count in sharing.items()}
    # Rare words count most. A long diff shares more words by chance alone.
    sums = [math.fsum(rarity[w] ** 2 for w in shared) / (50 + n) ** 0.75 for *_, shared, n in seen]
    scores = np.sqrt(sums)
    scores = (scores - scores.mean()) / max(float(scores.std()), 1e-9)
    return [
        Sign(
            lines,
            opened,
            named,
            tuple(sorted(shared, key=lambda w: (sharing[w], -len(w), w))[:_SHOWN]),
            float(score),
        )
        for (lines, opened, named, shared, _), score in zip(seen, scores.clip(-3, 4), strict=True)
    ]
