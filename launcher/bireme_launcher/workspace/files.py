"""One end of a copy: a run's folder on a node, on the head or at home."""

import contextlib
import hashlib
import os
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from bireme_jobs.errors import ClusterError, DiskError
from bireme_launcher.protocol import files as calls
from bireme_launcher.protocol.calls import Service
from bireme_launcher.protocol.files import Change, Item, Listing, Span
from bireme_launcher.store.files import read_note, remove, stamp, write_json, writing
from bireme_launcher.workspace import tree

# A file's time advances in ticks of up to this long.
_TICK = 0.01
_WORTH_SYNCING, _SYNC_EVERY = 1 << 20, 256 << 20


class Drafts:
    """Files that are out of sight, each known by the path that it stands for."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def __getitem__(self, path: str) -> Path:
        return self.root / hashlib.sha256(os.fsencode(path)).hexdigest()[:32]

    def expect(self, items: Listing) -> dict[str, int]:
        """How much of each is here already. Drafts of anything else are dropped."""
        note = self.root / "expected.json"
        earlier = {path: Item(*item) for path, item in (read_note(note) or {}).items()}
        with writing(self.root.parent):
            self.root.mkdir(parents=True, exist_ok=True)
            for path in (path for path, item in earlier.items() if items.get(path) != item):
                self[path].unlink(missing_ok=True)
            write_json(note, items)
        return {path: (stamp(self[path]) or [0])[0] for path in items}

    def write(self, spans: Iterable[Span], contents: Iterable[bytes]) -> None:
        try:
            with writing(self.root.parent):
                self.root.mkdir(parents=True, exist_ok=True)
                for (path, offset, _), data in zip(spans, contents, strict=True):
                    with self[path].open("r+b" if offset else "wb") as file:
                        file.seek(offset)
                        file.write(data)
                        # As it goes, or the last call would wait minutes for the disk.
                        if offset // _SYNC_EVERY != (offset + len(data)) // _SYNC_EVERY:
                            os.fsync(file.fileno())
        except DiskError:
            self.close()  # or the logs and the result would have no room either
            raise

    def finished(self, path: str, item: Item) -> Path:
        """The sender may delete its copy next, so ours must outlast a power cut."""
        if item.size >= _WORTH_SYNCING:
            with self[path].open("rb") as file:
                os.fsync(file.fileno())
        return self[path]

    def close(self) -> None:
        remove(self.root)


class Files(Service):
    """What it knows is on disk too, so that another process can take over from a dead one."""

    def __init__(self, root: Path, being_written: Callable[[], Collection[str]] = tuple) -> None:
        """`being_written` gives the real paths of the files that are open for writing."""
        self.root, self._being_written = root, being_written
        self._agreed: dict[str, dict[str, Item]] = {}
        self._lock = threading.Lock()

    def _ours(self, kind: str, folder: str) -> Path:
        return self.root / f".{kind}-{folder}"

    def _known(self, folder: str) -> dict[str, Item]:
        if folder not in self._agreed:
            note = read_note(self._ours("agreed", folder)) or {}
            self._agreed[folder] = {path: Item(*item) for path, item in note.items()}
        return self._agreed[folder]

    def _open(self, folder: str) -> set[str]:
        top = os.path.realpath(self.root / folder) + "/"
        return {path.removeprefix(top) for path in self._being_written() if path.startswith(top)}

    @calls.ListFiles.handler
    def _list(self, call: calls.ListFiles) -> Listing:
        return tree.scan(self.root / call.folder)

    @calls.ListChanges.handler
    def _changes(self, call: calls.ListChanges) -> Mapping[str, Change]:
        root, held = self.root / call.folder, Drafts(self._ours("held", call.folder))
        if not self.root.is_dir():  # it must not pass for one in which everything was deleted
            raise ClusterError(f"{self.root} is gone.")
        with self._lock:
            known, now = self._known(call.folder), tree.scan(root)
            paths = {p for p in known.keys() | now.keys() if known.get(p) != now.get(p)}
            held.close()
            if not paths:
                return {}
            unfinished = paths & self._open(call.folder)
            changes = {p: Change(known.get(p), now.get(p)) for p in paths - unfinished}
            changes |= {p: Change(known[p], None, open=True) for p in unfinished & known.keys()}
            for path, (_, item, _) in changes.items():
                # Without the link, as on a full disk, the file itself is read.
                with contextlib.suppress(OSError):
                    if item and item.kind == "file":
                        held.root.mkdir(exist_ok=True)
                        os.link(os.path.realpath(root / path), held[path])
        time.sleep(_TICK)  # so that any write that a read misses gives the file another time
        return changes

    @calls.ReadFiles.handler
    def _read(self, call: calls.ReadFiles) -> list[bytes | None]:
        held = Drafts(self._ours("held", call.folder))

        def read(path: str, offset: int, length: int) -> bytes | None:
            for source in (held[path], self.root / call.folder / path):
                with contextlib.suppress(FileNotFoundError), source.open("rb") as file:
                    data = os.pread(file.fileno(), length, offset)
                    status, item = os.fstat(file.fileno()), call.items[path]
                    if (status.st_size, status.st_mtime_ns) == (item.size, item.modified):
                        return data
            return None

        return [read(*span) for span in call.spans]

    @calls.Agree.handler
    def _agree(self, call: calls.Agree) -> None:
        with self._lock:
            self._remember(call.folder, call.items)
            Drafts(self._ours("held", call.folder)).close()

    def _remember(self, folder: str, items: Mapping[str, Item | None]) -> None:
        if items:
            merged = {**self._known(folder), **items}
            self._agreed[folder] = {path: item for path, item in merged.items() if item}
            with contextlib.suppress(DiskError):  # a full disk must not hold its files hostage
                write_json(self._ours("agreed", folder), self._agreed[folder])

    def _due(self, offer: calls.Offer) -> dict[str, Item | None]:
        """What to make of each path that differs from the offer."""
        known, now = self._known(offer.folder), tree.scan(self.root / offer.folder)
        ours = {p for p in known.keys() | now.keys() if known.get(p) != now.get(p)}
        ours |= self._open(offer.folder)
        gone = dict.fromkeys(known.keys() - offer.listing.keys() - ours)
        differ = {path: item for path, item in offer.listing.items() if now.get(path) != item}
        return gone | {p: item for p, item in differ.items() if offer.force or p not in ours}

    @calls.Offer.handler
    def _offer(self, call: calls.Offer) -> Mapping[str, int]:
        with self._lock:
            due = self._due(call)
            if wanted := {path: item for path, item in due.items() if item and item.kind == "file"}:
                return Drafts(self._ours("incoming", call.folder)).expect(wanted)
            Drafts(self._ours("incoming", call.folder)).close()
            self._apply(call.folder, due)
            return {}

    @calls.WriteFiles.handler
    def _write(self, call: calls.WriteFiles) -> None:
        Drafts(self._ours("incoming", call.folder)).write(call.spans, call.contents)

    @calls.Accept.handler
    def _accept(self, call: calls.Accept) -> None:
        with self._lock:
            self._apply(call.offer.folder, self._due(call.offer))

    @calls.Discard.handler
    def _discard(self, call: calls.Discard) -> None:
        if self.root.parent.name in ("runs", "spools"):
            remove(self.root)

    def _apply(self, folder: str, due: Mapping[str, Item | None]) -> None:
        root, drafts = self.root / folder, Drafts(self._ours("incoming", folder))
        done: dict[str, Item | None] = {}
        with writing(root):
            for path in sorted((p for p, item in due.items() if item is None), reverse=True):
                tree.delete(root, path)
                done[path] = None
            for path, item in sorted((p, item) for p, item in due.items() if item):
                # One that we did not ask for was being written here at the time.
                if item.kind != "file" or drafts[path].exists():
                    tree.put(root, path, item, drafts.finished(path, item))
                    done[path] = tree.item_at(root, path)
        drafts.close()
        self._remember(folder, done)
