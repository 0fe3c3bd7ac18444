"""All that a run takes from its caller, gathered before anything starts."""

import contextlib
import hashlib
import json
import os
import resource
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from bireme_jobs.errors import ClusterError
from bireme_jobs.spec import JOB_ITSELF, JobSpec, Setup
from bireme_launcher.protocol.calls import Endpoint
from bireme_launcher.protocol.sandbox import Sandbox

# Secrets shorter than this stand in any log by chance, and masking them would ruin it.
SHORTEST_SECRET = 4

_LIMITS = (
    resource.RLIMIT_NOFILE,
    resource.RLIMIT_CORE,
    resource.RLIMIT_STACK,
    resource.RLIMIT_MEMLOCK,
    resource.RLIMIT_NPROC,
)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


@dataclass(frozen=True)
class ProcessAttributes:
    """What a process started from some shell would inherit, variables apart."""

    umask: int
    nice: int
    oom_score_adj: str
    cores: tuple[int, ...]
    limits: tuple[tuple[int, int], ...]

    @staticmethod
    def of(pid: int) -> "ProcessAttributes":
        proc = Path(f"/proc/{pid}")
        umask, oom_score_adj = 0o022, "0"
        with contextlib.suppress(OSError, IndexError):
            oom_score_adj = (proc / "oom_score_adj").read_text()
            umask = int((proc / "status").read_bytes().partition(b"Umask:")[2].split()[0], 8)
        return ProcessAttributes(
            umask,
            os.getpriority(os.PRIO_PROCESS, pid),
            oom_score_adj,
            tuple(os.sched_getaffinity(pid)),
            tuple((limit, resource.getrlimit(limit)[0]) for limit in _LIMITS),
        )


@dataclass(frozen=True)
class Folder:
    """A folder that a run needs: a commit's checkout or the working folder."""

    # On the caller's disk.
    path: str
    # The same for all checkouts of one repository.
    project: str
    # What belongs there, as in `Checkout.files`. None for the user's own folder, used in place.
    files: Mapping[str, str] | None = None
    # The node keeps a copy; `files` then holds the tokens of `workspace.folders.describe`.
    shipped: bool = False


@dataclass(frozen=True)
class Workdir:
    # Its number in `RunSpec.folders`.
    folder: int
    # Relative to that.
    path: str


@dataclass(frozen=True)
class BuildSpec:
    setup: Setup
    # A digest of the project and the setup block.
    recipe: str
    inputs: Mapping[str, str]
    # The runs use $BIREME_CACHE, so only the latest build there is whole.
    runs_use_cache: bool = False
    # A digest of the replicas' commands and variables.
    runs: str = ""

    @property
    def key(self) -> str:
        return digest(self.recipe, dict(self.inputs))


@dataclass(frozen=True)
class Caller:
    """The process from which replicas inherit."""

    environ: Mapping[str, str]
    attributes: ProcessAttributes
    # Where builds are kept.
    cache: str


@dataclass(frozen=True)
class RunSpec:
    """What every node needs to know of a run. An owner is a role, or `JOB_ITSELF`."""

    # The checkout first, if there is one.
    folders: tuple[Folder, ...]
    # By owner.
    workdirs: Mapping[str, Workdir]
    # File name to content: what leads every replica's PYTHONPATH.
    support: Mapping[str, bytes]
    commit: str | None = None
    # By owner, in the order in which they are made.
    builds: Mapping[str, BuildSpec] = field(default_factory=dict)
    # By owner.
    secrets: Mapping[str, Mapping[str, str]] = field(default_factory=dict, repr=False)
    # By role: what its `env_file`s add to the variables that it inherits.
    file_variables: Mapping[str, Mapping[str, str]] = field(default_factory=dict, repr=False)
    # None: the replicas inherit from their node.
    caller: Caller | None = field(default=None, repr=False)
    cache_limit: int = 0
    # Wait while another run needs another build in the working folder. A run that somebody
    # started by hand does not: it would wait for hours, where their own `make` would not.
    takes_turns: bool = False
    # Only a bisect's trials have one.
    sandbox: Sandbox | None = None

    def builder_of(self, role: str) -> str:
        """The owner of the build that a role's replicas use."""
        return role if role in self.builds else JOB_ITSELF


class Workspace(Protocol):
    """How a job's files get to its nodes, and its output back."""

    def path_on_nodes(self, path: Path | str) -> str | None:
        """Where the nodes find a path of this machine. None if they cannot reach it."""

    def admit(self, folder: Folder) -> Folder:
        """The folder as the nodes will get it. Raises InputError if they cannot."""

    def stage(self, node: Endpoint, folders: Sequence[Folder]) -> None:
        """Give a node what it lacks of these admitted folders."""

    def output(self, folder: Path) -> "SharedOutput | None":
        """For one set of nodes, and the run in `folder`. None if they write there themselves."""


@dataclass(frozen=True)
class Gathered:
    # Of each node whose changes were not taken.
    errors: Mapping[int, ClusterError]
    # The paths at which two nodes wrote different things.
    clashes: tuple[str, ...] = ()


class SharedOutput(Protocol):
    """$BIREME_OUTPUT, where each node has a copy of its own. Nodes go by their numbers."""

    def gather(self, nodes: Mapping[int, Endpoint], *, together: bool) -> Gathered:
        """Take in what they have finished writing. `together`: from all of them, or from none."""

    def spread(self, nodes: Mapping[int, Endpoint]) -> Mapping[int, ClusterError]:
        """Give them what the others wrote. Returns the error of each that did not get it."""

    def depends_on(self, nodes: Mapping[int, Endpoint], lost: Collection[int]) -> bool:
        """Whether their latest writes may be of no use without those of the lost nodes."""

    def set_aside(self, nodes: Mapping[int, Endpoint], name: str) -> Mapping[int, ClusterError]:
        """Keep their latest writes out of the output, under `name`. Errors are as for `spread`."""


@dataclass(frozen=True)
class Launch:
    job: JobSpec
    spec: RunSpec
    workspace: Workspace
    warnings: tuple[str, ...] = ()

    @property
    def visible_gpus(self) -> str | None:
        return self.spec.caller.environ.get("CUDA_VISIBLE_DEVICES") if self.spec.caller else None
