"""Whether, and where, a job is tried again. Pure."""

import enum
from dataclasses import dataclass

from bireme_launcher.result import State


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


@dataclass(frozen=True)
class RestartPolicy:
    max_restarts: int

    def decide(self, attempt: int, outcome: Outcome, *, time_left: bool) -> Restart:
        if outcome.state != "failed" or attempt >= self.max_restarts or not time_left:
            return Restart.NO
        if outcome.fault == "node_lost":
            return Restart.NEW_NODES
        # A failed setup, a full disk or a bug of ours would only happen again.
        return Restart.SAME_NODES if outcome.ran and not outcome.fault else Restart.NO
