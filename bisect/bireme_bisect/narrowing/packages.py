"""The stages of `--good-env`: which packages, and then which release of each."""

import os
from collections.abc import Sequence
from dataclasses import replace

from bireme_bisect.bisection.narrowed import Package
from bireme_bisect.bisection.result import Culprit
from bireme_bisect.narrowing import inner
from bireme_bisect.narrowing.commits import commit_stage
from bireme_bisect.narrowing.ranges import RangeStage
from bireme_bisect.narrowing.requirements import GitPin, git_pins
from bireme_bisect.narrowing.sets import SetStage, without
from bireme_bisect.narrowing.sites import Workshop
from bireme_bisect.narrowing.stage import Halt, Question, Stage
from bireme_bisect.packages.installer import InstallError
from bireme_bisect.packages.pins import Pin, Pins
from bireme_bisect.search import Line
from bireme_bisect.search.smallest import Smallest
from bireme_bisect.search.subsets import Changes, Subset, members
from bireme_bisect.spaces.environments import EnvironmentSpace
from bireme_bisect.spaces.space import Untestable
from bireme_bisect.trials.pool import TrialSlot, TrialSpec
from bireme_launcher.controller.stopping import StopRequest


class PackageStage(SetStage):
    """With a `workshop`, it goes on to releases and commits."""

    noun = "package"

    def __init__(
        self, question: Question, space: EnvironmentSpace, workshop: Workshop | None
    ) -> None:
        self.space, self._workshop, self._sides = space, workshop, space.environments
        self._names = names = self._sides.changed
        numbers = {name: number for number, name in enumerate(names)}
        needs = space.requirements.needs()
        numbered = {
            numbers[n]: [numbers[other] for other in its] for n, its in needs.items() if its
        }
        super().__init__(question, names, Changes(names, numbered))

    def _called(self, change: int) -> str:
        return self._names[change]

    def _lead(self, block: Subset) -> str:
        """Of packages that move together, the one that asks for the others."""
        names, bad = self._all_called(block), self._sides.bad
        requires = self.space.requirements.of
        return max(names, key=lambda name: sum(n in names for n, _ in requires(bad.get(name))))

    def _pins(self, moved: Subset) -> Pins:
        good, bad = self._sides.good, self._sides.bad
        names = {self._names[number] for number in members(moved)}
        pins = {name: pin for name, pin in good.items() if name not in names}
        return pins | {name: pin for name, pin in bad.items() if name in names}

    def _trial(self, point: int, slot: TrialSlot) -> TrialSpec:
        return self.space.with_pins(self._pins(point), slot)

    def _with_set(self, culprit: Culprit, best: Smallest) -> Culprit:
        leads = [self._lead(block) for block in best.causes]
        packages = tuple(
            Package(
                name,
                _spelled(self._sides.good.get(name)),
                _spelled(self._sides.bad.get(name)),
                without(best, [number]),
            )
            for number in sorted(members(best.subset), key=lambda n: self._names[n] not in leads)
            for name in [self._names[number]]
        )
        return replace(culprit, packages=packages, confidence=best.confidence)

    def _follow(self) -> Stage | None:
        best = self.search.best()
        if not best.minimal:
            return None
        return self.onward(best.causes, self._pins(best.subset), self.name(best.subset))

    def onward(self, causes: Sequence[Subset], pins: Pins, name: str) -> Stage | None:
        """The stage within the first of these causes that has one. `pins` fail, as `name`."""
        if self._workshop is None or not causes:
            return None
        best, (block, *later) = self.search.best(), causes
        lead = self._lead(block)
        old, new = self._sides.good.get(lead), pins.get(lead)
        question = self.question.up_to(name, lead)
        if old and new and old.version and new.version:
            others = {
                self._names[n] for cause in best.causes if cause != block for n in members(cause)
            }
            kept = {self._names[number] for number in members(best.subset)}
            return ReleaseStage(question, self, old, pins, kept - others - {lead}, later)
        olds, news = (git_pins(os.fsencode(_spelled(pin) or "")) for pin in (old, new))
        if not (new and olds and news):
            return self.onward(later, pins, name)
        (pinned,) = news

        def repinned(pin: GitPin, slot: TrialSlot) -> TrialSpec:
            url = new.spelled.replace(str(pinned), str(pin))
            return self.space.with_pins({**pins, lead: Pin(lead, url=url)}, slot)

        return commit_stage(question, inner.of_pin(self._workshop, olds.pop(), pinned, repinned))


def _spelled(pin: Pin | None) -> str | None:
    return pin.spelled if pin else None


class ReleaseStage(RangeStage):
    """Each release is tried among `pins`, of which those that it needs otherwise give way.

    `companions` had to move with the package, and `later` are the causes still to be narrowed.
    """

    noun = "release"

    def __init__(
        self,
        question: Question,
        packages: PackageStage,
        old: Pin,
        pins: Pins,
        companions: set[str],
        later: Sequence[Subset],
    ) -> None:
        self._packages, self._name, self._pins = packages, old.name, pins
        self._companions, self._later = sorted(companions & pins.keys()), later
        self._installer, ends = packages.space.installer, (old.spelled, pins[old.name].spelled)
        self._resolved: dict[int, Pins] = {}
        # The pins just before the first bad release, and at it.
        self._around: list[Pins] = []
        try:
            versions = (ends[0], *self._installer.releases(old.name, *ends), ends[1])
        except InstallError as error:
            raise inner.unreachable(f"The releases of {old.name}", error.message) from None
        super().__init__(question, (old.name, ends), Line(len(versions)), versions)

    def _where(self) -> str:
        return self._name

    def _label(self, point: int) -> str:
        return f"{self._name}=={self.things[point]}"

    def _pins_at(self, point: int, stop: StopRequest) -> Pins:
        if point == self.space.new_end:
            return self._pins
        if point not in self._resolved:
            own = Pin(self._name, self.things[point])
            linked = {name: pin for name, pin in self._pins.items() if pin.url}
            wanted = [own.line, *(linked[n].line if n in linked else n for n in self._companions)]
            resolved = self._installer.resolve(wanted, self._pins, stop)
            self._resolved[point] = {**self._pins, **resolved, **linked, own.name: own}
        return self._resolved[point]

    def _trial(self, point: int, slot: TrialSlot) -> TrialSpec:
        try:
            return self._packages.space.with_pins(self._pins_at(point, slot.stop), slot)
        except InstallError as error:
            raise Untestable(f"its packages do not install: {error.message}") from None

    def _follow(self) -> Stage | None:
        if self.found is None:
            return self._packages.onward(self._later, self._pins, self.question.new)
        try:
            self._around = [self._pins_at(p, StopRequest()) for p in (self.found - 1, self.found)]
        except InstallError as error:
            raise inner.unreachable(f"The releases of {self._name}", error.message) from None
        return self._packages.onward(self._later, self._around[1], self.name(self.found))

    def _describe(self, culprit: Culprit, limit: Halt) -> Culprit:
        found = self.found
        if found is None:
            halt, points = self._obstacle(limit), [c.point for c in self.state.candidates]
            span = points and (self.things[min(points) - 1], self.things[max(points)])
            where = (
                " The first bad one is after {} and no later than {}.".format(*span) if span else ""
            )
            culprit = Halt(halt.reason, halt.message + where).on(culprit)
        elif self._around:
            confidence = culprit.confidence * self.state.changes[0].confidence
            culprit = replace(
                culprit, packages=self._at_release(culprit.packages, found), confidence=confidence
            )
        return self.next.describe(culprit, limit) if self.next else culprit

    def _at_release(self, packages: Sequence[Package], found: int) -> tuple[Package, ...]:
        """With any that this release moved and the last did not: the fault may be theirs."""
        before, pins = self._around
        good, listed = self._packages.space.environments.good, {p.name: p for p in packages}
        for name in sorted(n for n in pins if pins[n] not in (before.get(n), good.get(n))):
            listed.setdefault(name, Package(name, _spelled(good.get(name)), None, "untestable"))
        listed[self._name] = replace(listed[self._name], last_good=self.things[found - 1])
        moved = (replace(each, new=_spelled(pins.get(name))) for name, each in listed.items())
        return tuple(package for package in moved if package.new != package.old)
