"""A command's way to a remote cluster, which may break at any moment and come back hours later."""

import concurrent.futures
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from bireme_jobs.errors import ClusterError, InputError, NodeLost
from bireme_launcher.cluster.backend import Backend
from bireme_launcher.cluster.remote.calls import Unreachable
from bireme_launcher.controller.stopping import StopRequest
from bireme_launcher.protocol.calls import Call, Endpoint, R, in_thread

T = TypeVar("T")

# A link that drops gives no error. One piece of a file crosses any usable link within this time.
_SILENCE = 60.0
_RETRY = 2.0
# A shorter outage is not worth a word.
_WORTH_TELLING = 3.0
_LONGEST_OUTAGE = 24 * 3600.0
# After Ctrl-C we wait for as long as the cluster answers, and after a second one briefly.
_STOP_SILENCE, _STOP_NOW = 10.0, 5.0


class GaveUp(ClusterError):
    """The user would not wait, or the cluster did not come back."""


class Route(Endpoint):
    """A call that does not get through raises `Unreachable`."""

    def __init__(self, backend: Backend, stop: StopRequest | None = None) -> None:
        self._backend, self._stop = backend, stop or StopRequest()
        self._answered = time.monotonic()
        self._asked_at: float | None = None
        self._hurried_at: float | None = None

    def submit(self, call: Call[R]) -> Future[R]:
        return in_thread(lambda: self.ask(call))

    def ask(self, call: Call[R]) -> R:
        try:
            client = self._await(in_thread(self._backend.cluster), None)
        except (GaveUp, Unreachable):
            raise
        except (ClusterError, InputError) as error:
            raise Unreachable(error.message, error.hint) from error
        try:
            return self._await(client.submit(call), _SILENCE)
        except (NodeLost, Unreachable) as error:
            client.close()  # Ray's client does not recover from every break
            raise Unreachable(error.message) from error

    def _await(self, future: Future[T], patience: float | None) -> T:
        # Counted in turns, so that the time for which we were suspended does not count.
        waited = 0.0
        while not concurrent.futures.wait([future], 0.1).done:
            self._check()
            waited += 0.1
            if patience and waited > patience:
                raise Unreachable(f"the cluster has not answered for {patience:.0f} s.")
        value = future.result()
        self._answered = time.monotonic() if patience else self._answered
        return value

    def _check(self) -> None:
        now = time.monotonic()
        if self._stop.requested:
            self._asked_at = self._asked_at or now
            self._hurried_at = self._hurried_at or (now if self._stop.now else None)
            silent = now - max(self._answered, self._asked_at)
            if silent > _STOP_SILENCE or now - (self._hurried_at or now) > _STOP_NOW:
                raise GaveUp("the cluster has not yet said that the run has stopped.")

    def insist(self, work: Callable[[], T], tell: Callable[[str | None], None]) -> T:
        """Do `work` again until it gets through. `tell` hears of an outage, and of its end."""
        since, told = None, False
        while True:
            try:
                done = work()
            except Unreachable as error:
                since = since or max(self._answered, time.monotonic() - _SILENCE)
                if (lasted := time.monotonic() - since) > _LONGEST_OUTAGE:
                    raise
                if lasted > _WORTH_TELLING and not told:
                    told = True
                    tell(error.message)
                for _ in range(round(_RETRY / 0.1)):
                    self._check()
                    time.sleep(0.1)
            else:
                if told:
                    tell(None)
                return done
