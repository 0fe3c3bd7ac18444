"""Receiving a folder. Each content crosses the network once, and is kept under its digest."""

import os
import shutil
import time
import uuid
from collections.abc import Mapping
from pathlib import Path

from bireme_launcher.protocol.calls import Service
from bireme_launcher.protocol.launch import Folder, digest
from bireme_launcher.protocol.node import FindMissingBlobs, PutBlobs
from bireme_launcher.store.files import make_room, read_note, stamp, write_json
from bireme_launcher.workspace.cache import Cache, Hold


def blob_of(token: str) -> str | None:
    """Tokens are "file:DIGEST", "exec:DIGEST" or "link:TARGET"."""
    kind, _, rest = token.partition(":")
    return None if kind == "link" else rest


class Blobs(Service):
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        # Process ids repeat between the containers that share a cache.
        self._writer = uuid.uuid4().hex
        self._holds: dict[str, Hold] = {}

    def folder(self, project: str) -> Path:
        while project not in self._holds:
            if hold := self._cache.hold("blobs", digest(project), shared=True):
                self._holds[project] = hold
            else:
                time.sleep(0.05)
        return self._holds[project].path

    @FindMissingBlobs.handler
    def _missing(self, call: FindMissingBlobs) -> set[str]:
        return set(call.names) - set(os.listdir(self.folder(call.project)))

    @PutBlobs.handler
    def _put(self, call: PutBlobs) -> None:
        folder = self.folder(call.project)
        for name, offset, data, last in call.pieces:
            draft = folder / f".{name}.{self._writer}"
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
