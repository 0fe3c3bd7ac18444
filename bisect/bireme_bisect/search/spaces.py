"""Where a search looks: a commit graph, or a line of ordered values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from bireme_bisect.search import spans
from bireme_bisect.search.spans import Spans

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


class Space(Protocol):
    """Candidates 0 to `size - 1`, ancestors first, and old ends -1 to `-old_ends` before them."""

    size: int
    old_ends: int

    @property
    def new_end(self) -> int: ...

    def parents(self, point: int) -> tuple[int, ...]:
        """Its parents among the candidates."""

    def outer_parents(self, points: Spans) -> set[str]:
        """The names of these points' parents that are not candidates."""

    def ancestors(self, point: int) -> Spans:
        """The candidates whose change the point contains, itself included."""

    def descendants(self, point: int) -> Spans:
        """The candidates that contain the point's change, itself included."""

    def cuts(self, pieces: Spans, mass: Floats, targets: Floats, allowed: Spans) -> list[int]:
        """Allowed points whose ancestors weigh just under and just over each target.

        Each piece's mass is spread evenly over it. The pieces are sorted and may touch.
        """

    def cuts_by(self, chances: Floats, targets: Floats, allowed: Spans) -> list[int]:
        """As `cuts`, from each candidate's own mass."""


class Line:
    """`values` ordered values. The first is the old end, so value number i is point i - 1."""

    def __init__(self, values: int) -> None:
        if values < 2:
            raise ValueError("a line needs two values or more")
        self.size = values - 1
        self.old_ends = 1

    @property
    def new_end(self) -> int:
        return self.size - 1

    def parents(self, point: int) -> tuple[int, ...]:
        return (point - 1,) if point > 0 else ()

    def outer_parents(self, points: Spans) -> set[str]:
        return {"the old end"} if spans.holds(points, 0) else set()

    def ancestors(self, point: int) -> Spans:
        return ((0, point + 1),) if point >= 0 else ()

    def descendants(self, point: int) -> Spans:
        return ((max(point, 0), self.size),)

    def cuts(self, pieces: Spans, mass: Floats, targets: Floats, allowed: Spans) -> list[int]:
        total = np.cumsum(mass)
        index = np.minimum(np.searchsorted(total, targets), len(pieces) - 1)
        shares = 1 - (total[index] - targets) / np.maximum(mass[index], 1e-300)
        near: set[int] = set()
        for i, share in zip(index.tolist(), shares.clip(0, 1).tolist(), strict=True):
            low, high = pieces[i]
            # In integers, since a line may be wider than a float can count.
            point = low + ((high - low) * int(share * 2**53) >> 53)
            near.update((point - 1, point))
        return sorted({found for point in near for found in spans.around(allowed, point)})

    def cuts_by(self, chances: Floats, targets: Floats, allowed: Spans) -> list[int]:
        return self.cuts(tuple(pairwise(range(self.size + 1))), chances, targets, allowed)


class Graph:
    """A range of commits, from (commit, parents) pairs in any order and the range's new end.

    Parents that have no pair of their own are outside the range, and so is a commit that the new
    end does not reach. `old_ends` is how many commits outside the range are to be run as its old
    side: the good ones and any merge bases. Which is which is for the caller to remember.
    """

    def __init__(
        self, pairs: Iterable[tuple[str, Sequence[str]]], new_end: str, old_ends: int = 1
    ) -> None:
        parents = dict(pairs)
        if new_end not in parents:
            raise ValueError(f"the new end {new_end} is not in the range")
        if old_ends < 1:
            raise ValueError("a range needs an old end")
        self.old_ends = old_ends
        self._named_parents = parents
        self.points: dict[str, int] = {}
        """Each commit's point."""
        self._ancestors: list[Spans] = []
        self._number(new_end)
        self.commits = list(self.points)
        """Each point's commit. Not for the old ends, whose points are negative."""
        self.size = len(self.commits)
        lengths = np.fromiter(map(len, self._ancestors), np.int64, self.size)
        flat = np.fromiter(chain.from_iterable(chain.from_iterable(self._ancestors)), np.int64)
        self._low, self._high = flat[::2].copy(), flat[1::2].copy()
        self._first = np.cumsum(lengths) - lengths

    def _number(self, tip: str) -> None:
        # Depth first, first parent first: a commit on the main line then has one interval of
        # ancestors, and one on a branch has few.
        parents, points, ancestors = self._named_parents, self.points, self._ancestors
        path = [tip]
        while path:
            commit = path[-1]
            known: list[int] = []
            for parent in parents[commit]:
                if parent in points:
                    known.append(points[parent])
                elif parent in parents:
                    path.append(parent)
                    if len(path) > len(parents):
                        raise ValueError(f"{parent} is its own ancestor")
                    break
            else:
                points[path.pop()] = point = len(ancestors)
                if len(known) == 1 and known[0] == point - 1:
                    last = ancestors[-1]
                    ancestors.append((*last[:-1], (last[-1][0], point + 1)))
                else:
                    inherited = [span for parent in known for span in ancestors[parent]]
                    ancestors.append(spans.merged([*inherited, (point, point + 1)]))

    @property
    def new_end(self) -> int:
        return self.size - 1

    def parents(self, point: int) -> tuple[int, ...]:
        named = self._named_parents[self.commits[point]] if point >= 0 else ()
        return tuple(self.points[name] for name in named if name in self.points)

    def outer_parents(self, points: Spans) -> set[str]:
        named = (self._named_parents[self.commits[point]] for point in spans.members(points))
        # What comes before a commit with no parent is as unknown as an untested end.
        return {name for names in named for name in names or ("",) if name not in self.points}

    def ancestors(self, point: int) -> Spans:
        return self._ancestors[point] if point >= 0 else ()

    def descendants(self, point: int) -> Spans:
        if point < 0:
            return ((0, self.size),)
        inside = np.logical_or.reduceat((self._low <= point) & (point < self._high), self._first)
        edges = np.flatnonzero(np.diff(inside, prepend=False, append=False)).tolist()
        return tuple(zip(edges[::2], edges[1::2], strict=True))

    def cuts(self, pieces: Spans, mass: Floats, targets: Floats, allowed: Spans) -> list[int]:
        chances = np.zeros(self.size)
        for (low, high), weight in zip(pieces, mass.tolist(), strict=True):
            chances[low:high] = weight / (high - low)
        return self.cuts_by(chances, targets, allowed)

    def cuts_by(self, chances: Floats, targets: Floats, allowed: Spans) -> list[int]:
        if not allowed:
            return []
        total = np.append(0.0, np.cumsum(chances))
        points = np.concatenate([np.arange(low, high) for low, high in allowed])
        weights = np.add.reduceat(total[self._high] - total[self._low], self._first)[points]
        order = np.argsort(weights, kind="stable")
        index = np.searchsorted(weights[order], targets)
        index = np.concatenate([index - 1, index]).clip(0, len(order) - 1)
        return sorted(set(points[order[index]].tolist()))
