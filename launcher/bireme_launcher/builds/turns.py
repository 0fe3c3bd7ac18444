"""Runs that need different builds in a place that they share take turns there."""

from collections.abc import Callable, Collection

from bireme_launcher.protocol.launch import digest
from bireme_launcher.workspace.cache import Cache, Hold


class Turns:
    """One run's on one node. Its builds have them together, or it could wait on itself."""

    def __init__(self, cache: Cache, pause: Callable[[], None]) -> None:
        self._cache, self._pause = cache, pause
        self._held: dict[str, Hold] = {}

    def __bool__(self) -> bool:
        return bool(self._held)

    def __contains__(self, place: str) -> bool:
        return place in self._held

    def take(self, places: Callable[[], Collection[str]], *, shared: bool) -> bool:
        """False if, during the wait, another run has found out which turns are needed."""
        # Every run takes them in the same order.
        for place in sorted(names := places(), reverse=True):
            turn = self._cache.wait_for("places", digest(place), self._pause, shared=shared)
            self._held[place] = turn
        if not names or places() == names:
            return True
        self.release()
        return False

    def share(self, places: Collection[str]) -> None:
        """The others are given up."""
        for place, turn in self._held.items():
            turn.share() if place in places else turn.release()

    def release(self) -> None:
        while self._held:
            self._held.popitem()[1].release()
