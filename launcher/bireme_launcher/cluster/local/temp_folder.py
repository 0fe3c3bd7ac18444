"""The local cluster's temporary folder, which holds its token, its socket and Ray's files."""

import contextlib
import fcntl
import os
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
    lock, draft = tempfile.mkstemp(dir=folder)
    try:
        # Locked before it gets its name, so that no sweep finds it free.
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.rename(draft, os.path.join(folder, _IN_USE))
        yield folder, lock
    finally:
        os.close(lock)


def discard(folder: Path) -> None:
    """Delete it if it is ours: once it has gone, anybody may make another of that name."""
    with contextlib.suppress(OSError):
        if folder.name.startswith(_PREFIX) and folder.lstat().st_uid == os.geteuid():
            remove(folder)


def sweep() -> None:
    """Delete the folders of this user's killed clusters, whichever BIREME_HOME they served."""
    for folder in {f for top in (_parent(), "/tmp") for f in Path(top).glob(f"{_PREFIX}????????")}:
        with contextlib.suppress(OSError):
            ours = folder.lstat().st_uid == os.geteuid() and (folder / _IN_USE).exists()
            if ours and (lock := try_lock(folder / _IN_USE)) is not None:
                discard(folder)
                os.close(lock)
