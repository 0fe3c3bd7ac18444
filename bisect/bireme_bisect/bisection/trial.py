"""One run of a bisect, as the journal keeps it: what happened, not what it means."""

from dataclasses import dataclass
from typing import Literal

from bireme_bisect.isolation.seen import Seen
from bireme_jobs.failures.model import Failure

# "conflict": a revert did not apply, so nothing ran.
TrialState = Literal["succeeded", "failed", "untestable", "cancelled", "cluster_fault", "conflict"]


@dataclass(frozen=True)
class Trial:
    # Its own ID is the bisect's, a dot, and this.
    number: int
    # The commit's full hash, or the value.
    at: str
    state: TrialState
    failure: Failure | None = None
    exit_code: int | None = None
    # Why it was untestable, or what the cluster did.
    reason: str | None = None
    # Whether `--match` was found in its logs.
    matched: bool = False
    # Of `--metric`.
    value: float | None = None
    # The commit that was undone on top of `at`.
    reverting: str | None = None
    builds: int = 0
    setup_seconds: float = 0.0
    # Seconds since the epoch.
    started: float = 0.0
    ended: float = 0.0
    slot: int = 0
    # What it was given of the user's files, and what it was seen to use.
    seen: Seen | None = None
    # It ran with the user's own files, and is no evidence about its commit.
    witness: bool = False
    # The name under which its test runners' report is stored. Earlier releases stored none.
    report: str | None = None
    # For a pass at a good end, the errors that its logs hold all the same. For a failure, the error
    # that was blamed and then those of `instead`: the readings that take its place, in turn.
    marks: tuple[str, ...] = ()
    instead: tuple[Failure, ...] = ()
    # Under `--cut-short`: how long its replicas ran, or ran until it failed; how long they were
    # to run at most; and whether it "succeeded" only in that it had not failed by then.
    seconds: float | None = None
    limit: float | None = None
    cut: bool = False
    # It is of a part of a culprit, which `at` names, and is no evidence about the range.
    narrowing: bool = False

    @property
    def counts(self) -> bool:
        """Whether it ran to its own end, and so counts as a run."""
        return self.state in ("succeeded", "failed", "untestable")

    @property
    def testimony(self) -> str | None:
        """Its report, unless the run is of no use whatever its tests did."""
        return self.report if self.state in ("succeeded", "failed") else None

    @property
    def description(self) -> str:
        if self.reason:
            return self.reason
        if self.failure:
            return self.failure.message.strip().partition("\n")[0][:200]
        if self.cut:
            return "had not failed when it was cut short"
        return "passed" if self.state == "succeeded" else self.state
