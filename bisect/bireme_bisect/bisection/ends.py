"""Stepping round an end that cannot be tested, without resting an answer on it. Pure."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from bireme_bisect.search import Candidate, Change, Outcome, Reason, SearchState, Space, spans


@dataclass(frozen=True)
class Approach:
    """The way in from the new end or the old, towards the nearest points that can be tested."""

    space: Space
    old: bool
    tested: Collection[int]
    untestable: Collection[int]

    def _point(self, distance: int) -> int:
        return distance - 1 if self.old else self.space.new_end - distance

    def _distance(self, point: int) -> int:
        return point + 1 if self.old else self.space.new_end - point

    def _inner(self) -> list[int]:
        return sorted((point for point in self.tested if point >= 0), key=self._distance)

    def due(self) -> list[int]:
        """What to run next: steps that double until one can be tested, and then halve."""
        far = min(map(self._distance, self._inner()), default=self.space.size + self.old)
        near = 0
        while (distance := min(max(2 * near, 1), (near + far) // 2)) > near:
            if self._point(distance) not in self.untestable:
                return [self._point(distance)]
            near = distance
        # A merge is as near to one parent as to the other.
        parents = () if self.old else self.space.parents(self._point(near))
        return [p for p in parents if p not in self.tested and p not in self.untestable]

    def stand_ins(self) -> list[int]:
        """The tested points with no other between them and the end, the nearest first."""
        found: list[int] = []
        for point in self._inner():
            pairs = (sorted((point, other)) for other in found)
            if not any(spans.holds(self.space.ancestors(b), a) for a, b in pairs):
                found.append(point)
        return found


def without_trust(state: SearchState, space: Space, told: Mapping[int, str]) -> SearchState:
    """The state, with no culprit that only the word of an untested end makes one.

    `told` has the names of the points that gave a result.
    """
    if state.outcome not in (Outcome.FOUND, Outcome.AMBIGUOUS):
        return state
    changes, doubted = [], []
    for change in state.changes:
        if _may_be_older(change, space, told):
            doubted.append(change)
        elif change.point == space.new_end and change.point not in told:
            changes.append(replace(change, candidates=_cell(change)))
            state = replace(state, outcome=Outcome.AMBIGUOUS, reason=Reason.SKIPS)
        else:
            changes.append(change)
    if doubted:
        state = replace(state, outcome=Outcome.INCONCLUSIVE, reason=Reason.UNTESTED_OLD_END)
    if state.outcome is Outcome.FOUND:
        return state
    cells = [_cell(c) for c in (*doubted, *(c for c in changes if c.candidates))]
    hidden = tuple(Candidate(point, 1 / len(cell)) for cell in cells for point in cell)
    return replace(state, changes=tuple(changes), candidates=hidden)


def _cell(change: Change) -> tuple[int, ...]:
    return change.candidates or (change.point,)


def _may_be_older(change: Change, space: Space, told: Mapping[int, str]) -> bool:
    """Whether it may have come into the range through an old end that gave no result."""
    if all(end in told for end in range(-space.old_ends, 0)):
        return False
    cell = spans.of(_cell(change))
    lacking = (a for a in map(space.ancestors, told) if not spans.both(a, cell))
    cleared = space.outer_parents(spans.merged(span for a in lacking for span in a))
    return bool(space.outer_parents(cell) - cleared - set(told.values()))
