"""What a sweep has found, so far or in the end."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from bireme_bisect.trials.record import RunState
from bireme_jobs.failures.model import Failure

# "stopped" is by a signal or `bireme stop`; "failed" is by an error of the cluster or the disk,
# by bad input or by a bug of ours.
SweepState = Literal["pending", "running", "finished", "stopped", "failed"]


@dataclass(frozen=True)
class SweepRun:
    # The sweep's ID, a dot, and a number; for `bireme logs` and `bireme status`.
    id: str
    # Its position in `cells`.
    cell: int
    state: RunState
    failure: Failure | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    # Seconds since the epoch.
    started: float = 0.0
    ended: float = 0.0

    @property
    def number(self) -> int:
        return int(self.id.rpartition(".")[2])

    @property
    def counts(self) -> bool:
        """Whether it ran to its own end."""
        return self.state in ("succeeded", "failed")

    @property
    def description(self) -> str:
        return self.failure.message if self.failure else self.state


@dataclass(frozen=True)
class SweepProgress:
    """Given at the start, after each run, and when the sweep begins to wait for room."""

    id: str
    runs: int
    planned: int
    # The run that has just ended, and its cell's keys.
    run: SweepRun | None = None
    set: Mapping[str, str] = field(default_factory=dict)
    waiting_for: str | None = None


@dataclass(frozen=True)
class Cell:
    set: Mapping[str, str]
    runs: int = 0
    failures: int = 0
    # The commonest.
    failure: Failure | None = None
    # Means and standard deviations, over the runs that passed or only missed an `expect`.
    metrics: Mapping[str, float] = field(default_factory=dict)
    deviations: Mapping[str, float] = field(default_factory=dict)
    # Runs by the signature of their finding.
    signatures: Mapping[str, int] = field(default_factory=dict)
    # Why the cluster could not run it.
    not_run: str | None = None


@dataclass(frozen=True)
class Separation:
    """The cells that a failure goes with."""

    # A cell is inside if, for any one of these, each key has one of the values given.
    where: tuple[Mapping[str, tuple[str, ...]], ...]
    runs_inside: int
    failures_inside: int
    runs_outside: int
    failures_outside: int
    # Every cell inside showed the failure, and none outside.
    exact: bool
    # A bound on how often a failure that no key affects would give some split this sharp.
    chance: float
    # Whether `chance` is 0.05 or less.
    supported: bool
    # If not: the `--repeat` at which the same pattern would be.
    repeat_needed: int | None = None


@dataclass(frozen=True)
class Finding:
    """One failure, with those whose signatures differ only by drift."""

    # "A" for the commonest, then "B".
    label: str
    failure: Failure
    runs: int
    # The ID of the run that `failure` comes from.
    example: str
    separation: Separation | None
    # `separation`, or the lack of one, in words.
    conclusion: str


@dataclass(frozen=True)
class SweepResult:
    id: str
    name: str
    state: SweepState
    folder: str
    # Each key's values. `cells` is their product, with the last key changing fastest.
    over: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    repeat: int = 1
    # Runs to make; those that came to their own end; and those cancelled or lost to the cluster.
    planned: int = 0
    runs: int = 0
    failures: int = 0
    cancelled: int = 0
    cluster_faults: int = 0
    seconds: float = 0.0
    cells: tuple[Cell, ...] = ()
    findings: tuple[Finding, ...] = ()
    # Why it was cut short, and what to do next.
    message: str | None = None
    hint: str | None = None
    warnings: tuple[str, ...] = ()
    # What the cluster lacks, while no run can start.
    waiting_for: str | None = None
    # The shell command that repeats this sweep, and the folder to give it in.
    command: str = ""
    cwd: str = ""
    history: tuple[SweepRun, ...] = ()

    @property
    def finished(self) -> bool:
        return self.state not in ("pending", "running")
