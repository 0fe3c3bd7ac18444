"""What a trial was given beside its commit, and what it was seen to use. The journal keeps both."""

from dataclasses import dataclass
from typing import Literal

# A path outside the checkout, and the place in the checkout that is to stand for it.
Lead = tuple[str, str]
# What is recorded of a trial's replicas. "lookups" is "opens" and the tests of whether files exist.
Tracing = Literal["nothing", "opens", "lookups"]


@dataclass(frozen=True)
class Amendments:
    """What runs have shown that a checkout needs. Only runs with equal amendments are compared."""

    # The user's own files and folders, which no commit has.
    supplied: tuple[str, ...] = ()
    leads: tuple[Lead, ...] = ()
    # Folders of the user's that runs write to, and so get a private layer over.
    layered: tuple[str, ...] = ()
    # For a witness: tracked files, as they are in the user's tree.
    edits: tuple[str, ...] = ()
    # The job means to write into the user's tree, by an absolute path, and so it may.
    writes_tree: bool = False

    def __or__(self, other: "Amendments") -> "Amendments":
        return Amendments(
            tuple(sorted({*self.supplied, *other.supplied})),
            tuple(sorted({*self.leads, *other.leads})),
            tuple(sorted({*self.layered, *other.layered})),
            tuple(sorted({*self.edits, *other.edits})),
            self.writes_tree or other.writes_tree,
        )


@dataclass(frozen=True)
class Foreign:
    """A file of the project's own that a run took from outside the checkout."""

    path: str
    # What it is part of, in words.
    source: str
    # None where the commit has nothing to put in its place.
    lead: Lead | None = None
    # It was the same as the commit's, this time.
    harmless: bool = False


@dataclass(frozen=True)
class Seen:
    given: Amendments = Amendments()
    # The user's files and folders that its failure says it lacked, and those that it read.
    wanted: tuple[str, ...] = ()
    used: tuple[str, ...] = ()
    # Paths in those: where it found nothing, and where it wrote a file of its own.
    sought: tuple[str, ...] = ()
    made: tuple[str, ...] = ()
    # Where the user's tree stands at this commit: files that it read and that differ there.
    edited: tuple[str, ...] = ()
    foreign: tuple[Foreign, ...] = ()
    # Protected folders that it tried to write to.
    refused: tuple[str, ...] = ()
    refused_in_tree: bool = False
    # Why the files that it opened are not all known.
    gap: str | None = None
    # A file that git ignores, and for want of which it failed.
    lacks: str | None = None
