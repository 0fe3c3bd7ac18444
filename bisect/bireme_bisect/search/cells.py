"""The candidates, cut only as finely as the points that were run can tell them apart."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bireme_bisect.search import spans
from bireme_bisect.search.prior import Prior
from bireme_bisect.search.spaces import Flags, Floats, Space
from bireme_bisect.search.spans import Spans


@dataclass(frozen=True)
class Subspace:
    """The part of a space in which one change is looked for."""

    region: Spans
    """The candidates."""
    old: tuple[int, ...]
    """Points to run that come before every candidate."""
    ends: tuple[int, ...] = ()
    """Points to run once before anything else, in this order."""
    prior: Prior | None = None
    """None: all candidates are as likely. Only for a subspace that is the whole space."""


class Cells:
    """Rows of hypotheses about where the change came in.

    There is a row for each piece, an interval of candidates that no run separates. Where there are
    several old ends, a row for each follows: the change came before that end and the whole range.
    """

    def __init__(self, space: Space, subspace: Subspace) -> None:
        self._space, self.prior = space, subspace.prior
        self.pieces = subspace.region
        self.suspect_ends = subspace.old if len(subspace.old) > 1 else ()
        self.columns: dict[int, int] = {}
        """For each point that was run, its line of `inside`."""
        self.inside: Flags = np.zeros((0, len(self.pieces) + len(self.suspect_ends)), bool)
        """Whether a point that was run has the change, if a row's hypothesis is true."""
        self.log_size = math.log(spans.count(subspace.region))
        self._measure()

    def _measure(self) -> None:
        self._starts = [low for low, _ in self.pieces]
        self.log_widths = np.array([math.log(high - low) for low, high in self.pieces])
        ends = np.full(len(self.suspect_ends), math.log(0.02))
        prior = np.concatenate([self.log_widths - self.log_size, ends])
        self.log_prior: Floats = prior - math.log1p(0.02 * len(ends))
        """Each row's share, were there no hints."""
        self.log_hinted, self.log_leads = self.log_prior, -self.log_widths
        """Each row's share by the hints, and the share of each piece that its likeliest has."""
        if self.prior:
            weights = np.add.reduceat(self.prior.weights, self._starts)
            self.log_hinted = np.append(np.log(weights), ends) - math.log1p(0.02 * len(ends))
            self.log_leads = np.log(np.maximum.reduceat(self.prior.weights, self._starts) / weights)

    def spread(self, mass: Floats) -> Floats:
        """Under a prior: each candidate's share of its piece's mass."""
        assert self.prior
        scale = mass / np.add.reduceat(self.prior.weights, self._starts)
        return self.prior.weights * np.repeat(scale, [high - low for low, high in self.pieces])

    def cuts(self, mass: Floats, targets: Floats, allowed: Spans) -> list[int]:
        """As `Space.cuts`, for these pieces."""
        if self.prior:
            return self._space.cuts_by(self.spread(mass), targets, allowed)
        return self._space.cuts(self.pieces, mass, targets, allowed)

    def leads(self, row: int) -> list[int]:
        """The points whose runs would settle a piece, should it hold the change."""
        low, high = self.pieces[row]
        near = [high - 1, *self._space.parents(low)]
        if self.prior:
            best = self.prior.likeliest(low, high)
            near += [best, *self._space.parents(best)]
        return near

    def row(self, point: int) -> int | None:
        i = bisect_right(self._starts, point) - 1
        return i if i >= 0 and point < self.pieces[i][1] else None

    def add(self, point: int) -> int:
        """Note that the point was run, and give its line of `inside`."""
        if point not in self.columns:
            pieces = list(self.pieces)
            rows = list(range(self.inside.shape[1]))
            for edge in reversed([edge for span in self._space.ancestors(point) for edge in span]):
                i = self.row(edge)
                if i is not None and edge > pieces[i][0]:
                    pieces[i : i + 1] = (pieces[i][0], edge), (edge, pieces[i][1])
                    rows.insert(i, i)
            self.pieces = tuple(pieces)
            self._measure()
            self.inside = np.vstack([self.inside[:, rows], self.shares([point]) > 0.5])
            self.columns[point] = len(self.columns)
        return self.columns[point]

    def _place(self, edge: int) -> float:
        """An edge as its piece's number plus the share of that piece before it."""
        i = bisect_right(self._starts, edge) - 1
        if i < 0:
            return 0.0
        low, high = self.pieces[i]
        if edge >= high:
            return i + 1.0
        if self.prior:
            return i + self.prior.between(low, edge) / self.prior.between(low, high)
        return i + (edge - low) / (high - low)

    def _places(self, points: Sequence[int]) -> tuple[Floats, Floats, list[int]]:
        first = []
        places: list[tuple[float, float]] = []
        for point in points:
            first.append(len(places))
            for low, high in self._space.ancestors(point) or ((0, 0),):
                places.append((self._place(low), self._place(high)))
            for i, end in enumerate(self.suspect_ends, len(self.pieces)):
                if point >= 0 or point == end:
                    places.append((i, i + 1))
        table = np.array(places, float)
        return table[:, :1], table[:, 1:], first

    def shares(self, points: Sequence[int]) -> Floats:
        """For each point and row, the share of the row's candidates that the point contains."""
        rows = np.arange(len(self.log_prior))
        lines = np.array([self.columns.get(point, -1) for point in points])
        out = np.empty((len(points), len(rows)))
        if lines.max() >= 0:
            out[:] = self.inside[lines]
        if lines.min() < 0:
            low, high, first = self._places([p for p in points if p not in self.columns])
            overlap = np.maximum(np.minimum(high, rows + 1) - np.maximum(low, rows), 0)
            out[lines < 0] = np.add.reduceat(overlap, first)
        return out

    def contain(self, points: Sequence[int], places: Floats) -> Flags:
        """Whether each point contains each candidate, given as a row's number plus a fraction."""
        low, high, first = self._places(points)
        return np.asarray(np.logical_or.reduceat((low <= places) & (places < high), first))

    def alike(self, row: int, ignoring: Spans = ()) -> list[int]:
        """The pieces that no run has told from this one, but for runs at the points ignored."""
        lines = [line for point, line in self.columns.items() if not spans.holds(ignoring, point)]
        pieces = self.inside[lines, : len(self.pieces)]
        return [int(i) for i in np.flatnonzero((pieces == pieces[:, row, None]).all(axis=0))]
