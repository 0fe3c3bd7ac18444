"""What a bisect needs to know of the things that it ranges over."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypedDict

from bireme_bisect.check import Check
from bireme_bisect.git.details import CommitDetails
from bireme_bisect.git.history import Commits
from bireme_bisect.isolation.isolator import Isolator
from bireme_bisect.isolation.seen import Amendments, Tracing
from bireme_bisect.search import Space
from bireme_bisect.trials.pool import TrialSlot, TrialSpec


class Untestable(Exception):
    """No run can be made of this point."""


@dataclass(frozen=True)
class Choice:
    """A run to make."""

    at: str
    # The commit to undo on top of `at`.
    reverting: str | None = None
    given: Amendments = field(default_factory=Amendments)
    witness: bool = False
    # The slot that ran a commit has its build, however closely the next run is watched.
    tracing: Tracing = field(default="opens", compare=False)
    # The seconds after which it is cut short.
    limit: float | None = field(default=None, compare=False)
    # It is of a part of a culprit, and `at` is no point of the space.
    narrowing: bool = False


class Description(TypedDict, total=False):
    """The fields of a culprit that say what it is."""

    commit: str
    merge: str | None
    details: CommitDetails
    merge_details: CommitDetails | None
    value: str
    previous: str


class SearchSpace(Protocol):
    """The search knows a point by its number; the journal and people know it by its name."""

    # Which points come before which.
    order: Space
    old_ends: tuple[str, ...]
    new_end: str
    # Points that are never run.
    skipped: Collection[int] = ()
    # One of these says what is searched: a repository's commits, or the values of a job's key.
    repo: str | None = None
    key: str | None = None
    # None where runs have no checkout.
    isolator: Isolator | None = None
    # The range as it is now, if it is one of commits.
    commits: Commits | None = None

    def name(self, point: int) -> str: ...

    def point(self, name: str) -> int: ...

    def trial(self, choice: Choice, slot: TrialSlot) -> TrialSpec:
        """Called in the slot's thread. Raises Untestable, or for a revert RevertConflict."""

    def verify(self, slot: TrialSlot) -> None:
        """Called after the run. Raises Untestable if that was not of the point after all."""
        return

    def advice(self, *, swapped: bool) -> str | None:
        """What to do about ends that behave alike or are swapped, if not as for any range."""
        return None

    def ready(self, built: Collection[int]) -> set[int] | None:
        """The points that need no build once `built` have theirs. None: all of them."""

    def describe(self, name: str) -> Description: ...

    def subjects(self, names: Collection[str]) -> Mapping[str, str]:
        """A line about each."""
        return {}

    def warnings(self) -> Sequence[str]:
        return ()

    def checks(
        self, culprits: Mapping[str, Sequence[str]], read: Collection[str] | None
    ) -> Sequence[Check]:
        """Of how the points were made ready to run.

        `culprits` gives the parents of each, and `read` the files that their runs read, if known.
        """
        return ()

    # The rest is for a space that starts with some of its points left out, as `--path` does.

    def off_path(self, name: str) -> bool:
        """Whether it is searched although it was left out."""
        return False

    def just_before(self, name: str) -> Sequence[str]:
        """What must behave like the old end before this one may be blamed."""
        return ()

    def include(self, names: Iterable[str]) -> bool:
        """Search these too, which renumbers the points. Says whether any was new.

        One that is a further guess at the old end becomes that end.
        """
        return False


def old_side(space: SearchSpace) -> list[str]:
    """The names of the search's old ends, merge bases included."""
    return [space.name(end) for end in range(-1, -space.order.old_ends - 1, -1)]
