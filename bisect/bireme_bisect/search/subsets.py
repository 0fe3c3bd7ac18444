"""Changes that can be made apart from each other, and sets of them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

Subset = int
"""Change number i is in the set if bit i is set."""


def subset(changes: Iterable[int]) -> Subset:
    return union(1 << change for change in changes)


def union(subsets: Iterable[Subset]) -> Subset:
    return functools.reduce(operator.or_, subsets, 0)


def members(of: Subset) -> list[int]:
    return [change for change, bit in enumerate(reversed(f"{of:b}")) if bit == "1"]


class Changes:
    """Numbered from 0.

    Neighbours of one `group`, such as a file, are parted only once the group is known to matter.
    No set that is run has a change without those that it `needs`. `weights` only steer.
    """

    def __init__(
        self,
        groups: Sequence[Hashable],
        needs: Mapping[int, Collection[int]] | None = None,
        weights: Sequence[float] | None = None,
    ) -> None:
        self.count = len(groups)
        self.whole: Subset = (1 << self.count) - 1
        self._groups, self._weights = groups, weights or [1.0] * self.count
        self._needs = {change: _reached(change, needs or {}) for change in needs or {}}
        alike: dict[Subset, Subset] = {}
        for change, needed in self._needs.items():
            alike[needed] = alike.get(needed, 0) | 1 << change
        self._blocks = {change: alike[needed] for change, needed in self._needs.items()}

    def in_order(self, first: Iterable[Subset]) -> list[Subset]:
        """All blocks, these before the others, but each after those that it needs.

        A block is one change, or several that need each other.
        """
        order: dict[Subset, None] = {}
        for change in (*(block.bit_length() - 1 for block in first), *range(self.count)):
            needed = members(self._needs[change]) if change in self._needs else [change]
            for each in sorted(needed, key=lambda each: self._needs.get(each, 0).bit_count()):
                order[self._blocks.get(each, 1 << each)] = None
        return list(order)

    def with_needed(self, some: Subset) -> Subset:
        return some | union(needed for c, needed in self._needs.items() if some >> c & 1)

    def without(self, some: Subset, gone: Subset) -> Subset:
        """Those that need one of `gone` go with it."""
        return some & ~gone & ~subset(c for c, needed in self._needs.items() if needed & gone)

    def group(self, block: Subset) -> Hashable:
        return self._groups[block.bit_length() - 1]

    def weight(self, block: Subset) -> float:
        return self._weights[block.bit_length() - 1]


def _reached(start: int, needs: Mapping[int, Collection[int]]) -> Subset:
    seen, waiting = {start}, [start]
    while waiting:
        new = set(needs.get(waiting.pop(), ())) - seen
        seen |= new
        waiting += new
    return subset(seen)
