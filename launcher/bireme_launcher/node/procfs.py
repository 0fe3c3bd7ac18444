"""What the kernel shows of a replica's processes. Any of them may end while we look."""

import contextlib
import os
import signal
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_NOT_STORAGE = ("/dev/", "/proc/", "/sys/", "/memfd:")
_TAIL = 1024


class OpenFile(NamedTuple):
    """A path that is open for writing."""

    path: str
    pid: int
    # It leads to the file even from outside the process's mounts.
    handle: str


class Descriptors(NamedTuple):
    files: list[OpenFile]
    # The processes that have a socket.
    connected: list[int]


def read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def descriptors(pids: Iterable[int]) -> Descriptors:
    files, connected = [], dict[int, None]()
    for pid in pids:
        for handle in (f"/proc/{pid}/fd/{name}" for name in _names(f"/proc/{pid}/fd")):
            with contextlib.suppress(OSError):
                path = os.readlink(handle)
                if path.startswith("socket:"):
                    connected[pid] = None
                # The link's own mode tells how the file was opened.
                elif path.startswith("/") and os.lstat(handle).st_mode & stat.S_IWUSR:
                    files += [OpenFile(path, pid, handle)] * (not path.endswith(" (deleted)"))
    return Descriptors(files, list(connected))


def is_storage(file: OpenFile) -> bool:
    return not file.path.startswith(_NOT_STORAGE)


def appends(file: OpenFile) -> bool:
    flags = read(file.handle.replace("/fd/", "/fdinfo/")).partition(b"flags:")[2].split()
    return bool(flags and int(flags[0], 8) & os.O_APPEND)


def tail(file: OpenFile, size: int) -> bytes:
    with contextlib.suppress(OSError), open(file.handle, "rb") as opened:
        return os.pread(opened.fileno(), _TAIL, max(0, size - _TAIL))
    return b""


def _states(pid: int) -> Iterator[bytes]:
    for thread in _names(f"/proc/{pid}/task"):
        yield read(f"/proc/{pid}/task/{thread}/stat").rpartition(b") ")[2][:1]


def busy(pid: int) -> bool:
    """Whether a thread computes, waits for a core, or waits for a disk."""
    return any(state in (b"R", b"D") for state in _states(pid))


def lives(pid: int) -> bool:
    return any(state not in (b"", b"Z", b"X") for state in _states(pid))


def handles_sigterm(pid: int) -> bool:
    return in_masks(f"/proc/{pid}/status", signal.SIGTERM, b"SigCgt:")


def in_masks(status: str, number: int, *masks: bytes) -> bool:
    """Whether a signal is in any of these sets of a process or thread. False if that has ended."""
    text = read(status)
    found = (text.partition(mask)[2].split() for mask in masks)
    return any(words and int(words[0], 16) >> (number - 1) & 1 for words in found)


def program(pid: int) -> str:
    """Empty for a process that has ended."""
    return os.path.basename(command(pid).partition(" ")[0])


def command(pid: int) -> str:
    return read(f"/proc/{pid}/cmdline").replace(b"\0", b" ").decode(errors="replace").strip()


def variable(pid: int, name: str) -> str | None:
    """As it was when the process began."""
    found = (b"\0" + read(f"/proc/{pid}/environ")).partition(f"\0{name}=".encode())
    return os.fsdecode(found[2].partition(b"\0")[0]) if found[1] else None
