"""Keeping other threads, and signal handlers, out of the middle of a trainer's requests."""

from __future__ import annotations

import os
import threading

from bireme_worker import _signals


class Turn:
    """A re-entrant lock. While the main thread holds it, Python's signal handlers wait.

    A KeyboardInterrupt between two requests, or a handler that saves, would leave the pservers
    with half a step.
    """

    def __init__(self) -> None:
        self._lock, self._pid = threading.RLock(), os.getpid()

    @property
    def is_inherited(self) -> bool:
        return os.getpid() != self._pid

    def __enter__(self) -> None:
        if self.is_inherited:
            raise RuntimeError(
                "a table on pservers can be used only in the process that placed it, "
                "and not in a forked one such as a DataLoader's worker."
            )
        _signals.held.__enter__()
        try:
            self._lock.acquire()
        except BaseException:  # from a signal that came twice
            _signals.held.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        self._lock.release()
        _signals.held.__exit__()
