"""Lists in messages."""

from __future__ import annotations

from typing import Sequence

_MOST = 3


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST:,} more" if len(names) > _MOST else ""
    return ", ".join(names[:_MOST]) + more
