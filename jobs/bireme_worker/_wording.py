"""Lists in messages."""

from __future__ import annotations

import itertools
from typing import Sequence

_MOST = 3


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST:,} more" if len(names) > _MOST else ""
    return ", ".join(names[:_MOST]) + more


def first_difference(ours: Sequence[object], theirs: Sequence[object]) -> tuple[str, str] | None:
    pairs = itertools.zip_longest(ours, theirs, fillvalue="nothing more")
    return next(((str(one), str(other)) for one, other in pairs if one != other), None)
