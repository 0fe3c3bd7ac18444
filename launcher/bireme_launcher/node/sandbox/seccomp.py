"""The kernel's side of tracing: a filter that holds chosen system calls until we have seen them.

See seccomp_unotify(2). It takes no privilege, and a debugger can still attach.
"""

import ctypes
import errno
import fcntl
import functools
import os
import struct
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

# Each call's number on x86_64 and on aarch64, which has only the newer forms.
_NUMBERS = {
    "openat": (257, 56),
    "open": (2, None),
    "openat2": (437, 437),
    "creat": (85, None),
    "execve": (59, 221),
    "execveat": (322, 281),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "link": (86, None),
    "linkat": (265, 37),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "rmdir": (84, None),
    "truncate": (76, 45),
    "chmod": (90, None),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "utimensat": (280, 88),
    "chroot": (161, 51),
    "pivot_root": (155, 41),
}
# Tests of whether a file exists. Programs make several for each file that they open.
LOOKUPS = {
    "stat": (4, None),
    "lstat": (6, None),
    "access": (21, None),
    "newfstatat": (262, 79),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "statx": (332, 291),
}
# The column above, the kernel's name for the ABI, and the number of seccomp(2) itself.
_MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}

_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_SET_MODE_FILTER, _PR_SET_NO_NEW_PRIVS = 1, 38
# Without SPEC_ALLOW, older kernels slow a filtered process down to guard against Spectre.
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE_RECV = 4, 8, 32
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE = _SYNC_WAKE_UP = 1
_NOTIFICATION, _RESPONSE = struct.Struct("=QI4xi12x6Q"), struct.Struct("=QqiI")
_PAGE = 4096

_libc = ctypes.CDLL(None, use_errno=True)


class Unavailable(Exception):
    """Its text says why, in a user's words."""


class Call(NamedTuple):
    id: int
    thread: int
    name: str
    arguments: list[int]


class Filter:
    def __init__(self, lookups: bool) -> None:
        machine = os.uname().machine
        if machine not in _MACHINES or struct.calcsize("P") != 8:
            raise Unavailable(f"files cannot be traced on this processor ({machine})")
        column, abi, self._seccomp = _MACHINES[machine]
        calls = _NUMBERS | LOOKUPS if lookups else _NUMBERS
        self.names = {n: name for name, row in calls.items() if (n := row[column]) is not None}
        count = len(self.names)
        steps = [
            (_LOAD, 0, 0, 4),
            (_JUMP_IF_EQUAL, 0, count + 1, abi),
            (_LOAD, 0, 0, 0),
            *((_JUMP_IF_EQUAL, count - at, 0, number) for at, number in enumerate(self.names)),
            (_RETURN, 0, 0, _ALLOW),
            (_RETURN, 0, 0, _NOTIFY),
        ]
        self._code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *s) for s in steps))
        self._program = struct.pack("HP", len(steps), ctypes.addressof(self._code))

    def install(self, *, may_restrict: bool = True) -> tuple[int, bool]:
        """Filter this thread and all that it starts. Returns the listener's descriptor, and
        whether setuid programs have lost their powers, which is the price for all but root."""
        try:
            return self._install(), False
        except PermissionError:
            if os.geteuid() and not may_restrict:
                raise Unavailable("sudo would not work in a traced command") from None
        _libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        return self._install(), os.geteuid() != 0

    def _install(self) -> int:
        for extra in (_WAIT_KILLABLE_RECV, 0):
            words = (self._seccomp, _SET_MODE_FILTER, _NEW_LISTENER | _SPEC_ALLOW | extra)
            if (listener := _libc.syscall(*map(ctypes.c_long, words), self._program)) >= 0:
                return int(listener)
            if (number := ctypes.get_errno()) != errno.EINVAL:
                break
        raise OSError(number, os.strerror(number))


@functools.cache
def working_filter(lookups: bool = False) -> Filter:
    """A filter cannot be taken off again, so it is first tried on a thread that then ends."""

    def attempt() -> None:
        listener, _ = found.install()
        try:
            fcntl.ioctl(listener, _SEND, _RESPONSE.pack(0, 0, 0, _CONTINUE))
        except FileNotFoundError:
            pass  # no such call is held, but the answer was understood
        finally:
            os.close(listener)

    found = Filter(lookups)
    try:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(attempt).result()
    except OSError as error:
        raise Unavailable(explain(error)) from None
    return found


def explain(error: OSError) -> str:
    if error.errno == errno.EBUSY:
        return "another program is already tracing these processes"
    if error.errno in (errno.EINVAL, errno.ENOSYS):
        return "this kernel cannot trace files (that takes Linux 5.5 with seccomp)"
    return f"this system does not allow tracing (seccomp: {error.strerror})"


class Listener:
    def __init__(self, descriptor: int, names: dict[int, str]) -> None:
        self.descriptor, self._names = descriptor, names
        self._buffer = ctypes.create_string_buffer(_PAGE)
        self._here = (ctypes.c_size_t * 2)(ctypes.addressof(self._buffer), _PAGE)
        self._there = (ctypes.c_size_t * 2)()
        self._read = _libc.process_vm_readv
        pieces, count = ctypes.c_void_p, ctypes.c_ulong
        self._read.argtypes = [ctypes.c_int, pieces, count, pieces, count, ctypes.c_ulong]
        # Since Linux 6.6: the caller and we hand one core back and forth, which is much quicker.
        _libc.ioctl(descriptor, ctypes.c_ulong(_SET_FLAGS), ctypes.c_ulong(_SYNC_WAKE_UP))

    def receive(self) -> Call | None:
        """None if a signal took the call away first."""
        data = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(self.descriptor, _RECEIVE, data)
        except (FileNotFoundError, InterruptedError):
            return None
        identity, thread, number, *arguments = _NOTIFICATION.unpack(data)
        return Call(identity, thread, self._names[number], arguments)

    def answer(self, call: Call, error: int) -> bool:
        """Let it go on, or fail with `error`. False if the caller is no longer waiting."""
        response = _RESPONSE.pack(call.id, 0, -error, 0 if error else _CONTINUE)
        try:
            fcntl.ioctl(self.descriptor, _SEND, response)
        except FileNotFoundError:
            return False
        return True

    def memory(self, thread: int, address: int, size: int) -> bytes:
        self._there[:] = [address, size]
        if (count := self._read(thread, self._here, 1, self._there, 1, 0)) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return ctypes.string_at(self._buffer, count)

    def text(self, thread: int, address: int) -> str:
        """A page at a time, since the next may not be mapped. No path is longer than one."""
        data = self.memory(thread, address, _PAGE - address % _PAGE)
        if 0 not in data:
            data += self.memory(thread, address + len(data), _PAGE)
        return os.fsdecode(data[: data.find(0)])
