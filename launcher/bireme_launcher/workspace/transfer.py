"""Copying a folder's files in pieces, in either direction."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from bireme_launcher.protocol.calls import Endpoint, Service
from bireme_launcher.protocol.node import PIECE, ListFiles, ReadFiles, Span, WriteFiles
from bireme_launcher.store.files import Stamp, make_room, stamp, writing


def sizes(root: Path) -> dict[str, int]:
    """A link to a file counts as that file."""
    return {
        os.path.relpath(path, root): os.path.getsize(path)
        for folder, _, names in os.walk(root)
        for path in (os.path.join(folder, name) for name in names)
        if os.path.isfile(path)
    }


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


def write(root: Path, spans: Iterable[Span], contents: Iterable[bytes]) -> None:
    for (path, offset, _), data in zip(spans, contents, strict=True):
        if os.path.isabs(path) or ".." in Path(path).parts:
            raise PermissionError(f"{path} leads out of {root}")
        if not offset:
            make_room(root / path)
        with (root / path).open("r+b" if offset else "wb") as file:
            file.seek(offset)
            file.write(data)


def append(root: Path, pieces: Iterable[tuple[str, bytes]]) -> None:
    for path, data in pieces:
        with writing(root / path):
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            with (root / path).open("ab") as file:
                file.write(data)


def fetch(
    node: Endpoint,
    folder: str,
    ends: Mapping[str, int],
    target: Path,
    starts: Mapping[str, int] | None = None,
) -> None:
    for batch in batches(ends, starts):
        contents = node.ask(ReadFiles(folder, batch))
        with writing(target):
            write(target, batch, contents)


class Files(Service):
    """The node's end, for the folder of one run."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._given: dict[Path, Stamp | None] = {}

    @ListFiles.handler
    def _list(self, call: ListFiles) -> dict[str, int]:
        root = self.root / call.folder
        # Home may have a newer form of what we were given.
        return {
            p: n for p, n in sizes(root).items() if self._given.get(root / p) != stamp(root / p)
        }

    @ReadFiles.handler
    def _read(self, call: ReadFiles) -> list[bytes]:
        return read(self.root / call.folder, call.spans)

    @WriteFiles.handler
    def _write(self, call: WriteFiles) -> None:
        write(self.root / call.folder, call.spans, call.contents)
        for path in (self.root / call.folder / name for name, _, _ in call.spans):
            self._given[path] = stamp(path)
