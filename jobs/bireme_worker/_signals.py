"""Making Python's signal handlers wait, where they would see half of a change."""

from __future__ import annotations

import contextlib
import functools
import signal
import threading
from typing import Any, Callable

# Those on which scripts stop or save.
_SIGNALS = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM")


class _Held:
    """Handlers run when the main thread leaves the outermost `with`. Other threads run none.

    If the same signal comes again its handler runs at once, so that a script can still be stopped.
    """

    def __init__(self) -> None:
        self._depth = 0
        self._handlers: dict[int, Any] = {}
        self._due: dict[int, Callable[[], Any]] = {}

    def __enter__(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        self._depth += 1
        if self._depth > 1:
            return
        try:
            for number in (getattr(signal, name) for name in _SIGNALS):
                if callable(handler := signal.getsignal(number)):
                    self._handlers[number] = handler
                    signal.signal(number, functools.partial(self._hold_back, handler))
        except BaseException:  # from a handler that we had not yet replaced
            self.__exit__()
            raise

    def _hold_back(self, handler: Any, number: int, frame: Any) -> None:
        if self._depth and not self._due.pop(number, None):
            self._due[number] = functools.partial(handler, number, frame)
        else:
            handler(number, frame)

    def __exit__(self, *_: object) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        self._depth -= 1
        if self._depth:
            return
        handlers, due, self._handlers, self._due = self._handlers, self._due, {}, {}
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if due:
            with contextlib.ExitStack() as stack:  # All run, even if one raises.
                for call in reversed(due.values()):
                    stack.callback(call)


# There is one, as a process has one handler for each signal.
held = _Held()
