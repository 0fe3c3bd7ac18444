"""Whether, where and when a job or a replica is tried again. Pure."""

import enum
from dataclasses import dataclass

from bireme_launcher.result import State

_DOUBLINGS = 5


class Restart(enum.Enum):
    NO = enum.auto()
    SAME_NODES = enum.auto()
    NEW_NODES = enum.auto()


@dataclass(frozen=True)
class Outcome:
    """How an attempt ended."""

    state: State
    # Whether it got past setup, and started replicas.
    ran: bool = False
    # The kind of the `Fault` that struck it, if any did.
    fault: str | None = None
    # Its checkpoint may be cut, stale or diverged, and a restart could succeed over that.
    spoiled: bool = False


@dataclass(frozen=True)
class RestartPolicy:
    max_restarts: int

    def decide(self, restarts: int, outcome: Outcome, *, time_left: bool) -> Restart:
        if outcome.state != "failed" or restarts >= self.max_restarts or not time_left:
            return Restart.NO
        if outcome.spoiled:
            return Restart.NO
        if outcome.fault == "node_lost":
            return Restart.NEW_NODES
        # A failed setup, a full disk or a bug of ours would only happen again.
        return Restart.SAME_NODES if outcome.ran and not outcome.fault else Restart.NO


def backoff(first: float, restarts: int) -> float:
    """The wait before a restart, after this many."""
    return first * (1 << min(restarts, _DOUBLINGS))
