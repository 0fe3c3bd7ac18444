"""How Linux schedules the threads that move our messages."""

from __future__ import annotations

import contextlib
import os
from typing import Iterator


@contextlib.contextmanager
def unhurried() -> Iterator[None]:
    """Threads that are started in here do not interrupt a running thread when they wake.

    Gloo's would interrupt the very thread that is sending to them, and spin on any lock that it
    holds. Where there are fewer cores than busy threads, that costs a fifth of the speed. Their
    share of the processor stays the same.

    It is for groups that only send and receive. A thread that is late to let go of a collective's
    tensors aborts a process that has begun to exit.
    """
    changed = False
    # Other systems lack these calls, and a sandbox may refuse them.
    with contextlib.suppress(AttributeError, OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            changed = True
    try:
        yield
    finally:
        if changed:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
