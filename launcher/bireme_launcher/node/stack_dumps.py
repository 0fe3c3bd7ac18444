"""Making a Python process write its threads' stacks. The reaper loads this on demand."""

import ctypes
import os
import time
from collections.abc import Callable

from bireme_launcher.node.procfs import in_masks

# By its number, since glibc has had a function for it only since 2.30.
_TGKILL = {"x86_64": 234, "aarch64": 131}
_ANSWERS_WITHIN = 0.5


def dump(pid: int, number: int, deadline: float, drain: Callable[[], None]) -> None:
    """One thread after another, the main one first, or their lines would be shuffled.

    A process with no handler for the signal is left alone, since that would kill it.
    """
    call = _TGKILL.get(os.uname().machine)
    if not (call and in_masks(f"/proc/{pid}/status", number, b"SigCgt:")):
        return
    for thread in sorted(map(int, os.listdir(f"/proc/{pid}/task")), key=pid.__ne__):
        status = f"/proc/{pid}/task/{thread}/status"
        if in_masks(status, number, b"SigPnd:", b"SigBlk:"):
            continue
        ctypes.CDLL(None).syscall(call, pid, thread, number)
        until = min(deadline, time.monotonic() + _ANSWERS_WITHIN)
        while in_masks(status, number, b"SigPnd:", b"SigBlk:") and time.monotonic() < until:
            drain()
            time.sleep(0.0005)
        if in_masks(status, number, b"SigPnd:") and until < deadline:
            return  # a stopped process answers for none of its threads
