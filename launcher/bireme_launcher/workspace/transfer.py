"""Copying a folder's files in pieces, in either direction."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from bireme_launcher.builds.trees import make_room
from bireme_launcher.protocol.launch import PIECE

# A relative path, an offset and a length.
Span = tuple[str, int, int]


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
