"""What every journal keeps of a trial."""

from typing import Literal, Protocol

from bireme_launcher.result import RunResult

RunState = Literal["succeeded", "failed", "cancelled", "cluster_fault"]


class TrialRecord(Protocol):
    @property
    def number(self) -> int: ...
    @property
    def state(self) -> str: ...
    @property
    def counts(self) -> bool: ...
    @property
    def description(self) -> str: ...
    @property
    def started(self) -> float: ...
    @property
    def ended(self) -> float: ...


def run_state(result: RunResult) -> RunState:
    if result.state == "stopped":
        return "cancelled"
    if result.cluster_fault:
        return "cluster_fault"
    return "succeeded" if result.state == "succeeded" else "failed"
