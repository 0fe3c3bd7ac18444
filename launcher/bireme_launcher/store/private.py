"""Keeping our folders and sockets from the machine's other users.

They hold users' code and logs, and what is written to them gets run.
"""

import contextlib
import os
import socket
import struct
import tempfile
from pathlib import Path

from bireme_jobs.errors import ClusterError, DiskError

_HINT = "Point BIREME_HOME, or on a cluster's node BIREME_NODE_HOME, at a folder of your own."


def private_folder(path: Path) -> Path:
    """Make the folder if need be, and close it to others.

    It is refused if another user owns it, or owns the folder above and so can replace it.
    """
    try:
        for parent in reversed(path.parents):
            if not os.path.lexists(parent):
                parent.mkdir(
                    mode=0o755, exist_ok=True
                )  # not writable by others, whatever the umask
        _check_owners(path.parent, {path.parent.stat().st_uid} - {0})
        path.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        kind = DiskError if error.errno in DiskError.NUMBERS else ClusterError
        raise kind(f"cannot write {path}: {error.strerror}.", _HINT) from error
    # Whoever owns a link can point it elsewhere, which only root is trusted with.
    _check_owners(path, {path.lstat().st_uid} - {0} | {path.stat().st_uid})
    if path.stat().st_mode & 0o077:
        with contextlib.suppress(PermissionError):  # some file systems have no modes
            path.chmod(0o700)
    return path


def _check_owners(path: Path, owners: set[int]) -> None:
    if (others := owners - {os.geteuid()}) and others != {_owner_of_our_files(path)}:
        why = "who could read or change what we keep there"
        raise ClusterError(f"{path} belongs to another user, {why}.", _HINT)


def _owner_of_our_files(folder: Path) -> int | None:
    """A network file system may store them under another id, as NFS does for root."""
    with contextlib.suppress(OSError), tempfile.TemporaryFile(dir=folder) as file:
        return os.fstat(file.fileno()).st_uid
    return None


def peer_is_us(connection: socket.socket) -> bool:
    """Whether the other end of a Unix socket is this user's, by the kernel's word."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    _, user, _ = struct.unpack("iII", credentials)
    return bool(user == os.geteuid())
