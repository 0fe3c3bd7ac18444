"""Receiving a folder. Each content crosses the network once, and is kept under its digest."""

import os
import shutil
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from bireme_launcher.builds.trees import make_room, stamp
from bireme_launcher.protocol.launch import Folder, digest
from bireme_launcher.store.files import read_note, write_json
from bireme_launcher.workspace.cache import Cache, Hold

# A blob's name, an offset, the bytes there, and whether they are its last.
Piece = tuple[str, int, bytes, bool]


def blob_of(token: str) -> str | None:
    """Tokens are "file:DIGEST", "exec:DIGEST" or "link:TARGET"."""
    kind, _, rest = token.partition(":")
    return None if kind == "link" else rest


class Blobs:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._holds: dict[str, Hold] = {}

    def folder(self, project: str) -> Path:
        while project not in self._holds:
            if hold := self._cache.hold("blobs", digest(project), shared=True):
                self._holds[project] = hold
            else:
                time.sleep(0.05)
        return self._holds[project].path

    def missing(self, project: str, names: Iterable[str]) -> set[str]:
        return set(names) - set(os.listdir(self.folder(project)))

    def put(self, project: str, pieces: Iterable[Piece]) -> None:
        folder = self.folder(project)
        for name, offset, data, last in pieces:
            draft = folder / f".{name}.{os.getpid()}"
            with draft.open("ab" if offset else "wb") as file:
                file.write(data)
            if last:
                draft.replace(folder / name)

    def release(self) -> None:
        for hold in self._holds.values():
            hold.release()
        self._holds = {}


def fill(root: Path, folder: Folder, blobs: Path, notes: Path) -> None:
    """Touch only the files that differ, so that a build tool sees what changed."""
    known: Mapping[str, list[object]] = read_note(notes) or {}
    now = {}
    root.mkdir(exist_ok=True)
    files = folder.files or {}
    # A link that stands where a folder now belongs would lead our writes elsewhere.
    for path in known.keys() - files.keys():
        if (root / path).is_symlink():
            (root / path).unlink()
    for path, token in files.items():
        target = root / path
        mark = stamp(target)
        if known.get(path) != [token, mark]:
            make_room(target)
            if blob := blob_of(token):
                shutil.copyfile(blobs / blob, target)
                target.chmod(0o755 if token.startswith("exec") else 0o644)
            else:
                target.symlink_to(token.partition(":")[2])
            mark = stamp(target)
        now[path] = [token, mark]
    if now != known:
        write_json(notes, now)
