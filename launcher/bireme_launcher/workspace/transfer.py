"""Copying files in pieces, from one machine's `Files` to another's."""

import collections
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path

from bireme_jobs.errors import ClusterError
from bireme_launcher.protocol import files as calls
from bireme_launcher.protocol.calls import Endpoint, R, in_thread
from bireme_launcher.protocol.files import PIECE, Listing, Span
from bireme_launcher.store.files import writing

# Each transfer holds a piece or two in memory.
_transfers = threading.Semaphore(32)


def side_by_side(work: Callable[[], R]) -> Future[R]:
    def in_turn() -> R:
        with _transfers:
            return work()

    return in_thread(in_turn)


def batches(
    ends: Mapping[str, int], starts: Mapping[str, int] | None = None
) -> Iterator[list[Span]]:
    """Small files travel together, and large ones in parts."""
    batch: list[Span] = []
    room = PIECE
    for path, end in ends.items():
        offset = (starts or {}).get(path, 0)
        while True:
            length = min(end - offset, room)
            batch.append((path, offset, length))
            offset, room = offset + length, room - length - 256
            if room <= 0:
                yield batch
                batch, room = [], PIECE
            if offset >= end:
                break
    if batch:
        yield batch


def read(root: Path, spans: Iterable[Span]) -> list[bytes]:
    found = []
    for path, offset, length in spans:
        with (root / path).open("rb") as file:
            found.append(os.pread(file.fileno(), length, offset))
    return found


def append(root: Path, pieces: Iterable[tuple[str, bytes]]) -> None:
    for path, data in pieces:
        with writing(root / path):
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            with (root / path).open("ab") as file:
                file.write(data)


def fetch(
    source: Endpoint,
    folder: str,
    files: Listing,
    write: Callable[[Sequence[Span], Sequence[bytes]], None],
    starts: Mapping[str, int] | None = None,
) -> set[str]:
    """Returns the files that changed under way, of which only a part was written."""
    changed: set[str] = set()
    # One piece is on its way while the last is written.
    asked: collections.deque[tuple[list[Span], Future[list[bytes | None]]]] = collections.deque()

    def take() -> None:
        spans, answer = asked.popleft()
        pieces = list(zip(spans, answer.result(), strict=True))
        changed.update(span[0] for span, data in pieces if data is None)
        if kept := [(s, data) for s, data in pieces if data is not None and s[0] not in changed]:
            write(*zip(*kept, strict=True))

    for batch in batches({path: item.size for path, item in files.items()}, starts):
        if spans := [span for span in batch if span[0] not in changed]:
            items = {path: files[path] for path, _, _ in spans}
            asked.append((spans, source.submit(calls.ReadFiles(folder, spans, items))))
        if len(asked) > 1:
            take()
    while asked:
        take()
    return changed


def deliver(
    source: Endpoint, target: Endpoint, offer: calls.Offer, wanted: Mapping[str, int]
) -> None:
    """Send what `target` answered that it wants. It gets all of that, or none."""

    def write(spans: Sequence[Span], contents: Sequence[bytes]) -> None:
        target.ask(calls.WriteFiles(offer.folder, spans, contents))

    if changed := fetch(source, offer.folder, {p: offer.listing[p] for p in wanted}, write, wanted):
        raise ClusterError(f"{min(changed)} changed while it was being copied.")
    if wanted:
        target.ask(calls.Accept(offer))


def copy(source: Endpoint, target: Endpoint, folder: str) -> Listing:
    """Give `target` all of a folder that nobody is writing to."""
    offer = calls.Offer(folder, source.ask(calls.ListFiles(folder)), force=True)
    deliver(source, target, offer, target.ask(offer))
    return offer.listing
