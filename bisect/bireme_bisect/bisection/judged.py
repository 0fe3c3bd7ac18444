"""The terms of a verdict: the rules, the failure that is sought, and a run once judged."""

from collections.abc import Sequence
from dataclasses import dataclass

from bireme_bisect.bisection.trial import Trial
from bireme_bisect.search import Verdict
from bireme_bisect.spaces.space import Choice
from bireme_bisect.suites.sightings import Sighting, Sought
from bireme_bisect.suites.store import Reports
from bireme_jobs.failures.model import Failure


@dataclass(frozen=True)
class Rules:
    # The ends that the user said fail, and those said to pass.
    failing: frozenset[str]
    passing: frozenset[str]
    deterministic: bool = False
    match: bool = False
    any_failure: bool = False
    metric: bool = False
    every_change: bool = False
    # The failing end is the old one.
    fix: bool = False
    # The job's command is pytest, whose exit codes are then known.
    pytest: bool = False
    # What the runs' test runners said. Without them, exit codes and logs are all there is.
    reports: Reports | None = None

    @property
    def old(self) -> frozenset[str]:
        return self.failing if self.fix else self.passing

    @property
    def learns(self) -> bool:
        """Whether the failure has to be learned from the failing end."""
        return not (self.match or self.any_failure or self.metric or self.every_change)


@dataclass(frozen=True)
class Target:
    """A failure that may be the regression. In a test suite's run, it is one of the tests."""

    failure: Failure
    test: str | None = None
    # The test that has to run for a pass: `test`, or the one in which the process crashed.
    sought: Sought | None = None

    @property
    def label(self) -> str:
        return self.test if self.test and len(self.failure.tests) > 1 else self.failure.signature


@dataclass(frozen=True)
class Basis:
    """What a bisect has learned about its failure, for the runs that come after its answer."""

    runs: Sequence[Trial]
    rules: Rules
    target: Target | None
    # A person gives the verdicts.
    asked: bool
    # How a further run is set up, whatever it is `at`.
    plain: Choice


@dataclass(frozen=True)
class Judged:
    trial: Trial
    verdict: Verdict
    # Which failure it was.
    label: str | None = None
    # It says nothing because a test did not run, and the trial's `reason` says why.
    unrun: bool = False
    # What became of each test that is sought.
    tests: tuple[Sighting, ...] = ()
