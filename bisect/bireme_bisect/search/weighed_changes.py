"""Every change along a range, of flaky failures or a noisy metric."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from bireme_bisect.search import spans
from bireme_bisect.search.bayesian import BayesianSearch
from bireme_bisect.search.cells import Subspace
from bireme_bisect.search.model import (
    Change,
    Costs,
    Mode,
    Observation,
    Reason,
    SearchState,
    Settings,
    Verdict,
)
from bireme_bisect.search.parts import Hunt, Part, labels, least_step, split
from bireme_bisect.search.rates import as_many
from bireme_bisect.search.spaces import Space
from bireme_bisect.search.survey import Survey, summary, unfinished
from bireme_bisect.search.testability import Testability

_PATIENCE = 30
"""Runs at the end that should fail before its failure is given up, if other changes are found."""
_DETOUR = 0.75
"""The chance of no change up to a landmark, below which that is looked into."""
_STRAY = 0.035
"""A failure that turns out rarer than this is not followed."""


class WeighedChanges:
    """Finds one change, cuts the range there, and searches the parts.

    It holds a set of changes and is done when the runs bear that set out: each change is found
    again in the part that the others leave it, and no part shows another.
    """

    def __init__(
        self, space: Space, testability: Testability, subspace: Subspace, settings: Settings
    ) -> None:
        self._space, self._testability, self._settings = space, testability, settings
        self._survey = Survey(space, testability, subspace)
        self._whole = BayesianSearch(space, testability, subspace, settings)
        self._failing = subspace.old if settings.fix else (space.new_end,)
        self._observations: list[Observation] = []
        self._found: list[Change] = []
        self._hunts: dict[tuple[Part, str | None], Hunt] = {}
        self._splits: dict[tuple[int, ...], list[Part]] = {}
        self._first_seen: dict[str | None, int] = {}
        self._open: Hunt | None = None
        self._least = 0.0

    def record(self, observation: Observation) -> None:
        self._observations.append(observation)
        self._whole.record(observation)
        if observation.verdict is Verdict.FAIL:
            self._first_seen.setdefault(observation.label, observation.point)
        elif observation.verdict is Verdict.SKIP:
            self._hunts.clear()
            self._splits.clear()
        self._least = least_step(self._space, self._observations)
        # Two revisions could undo each other; then another run is made, and decides.
        for _ in range(8):
            if not self._revise():
                break

    def _parts(self, changes: Sequence[Change]) -> list[Part]:
        key = tuple(change.point for change in changes)
        if key not in self._splits:
            self._splits[key] = split(self._space, changes)
        return self._splits[key]

    def _hunt(self, part: Part, label: str | None) -> Hunt:
        if (part, label) not in self._hunts:
            self._hunts[part, label] = Hunt(
                self._space, self._testability, self._settings, part, label
            )
        hunt = self._hunts[part, label]
        hunt.catch_up(self._observations)
        return hunt

    def _changes(self, hunt: Hunt) -> tuple[Change, ...]:
        return hunt.method.state().changes if hunt.method.step() >= self._least else ()

    def _quiet(self, hunt: Hunt) -> bool:
        if hunt.method.no_culprit() >= self._settings.confidence:
            return True
        state = hunt.method.state()
        if self._settings.mode is not Mode.METRIC and state.old and state.new:
            return max(state.old, state.new) < _STRAY or state.outcome is not None
        return state.outcome is not None

    def _own_hunt(self, change: Change) -> Hunt | None:
        others = [other for other in self._found if other is not change]
        for part in self._parts(others):
            if spans.holds(Hunt.region(part, self._testability), change.point):
                return self._hunt(part, change.after or change.before)
        return None

    def _hunts_in(self, parts: Iterable[Part]) -> list[Hunt]:
        return [
            self._hunt(part, label)
            for part in parts
            if Hunt.region(part, self._testability)
            for label in labels(part, self._settings, self._observations)
        ]

    def _detours(self, parts: Sequence[Part]) -> list[Hunt]:
        """Hunts that stop short at a landmark of the part, if that looks unlike what comes before.

        A change that is undone within a part leaves the part's ends alike, and passes for noise.
        """
        starts = [
            Part(spans.both(part.points, self._space.ancestors(point)), part.old_ends)
            for part in parts
            for point in dict.fromkeys((*self._survey.landmarks(), *self._first_seen.values()))
            if point >= 0 and part.holds(point)
        ]
        return [hunt for hunt in self._hunts_in(starts) if hunt.method.no_culprit() < _DETOUR]

    def _revise(self) -> bool:
        """Set `_open` to the hunt to spend runs on, and say whether the set of changes moved."""
        unsure: list[Hunt] = []
        refuted: list[Change] = []
        for i, change in enumerate(self._found):
            hunt = self._own_hunt(change)
            again = self._changes(hunt) if hunt else ()
            if again:
                self._found[i], self._open = again[0], hunt
                if again[0].point != change.point:
                    return True
            elif hunt is None or self._quiet(hunt):
                refuted.append(change)
            else:
                unsure.append(hunt)
        parts = self._parts(self._found)
        hunts = [*self._hunts_in(parts), *self._detours(parts)]
        hunts.sort(key=lambda hunt: hunt.method.no_culprit())
        # A change may seem unsure, or false, only because another beside it is still unknown.
        clear = [hunt for hunt in hunts if hunt.method.no_culprit() < 0.05]
        for hunt in clear[:3] or hunts[:1]:
            if self._changes(hunt):
                self._open = hunt
                self._found += self._changes(hunt)
                return True
        self._open = next((h for h in (*clear, *unsure, *hunts) if not self._quiet(h)), None)
        if refuted and not (self._open and self._open in clear):
            self._found.remove(refuted[0])
            self._open = self._open or self._own_hunt(refuted[0])
            return True
        return False

    def _due(self) -> list[int]:
        due = self._survey.due(self._found, self._parts(self._found))
        failed = {o.point for o in self._observations if o.verdict is Verdict.FAIL}
        if self._settings.mode is Mode.METRIC or self._open or failed & set(self._failing):
            return due
        told = self._testability.told
        ends = sorted(filter(self._testability.testable, self._failing), key=told.__getitem__)
        lacking = _PATIENCE - sum(told[end] for end in ends)
        if not due and lacking <= 0 and not failed:
            # Neither end shows anything, so whatever there is lies between them.
            return [p for p in self._survey.landmarks() for _ in range(told[p], _PATIENCE // 5)]
        return due or (ends * lacking)[:lacking]

    def _method(self) -> BayesianSearch | None:
        if self._open:
            return self._open.method
        return None if self._found else self._whole

    def choose(self, slots: int, running: Sequence[int], costs: Costs) -> list[int]:
        chosen = list((Counter(self._due()) - Counter(running)).elements())[:slots]
        method = self._method()
        if method and len(chosen) < slots:
            chosen += method.choose(slots - len(chosen), [*running, *chosen], costs)
        return chosen

    def matters(self, point: int) -> bool:
        # What one hunt no longer needs, the next may.
        return True

    def _named(self, change: Change) -> Change:
        """The change, with the failure that it replaced or that replaced it, if there is one."""
        parts = self._parts(self._found)
        sides = []
        parents = self._space.parents(min(change.candidates, default=change.point))
        for points in (parents or (-1,), (change.point,)):
            near = [part for part in parts if any(map(part.holds, points))]
            runs = [o for o in self._observations if o.verdict in (Verdict.PASS, Verdict.FAIL)]
            sides.append([o for o in runs if any(part.holds(o.point) for part in near)])
        if change.after:
            return replace(change, before=_only_on(sides[0], sides[1]))
        return replace(change, after=_only_on(sides[1], sides[0])) if change.before else change

    def state(self) -> SearchState:
        changes = self._survey.widened(list(map(self._named, self._found)))
        due, method = self._due(), self._method()
        if method is None:
            done = summary(changes)
            return unfinished(done, changes, len(due)) if due else done
        if method is self._whole and not due:
            slight = method.state().changes and 0 < method.step() < self._least
            return method.given_up(Reason.SCATTER) if slight else method.state()
        return unfinished(method.state(), changes, len(due))

    def probabilities(self, points: Sequence[int]) -> list[float]:
        methods = [hunt.method for hunt in map(self._own_hunt, self._found) if hunt]
        methods += filter(None, [self._method()])
        return list(np.max([method.probabilities(points) for method in methods], axis=0).tolist())


def _only_on(here: Sequence[Observation], there: Sequence[Observation]) -> str | None:
    """The failure, if any, that Fisher's exact test finds commoner here than there."""
    counts = [Counter(o.label for o in side if o.verdict is Verdict.FAIL) for side in (here, there)]
    best, least = None, 0.1
    for label, count in counts[0].items():
        chance = as_many(count, len(here), counts[1][label], len(there))
        if chance <= least and 5 * counts[1][label] * len(here) <= count * len(there):
            best, least = label, chance
    return best
