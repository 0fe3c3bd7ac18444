"""The workspace of nodes that share no disk with the caller: files go there, output comes back."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bireme_jobs.errors import InputError
from bireme_launcher.protocol.calls import Endpoint
from bireme_launcher.protocol.launch import Folder, SharedOutput, Workspace
from bireme_launcher.protocol.node import FindMissingBlobs, PutBlobs
from bireme_launcher.workspace import transfer
from bireme_launcher.workspace.folders import IGNORE_FILE, check_size, describe, listed, size_limit
from bireme_launcher.workspace.mirror import blob_of

SHIP_LIMIT = "1Gi"


@dataclass(frozen=True)
class Shipped(Workspace):
    # By project, where a detached controller keeps the files that it is to pass on.
    relayed: Mapping[str, str] = field(default_factory=dict)

    def path_on_nodes(self, path: Path | str) -> None:
        return None

    def admit(self, folder: Folder) -> Folder:
        root = Path(folder.path)
        paths = listed(root) if folder.files is None else list(folder.files)
        check_size(root, paths, size_limit("BIREME_SHIP_LIMIT", SHIP_LIMIT))
        return Folder(folder.path, folder.project, describe(root, paths), shipped=True)

    def stage(self, node: Endpoint, folders: Sequence[Folder]) -> None:
        for folder in folders:
            files = folder.files or {}
            paths = {blob: Path(folder.path, p) for p, t in files.items() if (blob := blob_of(t))}
            if relayed := self.relayed.get(folder.project):
                ship(node, folder.project, {blob: Path(relayed, blob) for blob in paths})
            else:
                ship(node, folder.project, paths, functools.partial(_check_unchanged, paths))

    def output(self, folder: Path) -> SharedOutput:
        from bireme_launcher.workspace.output import CopiedOutput  # a local run never loads it

        return CopiedOutput(folder)


def _check_unchanged(paths: Mapping[str, Path], blob: str) -> None:
    """Nodes keep a content under its digest, so a wrong one would mislead later runs."""
    path = paths[blob]
    if blob_of(describe(path.parent, [path.name]).get(path.name, "")) != blob:
        raise _changed(path)


def _changed(path: object) -> InputError:
    return InputError(
        f"{path} changed while it was being shipped.", f"Run again, or list it in {IGNORE_FILE}."
    )


def ship(
    node: Endpoint,
    project: str,
    sources: Mapping[str, Path],
    check: Callable[[str], None] = lambda blob: None,
) -> None:
    """Send those contents, by their names, that the node lacks."""
    missing = node.ask(FindMissingBlobs(project, set(sources)))
    try:
        ends = {blob: os.path.getsize(sources[blob]) for blob in missing}
        for batch in transfer.batches(ends):
            pieces = []
            for blob, offset, length in batch:
                (data,) = transfer.read(Path(), [(str(sources[blob]), offset, length)])
                if last := offset + length == ends[blob]:
                    check(blob)
                pieces.append((blob, offset, data, last))
            node.ask(PutBlobs(project, pieces))
    except FileNotFoundError as error:
        raise _changed(error.filename) from error
