"""Where a submodule's commit can be had: the user's own copies first, then its URL."""

import os
import posixpath
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bireme_bisect.git.command import Git, GitError, Unfaithful
from bireme_bisect.git.fetching import obtain
from bireme_bisect.git.listing import Listing
from bireme_bisect.git.repository import Repository, discover, has_or_fetches, is_url, mirror


@dataclass(frozen=True)
class Submodule:
    name: str
    path: str
    url: str | None


def wanted_submodules(git: Git, listing: Listing, tree: str | None) -> dict[str, Submodule]:
    """By path: those that git would fill, and any other that the user has in their `tree`."""
    file = listing.entry(".gitmodules")
    rows = (file and git.ask("config", "-z", "--blob", file.object, "--list")) or ""
    sections: dict[str, dict[str, str]] = {}
    for row in rows.split("\0")[:-1]:
        key, _, value = row.partition("\n")
        name, _, setting = key.removeprefix("submodule.").rpartition(".")
        sections.setdefault(name, {})[setting] = value
    theirs = [path for path in listing.submodules if tree and os.path.exists(f"{tree}/{path}/.git")]
    return {path: Submodule(path, path, None) for path in theirs} | {
        section["path"]: Submodule(name, section["path"], section.get("url"))
        for name, section in sections.items()
        if "path" in section and section.get("update") != "none"
    }


class SubmoduleSources:
    """Shared by the checkouts of one bisect, so that each URL is tried once."""

    def __init__(self, home: Path) -> None:
        self.warnings: list[str] = []
        self._home = home
        self._lock = threading.Lock()
        self._found: dict[tuple[str, str], Repository | None] = {}
        self._fetched: dict[str, Repository | None] = {}
        self._offered: dict[str, Repository] = {}

    def offer(self, commit: str, repository: Repository) -> None:
        """Say where a commit of our own is, which no ref of the repository leads to."""
        with self._lock:
            self._offered[commit] = repository

    def find(self, parent: Repository, submodule: Submodule, commit: str) -> Repository | None:
        """None for one that the user does without as well; then its folder stays empty."""
        with self._lock:
            if commit in self._offered:
                return self._offered[commit]
            if (submodule.name, commit) not in self._found:
                self._found[submodule.name, commit] = self._search(parent, submodule, commit)
            return self._found[submodule.name, commit]

    def with_history(
        self, parent: Repository, submodule: Submodule, commits: Sequence[str]
    ) -> Repository | None:
        """One that has these commits, and if possible all that lies between them."""
        with self._lock:
            copies = [
                copy
                for copy in _local_copies(parent, submodule)
                if all(obtain(copy, copy.storage(self._home), commit) for commit in commits)
            ]
            if whole := [copy for copy in copies if not copy.shallow_commits()]:
                return whole[0]
            remote = self._fetch(parent, submodule)
        if remote and all(has_or_fetches(remote, commit) for commit in commits):
            return remote
        return next(iter(copies), None)

    def _search(self, parent: Repository, submodule: Submodule, commit: str) -> Repository | None:
        copies = _local_copies(parent, submodule)
        for copy in copies:
            if copy.find(commit):
                return copy
        # A copy's own settings may be needed to reach its remote, and to check its files out.
        for copy in copies:
            if obtain(copy, copy.storage(self._home), commit):
                return copy
        remote = self._fetch(parent, submodule)
        if remote and has_or_fetches(remote, commit):
            return remote
        if copies or remote:
            raise Unfaithful(f"commit {commit[:7]} of submodule {submodule.path} cannot be found")
        warning = (
            f"Submodule {submodule.path} is left empty: there is no local copy, and it cannot "
            "be fetched. Run `git submodule update --init` if the job needs it."
        )
        if warning not in self.warnings:
            self.warnings.append(warning)
        return None

    def _fetch(self, parent: Repository, submodule: Submodule) -> Repository | None:
        url = parent.config.get(f"submodule.{submodule.name}.url") or submodule.url
        if url is None:
            return None
        if url.startswith(("./", "../")):
            url = _beside(parent.config.get("remote.origin.url") or parent.name, url)
        if not is_url(url):
            url = os.path.join(parent.git.folder, url)
        if url not in self._fetched:
            try:
                self._fetched[url] = (
                    mirror(url, self._home, ask_password=False) if is_url(url) else discover(url)
                )
            except GitError:
                self._fetched[url] = None
        return self._fetched[url]


def _local_copies(parent: Repository, submodule: Submodule) -> list[Repository]:
    copies = []
    folder = os.path.join(parent.tree or "", submodule.path)
    if parent.tree and os.path.exists(f"{folder}/.git") and (found := discover(folder)):
        copies.append(found)
    # Git keeps these also for a submodule that the user's present commit no longer has.
    for base in dict.fromkeys((parent.git_dir, parent.common_dir)):
        git_dir = os.path.join(base, "modules", submodule.name)
        if os.path.exists(f"{git_dir}/HEAD"):
            copies.append(Repository(git_dir, git_dir, git_dir))
    return copies


def _beside(base: str, relative: str) -> str:
    site, path = re.split(r"(?s)^([^/:]+://[^/]*|[^/:]+:|)", base, maxsplit=1)[1:]
    return f"{site}{posixpath.normpath(posixpath.join(path, relative))}"
