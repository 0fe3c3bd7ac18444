"""The local cluster's temporary folder, which holds its token, its socket and Ray's files."""

import contextlib
import fcntl
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bireme_launcher.store.files import remove, try_lock

_PREFIX = "bireme-"
_IN_USE = "cluster.lock"


def _parent() -> str:
    # A socket's path holds 107 bytes, and Ray's own part of it takes 64.
    return tempfile.gettempdir() if len(os.fsencode(tempfile.gettempdir())) < 20 else "/tmp"


@contextlib.contextmanager
def create() -> Iterator[tuple[str, int]]:
    """A private folder, and the descriptor that keeps `sweep` off it while any process has it."""
    folder = tempfile.mkdtemp(prefix=_PREFIX, dir=_parent())
    lock = _put(Path(folder, _IN_USE), b"")
    try:
        yield folder, lock
    finally:
        os.close(lock)


def _put(path: Path, content: bytes) -> int:
    """Whole and locked before it gets its name, so that no sweep finds it free."""
    lock, draft = tempfile.mkstemp(dir=path.parent)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.write(lock, content)
        os.rename(draft, path)
    except OSError:
        os.close(lock)
        remove(draft)
        raise
    return lock


def _is_ours(folder: Path) -> bool:
    """Once ours has gone, anybody may make another of that name."""
    return folder.name.startswith(_PREFIX) and folder.lstat().st_uid == os.geteuid()


class Keeper:
    """Keeps a started cluster's folder as it is now, but for Ray's logs, whoever cleans /tmp."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # Parents first. None for a folder, a file's content, or a descriptor of a socket's file.
        self._kept: dict[Path, bytes | int | None] = {folder: None}
        for path in sorted(folder.rglob("*")):
            with contextlib.suppress(FileNotFoundError):
                mode = path.lstat().st_mode
                if stat.S_ISDIR(mode):
                    self._kept[path] = None
                elif stat.S_ISSOCK(mode):
                    self._kept[path] = os.open(path, os.O_PATH)
                elif path.suffix == ".lock" and path.name != _IN_USE:
                    # We lock what we put back, and an older Ray's workers would wait for it.
                    continue
                elif stat.S_ISREG(mode) and "logs" not in path.relative_to(folder).parts:
                    self._kept[path] = path.read_bytes()
        self._missing: list[Path] = []
        self._locks: dict[Path, int] = {}
        self._restore(folder)

    def mend(self) -> bool:
        """Put back what is missing. False if that cannot be done."""
        before, self._missing = self._missing, [p for p in self._kept if not os.path.lexists(p)]
        try:
            # Not while more is going, or `rm -r` would fail on a folder that we have refilled.
            if self._missing and self._missing == before:
                for path in (self._folder, *self._missing):
                    self._restore(path)
            return self._folder in self._missing or _is_ours(self._folder)
        except OSError as error:
            return isinstance(error, FileNotFoundError)

    def _restore(self, path: Path) -> None:
        kept = self._kept[path]
        if isinstance(kept, int):
            # Ray would not bind its sockets again, but a deleted one is still reached this way.
            path.symlink_to(f"/proc/{os.getpid()}/fd/{kept}")
            return
        if path in self._locks:
            os.close(self._locks.pop(path))
        if kept is not None:
            self._locks[path] = _put(path, kept)
            return
        path.mkdir(mode=0o700, exist_ok=True)
        if path == self._folder:
            if not _is_ours(path):
                raise PermissionError(path)
            # systemd-tmpfiles skips a locked folder, and all that is below it.
            self._locks[path] = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            with contextlib.suppress(OSError):  # NFS has no such lock
                fcntl.flock(self._locks[path], fcntl.LOCK_EX)


def discard(folder: Path) -> None:
    """Delete it if it is ours."""
    with contextlib.suppress(OSError):
        if _is_ours(folder):
            remove(folder)


def sweep() -> None:
    """Delete the folders of this user's killed clusters, whichever BIREME_HOME they served."""
    for folder in {f for top in (_parent(), "/tmp") for f in Path(top).glob(f"{_PREFIX}????????")}:
        with contextlib.suppress(OSError):
            ours = _is_ours(folder) and (folder / _IN_USE).exists()
            if ours and (lock := try_lock(folder / _IN_USE)) is not None:
                discard(folder)
                os.close(lock)
