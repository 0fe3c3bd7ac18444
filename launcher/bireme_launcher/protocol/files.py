"""The calls that copy a folder between machines. `workspace.files` answers them.

A `folder` is relative to the run's. Each end remembers what the two last agreed on, and so can tell
its own changes from the other's.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from bireme_launcher.protocol.calls import Call

# Large transfers go in pieces of this size.
PIECE = 4 << 20

# A relative path, an offset and a length.
Span = tuple[str, int, int]


class Item(NamedTuple):
    kind: Literal["file", "folder", "link"]
    mode: int = 0
    size: int = 0
    # Nanoseconds, by the writer's clock. It is only ever compared for equality.
    modified: int = 0
    target: str = ""


Listing = Mapping[str, Item]


class Change(NamedTuple):
    before: Item | None
    after: Item | None
    # It is being written, and so `after` is of no use yet.
    open: bool = False


class ListFiles(Call[Listing]):
    folder: str


class ListChanges(Call[Mapping[str, Change]]):
    """What differs from what was agreed, but for new files that are still open for writing.

    The listed files stay readable, even if they are then replaced or deleted.
    """

    folder: str


class ReadFiles(Call[list[bytes | None]]):
    """None for a file that is no longer what `items` says."""

    folder: str
    spans: Sequence[Span]
    items: Listing


class Agree(Call[None]):
    """The other end now has these. None stands for a path that was deleted."""

    folder: str
    items: Mapping[str, Item | None]


class Offer(Call[Mapping[str, int]]):
    """Which of these files it wants, and how much of each it has from a copy that broke off.

    If it wants none, this does the work of `Accept` too.
    """

    broadcast = True
    folder: str
    listing: Listing
    # Replace even what was changed at this end.
    force: bool = False


class WriteFiles(Call[None]):
    """They stay out of sight until `Accept`."""

    folder: str
    spans: Sequence[Span]
    contents: Sequence[bytes]


class Accept(Call[None]):
    offer: Offer


class Discard(Call[None]):
    """Delete the whole of a run's folder that no agent or controller is using."""
