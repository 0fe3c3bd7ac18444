"""What goes into a search and what comes out of it."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

from bireme_bisect.search.spaces import Space
from bireme_jobs.backports import StrEnum

OLD_END = -1
"""The first old end. Further ones are -2, -3 and so on."""

MAX_RANKED = 1000
"""The most candidates that a state lists."""


class Mode(StrEnum):
    DEFAULT = "default"
    DETERMINISTIC = "deterministic"
    TRUST_FAILURES = "trust-failures"
    METRIC = "metric"


@dataclass(frozen=True)
class Settings:
    mode: Mode = Mode.DEFAULT
    confidence: float = 0.95
    fix: bool = False
    """The old ends fail and the new end passes. Results are recorded as they were, not swapped."""
    every_change: bool = False
    """Find every change, in either direction. Record each failure as FAIL with its label."""
    guessed_end: bool = False
    """Nobody said that the old end lacks the change."""

    def __post_init__(self) -> None:
        if not 0 < self.confidence < 1:
            raise ValueError(f"confidence must lie between 0 and 1, not {self.confidence}")


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    VALUE = "value"
    """A metric's value. NaN and the infinities are values too."""
    WASTED = "wasted"
    """The run told nothing, but another at this point might."""
    SKIP = "skip"
    """The point cannot be tested, and is never chosen again."""


@dataclass(frozen=True)
class Observation:
    point: int
    verdict: Verdict
    value: float | None = None
    label: str | None = None
    """Which failure it was. On a wasted or skipped run it serves only `Search.hints`."""
    seconds: float | None = None
    """How long it ran, or ran until it failed."""
    limit: float | None = None
    """When it was to be ended, as `Search.limit` said."""
    cut: bool = False
    """A pass only in that it had not failed by then."""

    def __post_init__(self) -> None:
        if (self.verdict is Verdict.VALUE) != (self.value is not None):
            raise ValueError("a value goes with Verdict.VALUE, and with no other verdict")


@dataclass(frozen=True)
class Costs:
    """Measured times, in any one unit."""

    run: float = 1.0
    build: float = 0.0
    """What a point that is not in `built` is expected to cost on top of its run."""
    built: Collection[int] = ()
    """Points that need no build, among them any known to share the build of another."""


class Outcome(StrEnum):
    FOUND = "found"
    AMBIGUOUS = "ambiguous"
    NOT_REPRODUCED = "not_reproduced"
    INCONCLUSIVE = "inconclusive"


class Reason(StrEnum):
    """Why a search ended without a single answer. `SearchState.points` names those concerned."""

    SKIPS = "skips"
    """Ambiguous: no testable point tells the candidates apart."""
    NEVER_FAILED = "never_failed"
    """Not reproduced: the end that should fail does not, and neither does the other."""
    ALIKE = "alike"
    """Not reproduced: both ends fail about as often, or the metric has one level."""
    SWAPPED = "swapped"
    """Not reproduced: only the end that should pass fails."""
    OLD_END_CHANGED = "old_end_changed"
    """Not reproduced: one of several old ends (a merge base, say) behaves like the new end."""
    CONTRADICTION = "contradiction"
    """Inconclusive: results, trusted or borne out by repeats, that no single change explains.

    Its points have the change and then lack it. If there are three, two branches have it, and the
    point at which they part does not.
    """
    UNTESTABLE = "untestable"
    """Inconclusive: nothing is left that can be run."""
    UNTESTED_OLD_END = "untested_old_end"
    """Inconclusive: an old end gave no result, and may have the change already."""
    SCATTER = "scatter"
    """Inconclusive: the metric differs from commit to commit, and no step stands out from that."""


@dataclass(frozen=True)
class Candidate:
    point: int
    probability: float


@dataclass(frozen=True)
class Change:
    """One change of behaviour. A label of None stands for passing, and for any metric."""

    point: int
    confidence: float
    before: str | None = None
    after: str | None = None
    old: float | None = None
    """The failure's rate, or the metric's level, before the change."""
    new: float | None = None
    candidates: tuple[int, ...] = ()
    """Where skips hide the exact point: all that it could be. `confidence` is then theirs."""

    def parents(self, space: Space) -> list[int]:
        """The candidates just before it, or before all that it could be."""
        cell = self.candidates or (self.point,)
        parents = dict.fromkeys(parent for point in cell for parent in space.parents(point))
        return [parent for parent in parents if parent not in cell]


@dataclass(frozen=True)
class Hint:
    """A sign of another change than the one found."""

    label: str | None
    """The failure that comes or goes; None for a metric."""
    point: int
    """The likeliest place, which is a rough guess."""


@dataclass(frozen=True)
class SearchState:
    outcome: Outcome | None = None
    """None while the search goes on. Budgets are the caller's."""
    reason: Reason | None = None
    points: tuple[int, ...] = ()
    confidence: float = 0.0
    """In the outcome, or in the leading candidate while there is none."""
    candidates: tuple[Candidate, ...] = ()
    """Likeliest first, at most MAX_RANKED. When ambiguous, just those that skips hide."""
    left: int = 0
    """How many candidates are still plausible."""
    changes: tuple[Change, ...] = ()
    """What has been found, oldest first. One at most, unless `every_change` is set."""
    no_culprit: float = 0.0
    """The probability that nothing changes in the range."""
    old: float | None = None
    """The learned failure rate, or the metric's level, on the old side."""
    new: float | None = None
    noise: float | None = None
    """A metric's standard deviation from run to run."""
    runs_to_go: int | None = None
    ruled_out: float | None = None
    """With NEVER_FAILED: failure rates from this one up are ruled out, at the asked confidence."""
    scatter: float | None = None
    """A metric's standard deviation from commit to commit, if harmless commits do move it."""


def like_new(value: float, old: float, new: float) -> bool | None:
    """Whether a value is nearer the new level than the old. None if it is like neither."""
    if math.isfinite(old) != math.isfinite(new):
        return math.isfinite(value) == math.isfinite(new)
    return abs(value - new) < abs(value - old) if math.isfinite(value) else None
