"""Asking a run to stop."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


class StopRequest:
    """Safe to set from any thread or a signal handler."""

    def __init__(self) -> None:
        self.requested = False
        # SIGKILL, with no time to finish.
        self.now = False
        # Nobody asked: the command that the run was attached to has died.
        self.abandoned = False
        self._listeners: list[Callable[[], None]] = []

    def request(self, *, now: bool = False) -> None:
        self.now |= now
        self.requested = True
        for listener in list(self._listeners):
            listener()

    @contextlib.contextmanager
    def waking(self, listener: Callable[[], None]) -> Iterator[None]:
        """Call `listener` at each request. It may run in a signal handler, so it takes no lock."""
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)


@contextlib.contextmanager
def stop_on_signals(stop: StopRequest) -> Iterator[None]:
    """The first Ctrl-C, SIGTERM or SIGHUP stops in order, and the second at once."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    before = {n: signal.signal(n, lambda *_: stop.request(now=stop.requested)) for n in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
