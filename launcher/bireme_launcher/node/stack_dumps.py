"""Making a Python process write its threads' stacks. The reaper loads this on demand."""

import contextlib
import ctypes
import os
import time
from collections.abc import Callable

# By its number, since glibc has had a function for it only since 2.30.
_TGKILL = {"x86_64": 234, "aarch64": 131}
_ANSWERS_WITHIN = 0.5


def dump(pid: int, number: int, deadline: float, drain: Callable[[], None]) -> None:
    """One thread after another, the main one first, or their lines would be shuffled.

    A process with no handler for the signal is left alone, since that would kill it.
    """
    call = _TGKILL.get(os.uname().machine)
    if not (call and _in_masks(f"/proc/{pid}/status", number, b"SigCgt:")):
        return
    for thread in sorted(map(int, os.listdir(f"/proc/{pid}/task")), key=pid.__ne__):
        status = f"/proc/{pid}/task/{thread}/status"
        if _in_masks(status, number, b"SigPnd:", b"SigBlk:"):
            continue
        ctypes.CDLL(None).syscall(call, pid, thread, number)
        until = min(deadline, time.monotonic() + _ANSWERS_WITHIN)
        while _in_masks(status, number, b"SigPnd:", b"SigBlk:") and time.monotonic() < until:
            drain()
            time.sleep(0.0005)
        if _in_masks(status, number, b"SigPnd:") and until < deadline:
            return  # a stopped process answers for none of its threads


def _in_masks(status: str, number: int, *masks: bytes) -> bool:
    """Whether a signal is in any of these sets of a process or thread. False if that has ended."""
    with contextlib.suppress(OSError, IndexError), open(status, "rb") as file:
        text = file.read()
        return any(int(text.partition(m)[2].split()[0], 16) >> (number - 1) & 1 for m in masks)
    return False
