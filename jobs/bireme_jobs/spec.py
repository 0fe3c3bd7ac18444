"""A job, after it has been read and checked.

A detached run carries these types to nodes that lack our dependencies, so they are plain
dataclasses. Times are in seconds and sizes in bytes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from bireme_jobs.bisect_defaults import BisectDefaults as BisectDefaults

Framework = Literal["paddle", "paddle-v2", "torch", "mindspore", "tensorflow", "jax"]

# A string goes to a shell; a tuple is run as it is.
Command = str | tuple[str, ...]

# Roles that are services unless they say otherwise.
SERVICE_NAMES = ("pserver", "ps", "scheduler")

STOP_GRACE = 5.0


def endpoints_variable(role: str) -> str:
    return f"BIREME_ENDPOINTS_{role.upper().replace('-', '_')}"


@dataclass(frozen=True)
class Resources:
    """What one replica reserves. None means not named, and so not reserved."""

    cpus: float | None = None
    gpus: float | None = None
    memory: int | None = None
    gpu_type: str | None = None
    # Ray's custom resources, by name. Left out of the hash, since a dict has none.
    custom: Mapping[str, float] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Role:
    command: Command
    replicas: int = 1
    env: Mapping[str, str] = field(default_factory=dict)
    resources: Resources = Resources()
    spread: bool = False
    service: bool = False
    depends_on: tuple[str, ...] = ()
    # A regular expression on the log; None means that the role is ready when its port accepts.
    ready_log: str | None = None
    ready_timeout: float = 600.0
    # Pattern to "cpu" or "gpu:N", in the order of the file.
    placement: Mapping[str, str] = field(default_factory=dict)
    # "none": a side process, which gets no framework's variables and joins no rendezvous.
    framework: Literal["none"] | None = None
    # How often each replica is restarted alone, while the others go on.
    max_restarts: int = 0
    # None: the job's.
    restart_delay: float | None = None
    stop_grace: float | None = None


@dataclass(frozen=True)
class Setup:
    command: Command
    env: Mapping[str, str] = field(default_factory=dict)
    inputs: tuple[str, ...] | None = None
    timeout: float | None = None
    resources: Resources = Resources()
    # Whether a build starts from what the last commit's build left in the checkout.
    # None: only where that is known to be safe.
    incremental: bool | None = None
    # Build on one node, and copy the result to the others.
    share: bool = False


@dataclass(frozen=True)
class Expectation:
    operator: Literal["<", "<=", ">", ">=", "==", "!="]
    bound: float

    def holds(self, value: float) -> bool:
        """NaN meets no expectation."""
        return {
            "<": value < self.bound,
            "<=": value <= self.bound,
            ">": value > self.bound,
            ">=": value >= self.bound,
            "==": value == self.bound,
            "!=": value < self.bound or value > self.bound,
        }[self.operator]

    def __str__(self) -> str:
        return f"{self.operator} {self.bound:.15g}"


@dataclass(frozen=True)
class JobSpec:
    name: str
    roles: Mapping[str, Role]
    # Absolute.
    workdir: str
    framework: Framework | None = None
    setup: Setup | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    # Names only: the values are read from the caller's environment at each launch.
    secrets: tuple[str, ...] = ()
    timeout: float | None = None
    stall_timeout: float | None = None
    # From SIGTERM to SIGKILL.
    stop_grace: float = STOP_GRACE
    max_restarts: int = 0
    # Name to a regular expression whose first group is the number.
    metrics: Mapping[str, str] = field(default_factory=dict)
    expect: Mapping[str, Expectation] = field(default_factory=dict)
    bisect: BisectDefaults = field(default=BisectDefaults())
    # Where the job came from, so that a report can give the command that repeats it.
    file: str | None = None
    overrides: tuple[str, ...] = ()
    # Before the first restart. It doubles with each one.
    restart_delay: float = 0.0
    # Conditions that end the run as soon as a metric meets them.
    fail_if: Mapping[str, Expectation] = field(default_factory=dict)
    # What followed the file and --set on `bireme run`'s command line. The job has its effect.
    words: tuple[str, ...] = ()
