"""What a bisect has found, so far or in the end. Commits are named by full hash."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from bireme_bisect.bisection.narrowed import Hunk, Narrowing, Package
from bireme_bisect.bisection.revert import RevertOutcome
from bireme_bisect.check import Check
from bireme_bisect.git.details import CommitDetails
from bireme_jobs.bisect_defaults import PACKAGES, PLACEMENT
from bireme_jobs.failures.model import Failure

BisectOutcome = Literal["found", "ambiguous", "not_reproduced", "inconclusive"]
# "stopped" is by a signal or `bireme stop`; "failed" is by an error of the cluster or the disk,
# by bad input or by a bug of ours.
BisectState = Literal["pending", "running", "finished", "stopped", "failed"]
RunVerdict = Literal["pass", "fail", "value", "other", "untestable"]


@dataclass(frozen=True)
class Culprit:
    """One change of behaviour. It has a `commit`, a `value`, `packages` or `layers`."""

    confidence: float
    commit: str | None = None
    value: str | None = None
    # The merge that brought the commit into the new end's first-parent line.
    merge: str | None = None
    # The value that precedes `value`.
    previous: str | None = None
    # The failure on each side. None stands for passing, and for a metric.
    before: Failure | None = None
    after: Failure | None = None
    # The failure's rate, or the metric's level, on each side.
    old: float | None = None
    new: float | None = None
    # Under `--all`, where untestable commits hide the change: all that it could be.
    candidates: tuple[str, ...] = ()
    details: CommitDetails | None = None
    merge_details: CommitDetails | None = None
    # Why the search tried it early. None of this is evidence.
    suspected: tuple[str, ...] = ()
    # Under `--narrow`: the part of the commit that makes the change.
    hunks: tuple[Hunk, ...] = ()
    # The culprit within the submodule or the pinned repository that is left, which has a `repo`.
    inner: "Culprit | None" = None
    repo: str | None = None
    packages: tuple[Package, ...] = ()
    # Those that must stay on the CPU, and for each role the rules with which it then ran.
    layers: tuple[str, ...] = ()
    placement: Mapping[str, Mapping[str, str]] = field(default_factory=dict, hash=False)
    narrowing: Narrowing | None = None


@dataclass(frozen=True)
class Run:
    # For `bireme logs` and `bireme status`.
    id: str
    # The commit or the value.
    at: str
    verdict: RunVerdict
    description: str
    value: float | None = None
    seconds: float = 0.0
    built: bool = False
    # A run of `--verify-revert`.
    reverted: bool = False
    # A pass of `--cut-short`: the run had not failed when it was ended.
    cut_short: bool = False


@dataclass(frozen=True)
class Point:
    """A commit or value that was run, or is a likely culprit."""

    at: str
    # Ancestors come first. The old ends are below 0, and the new end is `size - 1`.
    position: int
    # That a change came in here.
    probability: float
    subject: str | None = None


@dataclass(frozen=True)
class OtherFailure:
    """A failure, or a cause of being untestable, that counted for neither side."""

    description: str
    signature: str | None
    runs: int
    at: tuple[str, ...]
    # The ID of its first run.
    example: str


@dataclass(frozen=True)
class Revert:
    """For a fix, "cured" means that the old behaviour came back."""

    outcome: RevertOutcome
    runs: int
    # The conflicting files, or why it was untestable.
    detail: str | None = None


@dataclass(frozen=True)
class BisectResult:
    id: str
    name: str
    state: BisectState
    folder: str
    # "inconclusive" until there is another.
    outcome: BisectOutcome = "inconclusive"
    # Why there is no single answer: a word for programs, and the same with advice for people.
    reason: str | None = None
    message: str | None = None
    hint: str | None = None
    # Runs that came to their own end, and those cancelled or lost to the cluster.
    runs: int = 0
    cancelled: int = 0
    cluster_faults: int = 0
    builds: int = 0
    seconds: float = 0.0
    culprits: tuple[Culprit, ...] = ()
    # Where there is no single answer; the most likely first.
    candidates: tuple[str, ...] = ()
    # The failure that was sought.
    failure: Failure | None = None
    other_failures: tuple[OtherFailure, ...] = ()
    revert: Revert | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    # The question: `repo` or `key` is set.
    repo: str | None = None
    key: str | None = None
    old_ends: tuple[str, ...] = ()
    new_end: str = ""
    fix: bool = False
    mode: str = "default"
    metric: str | None = None
    # How many commits or values could have been the culprit.
    size: int = 0
    # The shell command that repeats this bisect, and the folder to give it in.
    command: str = ""
    cwd: str = ""

    # Where the search stands.
    left: int = 0
    confidence: float = 0.0
    # The failure's rate, or the metric's level, on each side; and the metric's deviation.
    old: float | None = None
    new: float | None = None
    noise: float | None = None
    running: tuple[str, ...] = ()
    # What the cluster lacks, while none of `running` can start.
    waiting_for: str | None = None
    seconds_to_go: float | None = None
    points: tuple[Point, ...] = ()
    history: tuple[Run, ...] = ()
    # Runs that are no evidence: witnesses, and those made before the checkouts were amended.
    set_aside: tuple[Run, ...] = ()
    # How the answer was checked.
    checks: tuple[Check, ...] = ()
    # A run's value is the mean of so many of the metric's last values.
    metric_window: int | None = None
    # A person gave the verdicts.
    asked: bool = False
    # The runs of parts of a culprit, each of whose `at` says in words which part.
    narrowing_runs: tuple[Run, ...] = ()

    @property
    def finished(self) -> bool:
        return self.state not in ("pending", "running")

    @property
    def resumable(self) -> bool:
        return self.state != "finished" or self.reason in ("max_runs", "max_time")

    @property
    def seeks_set(self) -> bool:
        """Whether the question is which packages, or which layers."""
        return self.key in (PACKAGES, PLACEMENT)

    def named(self, culprit: Culprit) -> str:
        if not self.seeks_set:
            return self.short(culprit.commit or culprit.value or "")
        guilty = [each for each in culprit.packages if each.without == "cured" or each.last_good]
        names = [package.name for package in guilty or culprit.packages] or culprit.layers
        return (
            ", ".join(names[:3]) + f" and {len(names) - 3:,} more"
            if names[4:]
            else ", ".join(names)
        )

    def short(self, at: str) -> str:
        """How people name a commit or value."""
        if self.seeks_set:
            return at
        return f"{self.key}={at}" if self.key else at[:7]
