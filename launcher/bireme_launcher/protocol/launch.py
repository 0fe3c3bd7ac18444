"""What a controller tells a node."""

import contextlib
import hashlib
import json
import os
import resource
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bireme_jobs.spec import Setup

# Large transfers go in pieces of this size.
PIECE = 4 << 20

_LIMITS = (
    resource.RLIMIT_NOFILE,
    resource.RLIMIT_CORE,
    resource.RLIMIT_STACK,
    resource.RLIMIT_MEMLOCK,
    resource.RLIMIT_NPROC,
)


def text_of(setup: Setup) -> str:
    return setup.command if isinstance(setup.command, str) else " ".join(setup.command)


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
class BuildSpec:
    setup: Setup
    # A digest of the project and the setup block.
    recipe: str
    inputs: Mapping[str, str]
    # The runs use $BIREME_CACHE, so only the latest build there is whole.
    runs_use_cache: bool = False

    @property
    def key(self) -> str:
        return digest(self.recipe, dict(self.inputs))


@dataclass(frozen=True)
class Caller:
    """On the local cluster a run belongs to the caller's shell and disk."""

    environ: Mapping[str, str]
    attributes: ProcessAttributes
    # Where builds are kept.
    cache: str


@dataclass(frozen=True)
class RunSpec:
    # The checkout first, if there is one; the working folder lies in the last.
    folders: tuple[Folder, ...]
    # Relative to the last folder.
    workdir: str
    # File name to content: what leads every replica's PYTHONPATH.
    support: Mapping[str, bytes]
    commit: str | None = None
    build: BuildSpec | None = None
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    caller: Caller | None = field(default=None, repr=False)
    cache_limit: int = 0
    # Wait while another run needs another build in the working folder. A run that somebody
    # started by hand does not: it would wait for hours, where their own `make` would not.
    takes_turns: bool = False
