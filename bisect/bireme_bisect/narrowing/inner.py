"""Reaching the repository that a submodule or a git pin names."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from bireme_bisect.git.command import without_credentials
from bireme_bisect.git.listing import list_tree
from bireme_bisect.git.making import CommitMaker
from bireme_bisect.git.repository import Stocked, has_or_fetches, mirror
from bireme_bisect.git.submodules import wanted_submodules
from bireme_bisect.narrowing.requirements import GitPin
from bireme_bisect.narrowing.sites import Site, Workshop
from bireme_bisect.narrowing.stage import Halt
from bireme_bisect.trials.pool import TrialSlot, TrialSpec
from bireme_jobs.errors import InputError
from bireme_launcher.store.entry import home


@dataclass(frozen=True)
class Move:
    """From one commit of a site to another."""

    site: Site
    old: str
    new: str


def unreachable(what: str, why: str) -> Halt:
    return Halt("unreachable", without_credentials(f"{what} could not be searched. {why}"))


def of_submodule(
    outer: Site,
    commit: str,
    path: str,
    ends: tuple[str, str],
    run: Callable[[str, TrialSlot], TrialSpec],
) -> Move:
    """`commit` of the outer site declares it, and `run` gives the trial with it at a commit."""
    sources, git = outer.workshop.submodules, outer.repository.git
    try:
        declared = wanted_submodules(git, list_tree(git, commit), outer.repository.tree).get(path)
        found = declared and sources.with_history(outer.repository, declared, ends)
    except InputError as error:
        raise unreachable(f"Submodule {path}", error.message) from None
    if not found:
        raise unreachable(
            f"Submodule {path}",
            "There is no copy with its history here, and none can be fetched. "
            "Run `git submodule update --init`, and `git fetch --unshallow` in it.",
        )
    repository = Stocked.of(found)

    def trial(commit: str, slot: TrialSlot, maker: CommitMaker | None) -> TrialSpec:
        sources.offer(commit, repository)
        return run(commit, slot)

    read = {p.removeprefix(f"{path}/") for p in outer.read if p.startswith(f"{path}/")}
    refusal = None if outer.checked_out else "the installer fetches this submodule from its own URL"
    return Move(Site(outer.workshop, repository, trial, outer.checked_out, refusal, read), *ends)


def of_pin(
    workshop: Workshop, old: GitPin, new: GitPin, run: Callable[[GitPin, TrialSlot], TrialSpec]
) -> Move:
    """`run` gives the trial with another pin in the place of `new`."""
    try:
        # As in pip, the URL may name a variable that holds its password.
        repository = mirror(os.path.expandvars(new.url), home(), ask_password=False)
        for pin in (old, new):
            has_or_fetches(repository, pin.revision)
        ends = [repository.resolve(pin.revision, "The pin") for pin in (old, new)]
    except InputError as error:
        raise unreachable("The pinned repository", error.message) from None

    def trial(commit: str, slot: TrialSlot, maker: CommitMaker | None) -> TrialSpec:
        return run(GitPin(maker.served(commit) if maker else new.url, commit), slot)

    refusal = None if workshop.shares_disk else "the nodes cannot install from this machine's disk"
    return Move(Site(workshop, repository, trial, False, refusal), *ends)
