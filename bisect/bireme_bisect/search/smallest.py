"""The smallest set of changes that behaves like all of them together.

With the changes in some order, a bisect finds the first prefix that behaves like the whole. The
change at its end matters, so it moves to the front, and the next bisect starts with the runs that
are still of prefixes. That goes on until the front alone is enough. An early mistake is thus put
right by later runs, and every step has the flakiness model of a bisect.
"""

from __future__ import annotations

import random
from collections.abc import Generator, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby
from operator import or_
from typing import Literal

from bireme_bisect.search import Observation, Reason, Settings, Verdict
from bireme_bisect.search.chains import Chain, Edge, Link
from bireme_bisect.search.subsets import Changes, Subset, members, union

Behaviour = Literal["old", "new", "untestable"]

_MOST_SETS = 4
"""So many disjoint sets are tried in the search for one whose removal cures the whole."""
_MANY = 4
"""A front of so many changes is likely to need more."""
_FRUITLESS = 2
"""So many other orders are tried in vain before changes that only keep a set testable may stay."""


@dataclass(frozen=True)
class Smallest:
    subset: Subset
    # No change can be left out. Otherwise it is only the smallest so far that behaves as new.
    minimal: bool = False
    confidence: float = 0.0
    # By change: how the set behaves without it.
    without: Mapping[int, Behaviour] = field(default_factory=dict)
    # The blocks without which it behaves as old. If it cannot be tested without any one, all
    # those that no other is known to need.
    causes: tuple[Subset, ...] = ()
    # How all the changes behave without the causes, and without the `dependants` that need those.
    # None: it is not known.
    rest: Behaviour | None = None
    dependants: Subset = 0
    # Why the search gave up.
    reason: Reason | None = None


class _Stuck(Exception):
    def __init__(self, reason: Reason) -> None:
        self.reason = reason


def _with_front(weights: list[float], top: int, found: int) -> list[float]:
    """The front's own weight, and those of the steps after it, of which `top` are in doubt.

    At first the front is as likely as not to be enough. Once it has had to grow again and again,
    the next change that matters is probably not far below the last.
    """
    if found >= _MANY:
        weights = [w / max(top - place, 1) for place, w in enumerate(weights)]
    return [
        (sum(weights[:top]) or sum(weights) or 1.0) / (found if found >= _MANY else 1),
        *weights,
    ]


class SetSearch:
    """Driven as a `Search` is, but its points are sets. No change is old, and all are new."""

    def __init__(
        self, changes: Changes, settings: Settings, observations: Iterable[Observation] = ()
    ) -> None:
        self._changes, self._settings = changes, settings
        self.observations: list[Observation] = []
        # The smallest set known to behave as new in the search at hand, and a minimal one.
        self._bound = Smallest(changes.whole)
        self._answer: Smallest | None = None
        self._opened: set[Hashable] = set()
        # The sets that a bisect ended on as the last to behave as old.
        self._cleared: list[Subset] = [0]
        self._steps = self._plan()
        self._chain: Chain | None = next(self._steps, None)
        for observation in observations:
            self.record(observation)

    @property
    def done(self) -> bool:
        return self._chain is None

    def record(self, observation: Observation) -> None:
        """A step that has ended is never taken again, so the order of the runs matters."""
        self.observations.append(observation)
        if self._chain:
            self._chain.record(observation)
        while self._chain and (state := self._chain.search.state()).outcome:
            try:
                if (link := self._chain.link()) is None:
                    raise _Stuck(state.reason or Reason.UNTESTABLE)
                self._chain = self._steps.send(link)
            except StopIteration:
                self._chain = None
            except _Stuck as stuck:
                self._bound, self._chain = replace(self._bound, reason=stuck.reason), None

    def choose(self, slots: int = 1, running: Iterable[Subset] = ()) -> list[Subset]:
        return self._chain.choose(slots, running) if self._chain else []

    def matters(self, subset: Subset) -> bool:
        return bool(self._chain and self._chain.matters(subset))

    def best(self) -> Smallest:
        """The answer, or while there is none the smallest set that is known to behave as new."""
        best = self._answer or self._bound
        sure = self._chain.surely_changed() if self._chain and not self._answer else None
        if sure and sure.bit_count() < best.subset.bit_count():
            return Smallest(sure, confidence=self._settings.confidence)
        return best

    def _plan(self) -> Generator[Chain, Link, None]:
        """Half of a change may fail just as the regression does. Then all the changes still fail
        without it, so a set whose removal does cure them is sought among the others."""
        changes, tried = self._changes, 0
        order = changes.in_order(())
        if len(order) == 1:
            self._answer = replace(self._minimal({order[0]: "old"}, 1.0), rest="old")
            return
        for _ in range(_MOST_SETS):
            found = yield from self._find(order)
            rest = changes.without(changes.whole, causes := union(found.causes))
            how = yield from self._of_whole(rest)
            if how == "old" or not tried:
                self._answer = replace(found, rest=how, dependants=changes.whole & ~rest & ~causes)
            tried |= causes
            others = changes.without(changes.whole, tried)
            if how != "new" or (yield from self._of_whole(others)) != "new":
                return
            order = changes.in_order(block for block in order if block & others)
            self._bound = Smallest(others)

    def _of_whole(self, part: Subset) -> Generator[Chain, Link, Behaviour | None]:
        return (yield from self._try(part, self._changes.whole, 1))[0] if part else "old"

    def _find(self, order: list[Subset]) -> Generator[Chain, Link, Smallest]:
        """One minimal set. The first to be found is the answer until there is a better one."""
        first, best, found, fruitless = self._answer is None, None, list[Subset](), 0
        while True:
            without, confidence = yield from self._reduce(found, order)
            if best and self._closed(without).bit_count() >= best.subset.bit_count():
                fruitless += 1
            else:
                best = self._minimal(without, confidence)
                sure = [block for block, how in without.items() if how == "old"]
                spare = [block for block in without if block not in sure]
            self._bound, self._answer = best, best if first else self._answer
            # Two changes that only need each other can go together, though neither can alone.
            if len(spare) < 2 or len(spare) + len(sure) < 3 or fruitless == _FRUITLESS:
                return best
            random.Random(fruitless).shuffle(spare)
            found = list(sure)
            order = self._changes.in_order([*found, *spare, *order])

    def _reduce(
        self, found: list[Subset], order: list[Subset]
    ) -> Generator[Chain, Link, tuple[dict[Subset, Behaviour], float]]:
        """The blocks that make a minimal set, each with how the set behaves without it."""
        doubted_at = None
        while True:
            confidence = yield from self._grow(found, order)
            if pruned := (yield from self._prune(found)):
                return pruned[0], confidence * pruned[1]
            if doubted_at == len(self.observations):
                raise _Stuck(Reason.CONTRADICTION)
            doubted_at, self._bound = len(self.observations), Smallest(self._changes.whole)

    def _grow(self, found: list[Subset], order: list[Subset]) -> Generator[Chain, Link, float]:
        """Add to `found` until it is enough."""
        changes, put_off = self._changes, set[Subset]()
        edge: Edge = "lower"
        lost = self._lost()
        while True:
            if self._lost() - lost > self._bound.subset.bit_count():
                # So few sets can be tested that it is cheaper to leave out one change at a time.
                found[:] = [block for block in order[::-1] if block & self._bound.subset]
                return self._bound.confidence or 1.0
            kept = self._closed(found)
            left = (block for block in order if not block & kept)
            steps = [list(blocks) for _, blocks in groupby(left, self._step)]
            sets = list(accumulate(map(union, steps), or_, initial=kept))
            weights = [sum(map(changes.weight, blocks)) for blocks in steps]
            if kept:
                top = next(n for n, each in enumerate(sets) if not self._bound.subset & ~each)
                sets, weights = [0, *sets], _with_front(weights, top, len(found))
            link = yield Chain(sets, weights, self._settings, self.observations, edge)
            self._bound = Smallest(sets[link.place], confidence=link.confidence)
            if not link.hidden:
                self._cleared.append(sets[link.place - 1])
            if sets[link.place] == kept:
                return link.confidence
            first, last = (place - 1 - bool(kept) for place in (link.lowest, link.place))
            if (
                link.hidden
                and edge == "lower"
                and first >= 0
                and union(steps[first]) not in put_off
            ):
                # It lacks something that comes later, so it goes after all that.
                put_off.add(union(steps[first]))
                steps.insert(last, steps.pop(first))
                order[:] = changes.in_order(block for step in steps for block in step)
            elif link.hidden and edge == "lower" and (first < 0 or not steps[first][1:]):
                # No order helps. What makes the sets testable again is kept, at least for now.
                edge = "upper"
            elif (step := steps[first if edge == "lower" else last])[1:]:
                self._opened.add(changes.group(step[0]))
                edge = "lower"
            else:
                found.append(step[0])
                edge = "lower"

    def _lost(self) -> int:
        return len({o.point for o in self.observations if o.verdict is Verdict.SKIP})

    def _step(self, block: Subset) -> Hashable:
        group = self._changes.group(block)
        return (block,) if group in self._opened else (None, group)

    def _prune(
        self, found: list[Subset]
    ) -> Generator[Chain, Link, tuple[dict[Subset, Behaviour], float] | None]:
        """Leave out each in turn. None if the set proves not to be enough after all."""
        without: dict[Subset, Behaviour] = {}
        confidence = 1.0
        while untried := [block for block in found if block not in without]:
            kept, block = self._closed(found), untried[0]
            others = [other for other in found if other != block]
            less = self._closed(others) if others else kept & ~block
            if less == kept:
                without[block] = "untestable"
            elif not others and any(not less & ~cleared for cleared in self._cleared):
                without[block] = "old"
            else:
                how, sure = yield from self._try(less, kept, len(found))
                if how is None:
                    return None
                without[block], confidence = how, confidence * sure
                if how == "new":
                    # Those that were needed just now are asked about again last.
                    others.sort(key=without.__contains__)
                    found[:] = others or [b for b in self._changes.in_order(()) if b & less]
                    without, confidence = {}, sure
                    self._bound = Smallest(less, confidence=sure)
        return without, confidence

    def _try(
        self, less: Subset, more: Subset, among: int
    ) -> Generator[Chain, Link, tuple[Behaviour | None, float]]:
        """How `less` behaves; None if even `more` is old. `among` such tests share the doubt."""
        sets = list(dict.fromkeys((0, less, more, self._changes.whole)))
        doubt = (1 - self._settings.confidence) / among
        settings = replace(self._settings, confidence=1 - doubt)
        link = yield Chain(sets, [1.0, 1.0, doubt][: len(sets) - 1], settings, self.observations)
        if link.place == 1:
            return "new", link.confidence
        return None if link.place == 3 else "untestable" if link.hidden else "old", link.confidence

    def _closed(self, blocks: Iterable[Subset]) -> Subset:
        return self._changes.with_needed(union(blocks))

    def _minimal(self, without: Mapping[Subset, Behaviour], confidence: float) -> Smallest:
        kept = self._closed(without)
        # One of a block cannot be left out alone, and neither can what another needs.
        alone = {b.bit_length() - 1: how for b, how in without.items() if b.bit_count() == 1}
        each = {change: alone.get(change, "untestable") for change in members(kept)}
        causes = tuple(block for block, how in without.items() if how == "old")
        needed = union(self._changes.with_needed(block) & ~block for block in without)
        causes = causes or tuple(block for block in without if not block & needed)
        return Smallest(kept, True, confidence, each, causes)
