"""A repository whose commits the job can be run with, however deep it lies."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from bireme_bisect.git.making import CommitMaker
from bireme_bisect.git.repository import Repository
from bireme_bisect.git.submodules import SubmoduleSources
from bireme_bisect.trials.pool import TrialSlot, TrialSpec


@dataclass(frozen=True)
class Workshop:
    """What all sites of one bisect share."""

    # The bisect's own.
    folder: Path
    submodules: SubmoduleSources
    # The nodes can read this machine's files.
    shares_disk: bool


@dataclass(frozen=True)
class Site:
    workshop: Workshop
    repository: Repository
    # The run of a commit. The maker is given for one of our own.
    trial: Callable[[str, TrialSlot, CommitMaker | None], TrialSpec]
    # We check it out, and so fill its submodules. Otherwise the job's installer fetches it.
    checked_out: bool = True
    # Why the job cannot be given commits of our own.
    refusal: str | None = None
    # Its files that the culprit's run read.
    read: Collection[str] = ()
    # Whether `--pin` replaces this file in every run, so that no change to it counts.
    pinned: Callable[[str], bool] = lambda path: False
