"""Keeping our folders and sockets from the machine's other users.

They hold users' code and logs, and what is written to them gets run.
"""

import contextlib
import os
import socket
import struct
import tempfile
from pathlib import Path

from bireme_jobs.errors import ClusterError


def private_folder(path: Path) -> Path:
    """Make the folder if need be, and close it to others. One of another user's is refused."""
    # The folders above it follow the umask, except that nobody else may replace it.
    for parent in reversed(path.parents):
        if not os.path.lexists(parent):
            parent.mkdir(mode=0o755, exist_ok=True)
    path.mkdir(mode=0o700, exist_ok=True)
    # Whoever owns a link can point it elsewhere, which only root is trusted with.
    others = ({path.lstat().st_uid} - {0} | {path.stat().st_uid}) - {os.geteuid()}
    if others and others != {_owner_of_our_files(path)}:
        raise ClusterError(
            f"{path} belongs to another user, who could read or change what we keep there.",
            "Point BIREME_HOME, or on a cluster's node BIREME_NODE_HOME, at a folder of your own.",
        )
    if path.stat().st_mode & 0o077:
        with contextlib.suppress(PermissionError):  # some file systems have no modes
            path.chmod(0o700)
    return path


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
