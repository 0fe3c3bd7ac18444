"""Keeping other threads, and signal handlers, out of the middle of a trainer's requests."""

from __future__ import annotations

import os
import signal
import threading
from typing import Any

# Those on which scripts stop or save.
_SIGNALS = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM")


class Turn:
    """A re-entrant lock. While the main thread holds it, Python's signal handlers wait.

    A KeyboardInterrupt between two requests, or a handler that saves, would leave the pservers
    with half a step. A second signal does not wait, so that a script can still be stopped.
    """

    def __init__(self) -> None:
        self._lock, self._pid, self._depth = threading.RLock(), os.getpid(), 0
        self._handlers: dict[int, Any] = {}
        self._caught: list[tuple[int, Any]] = []

    @property
    def is_inherited(self) -> bool:
        return os.getpid() != self._pid

    def __enter__(self) -> None:
        if self.is_inherited:
            raise RuntimeError(
                "a table on pservers can be used only in the process that placed it, "
                "and not in a forked one such as a DataLoader's worker."
            )
        self._lock.acquire()
        self._depth += 1
        try:
            if self._depth == 1 and threading.current_thread() is threading.main_thread():
                for number in (getattr(signal, name) for name in _SIGNALS):
                    if callable(handler := signal.getsignal(number)):
                        self._handlers[number] = handler
                        signal.signal(number, self._hold_back)
        except BaseException:  # from a handler that we had not yet replaced
            self.__exit__()
            raise

    def _hold_back(self, number: int, frame: Any) -> None:
        if self._caught:
            self._handlers[number](number, frame)
        else:
            self._caught.append((number, frame))

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if self._depth:
            self._lock.release()
            return
        handlers, caught = self._handlers, self._caught
        try:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        finally:
            self._handlers, self._caught = {}, []
            self._lock.release()
        for number, frame in caught:
            handlers[number](number, frame)
