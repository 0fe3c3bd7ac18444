"""Moving files between the controller and nodes that share no disk with it."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from bireme_jobs.errors import InputError
from bireme_launcher.client.gather import Launch
from bireme_launcher.store.files import writing
from bireme_launcher.workspace import folders, transfer
from bireme_launcher.workspace.mirror import blob_of

# Calls a method of one node's actor.
Call = Callable[..., Any]


def ship_folders(call: Call, launch: Launch) -> None:
    for folder in launch.order.folders:
        if folder.shipped and folder.files is not None:
            paths = {blob: path for path, token in folder.files.items() if (blob := blob_of(token))}
            if relayed := launch.relayed.get(folder.project):
                ship(call, folder.project, {blob: Path(relayed, blob) for blob in paths})
                continue

            def check(blob: str, root: str = folder.path, paths: Any = paths) -> None:
                # Nodes keep a content under its digest, so a wrong one would mislead later runs.
                token = folders.describe(Path(root), [paths[blob]]).get(paths[blob], "")
                if blob_of(token) != blob:
                    raise _changed(Path(root, paths[blob]))

            ship(call, folder.project, {b: Path(folder.path, p) for b, p in paths.items()}, check)


def _changed(path: object) -> InputError:
    return InputError(
        f"{path} changed while it was being shipped.",
        f"Run again, or list it in {folders.IGNORE_FILE}.",
    )


def ship(
    call: Call,
    project: str,
    sources: Mapping[str, Path],
    check: Callable[[str], None] = lambda blob: None,
) -> None:
    """Send those contents, by their names, that the node lacks."""
    try:
        ends = {
            blob: os.path.getsize(sources[blob]) for blob in call("missing", project, set(sources))
        }
        for batch in transfer.batches(ends):
            pieces = []
            for blob, offset, length in batch:
                (data,) = transfer.read(Path(), [(str(sources[blob]), offset, length)])
                if last := offset + length == ends[blob]:
                    check(blob)
                pieces.append((blob, offset, data, last))
            call("put", project, pieces)
    except FileNotFoundError as error:
        raise _changed(error.filename) from error


def fetch(
    read: Callable[[list[transfer.Span]], list[bytes]],
    ends: Mapping[str, int],
    target: Path,
    starts: Mapping[str, int] | None = None,
) -> None:
    for batch in transfer.batches(ends, starts):
        contents = read(batch)
        with writing(target):
            transfer.write(target, batch, contents)


def push(call: Call, source: Path, folder: str) -> None:
    for batch in transfer.batches(transfer.sizes(source)):
        call("write", folder, batch, transfer.read(source, batch))


def append(folder: Path, pieces: Iterable[tuple[str, bytes]]) -> None:
    for path, data in pieces:
        with writing(folder / path):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            with (folder / path).open("ab") as file:
                file.write(data)
