"""A job, after it has been read and checked.

A detached run carries these types to nodes that lack our dependencies, so they are plain
dataclasses. Times are in seconds and sizes in bytes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from bireme_jobs.bisect_defaults import BisectDefaults as BisectDefaults
from bireme_jobs.plain import NEVER_STORED

Framework = Literal["paddle", "paddle-v2", "torch", "mindspore", "tensorflow", "jax"]

# A string goes to a shell; a tuple is run as it is.
Command = str | tuple[str, ...]

# Roles that are services unless they say otherwise.
SERVICE_NAMES = ("pserver", "ps", "scheduler")

# A device in `placement`, and the role whose replicas are that device.
PSERVER = "pserver"

STOP_GRACE = 5.0

# Where a setup, a working folder or a file goes by the name of its role, the job's own has this.
JOB_ITSELF = ""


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
    # Pattern to "cpu", "pserver" or "gpu:N", in the order of the file.
    placement: Mapping[str, str] = field(default_factory=dict)
    # "none": a side process, which gets no framework's variables and joins no rendezvous.
    framework: Literal["none"] | None = None
    # How often each replica is restarted alone, while the others go on.
    max_restarts: int = 0
    # None: the job's.
    restart_delay: float | None = None
    stop_grace: float | None = None
    # In place of the job's. It has no `resources` and no `share`.
    setup: Setup | None = None
    # Absolute. None: the job's.
    workdir: str | None = None
    # Absolute paths, read after the job's.
    env_file: tuple[str, ...] = ()
    # How many of the latest steps the rows from pservers may lack.
    staleness: int = 0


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


Origin = Literal["workload", "infrastructure", "outside"]


@dataclass(frozen=True)
class FailurePattern:
    """A site's own form of error."""

    # A regular expression, searched for in each line.
    match: str
    # None keeps the kind that the line has without it, and that kind's origin.
    kind: str | None = None
    origin: Origin | None = None
    advice: str | None = None
    # The line, or the error that it is part of, is never the failure.
    harmless: bool = False


@dataclass(frozen=True)
class JobSpec:
    name: str
    roles: Mapping[str, Role]
    # Absolute.
    workdir: str
    framework: Framework | None = None
    setup: Setup | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    # Names only: the values are read from `env_file` or the caller's environment at each launch.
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
    # Absolute paths.
    env_file: tuple[str, ...] = ()
    # What `env_files` hold, once `jobfile.env_file` has read them.
    env_file_values: Mapping[tuple[str, ...], Mapping[str, str]] = field(
        default_factory=dict, repr=False, compare=False, metadata=NEVER_STORED
    )
    failure_patterns: tuple[FailurePattern, ...] = ()


def setups(job: JobSpec) -> dict[str, Setup]:
    """By their owners, in the order in which they run. An owner is a role or `JOB_ITSELF`."""
    found = {JOB_ITSELF: job.setup, **{name: role.setup for name, role in job.roles.items()}}
    return {owner: setup for owner, setup in found.items() if setup}


def workdirs(job: JobSpec) -> dict[str, str]:
    """Those of `JOB_ITSELF` and of every role."""
    own = {name: role.workdir or job.workdir for name, role in job.roles.items()}
    return {JOB_ITSELF: job.workdir, **own}


def env_files(job: JobSpec, owner: str) -> tuple[str, ...]:
    """In the order in which they are read."""
    return (*job.env_file, *(job.roles[owner].env_file if owner else ()))


def all_env_files(job: JobSpec) -> tuple[str, ...]:
    return tuple(dict.fromkeys(path for role in job.roles for path in env_files(job, role)))


def key_of(owner: str, key: str) -> tuple[str, ...]:
    """Where a key that both a role and the job can have stands in a job file."""
    return ("roles", owner, key) if owner else (key,)
