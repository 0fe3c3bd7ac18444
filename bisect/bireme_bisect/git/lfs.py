"""Replacing Git LFS pointers by their content, wherever the user's tree would have it."""

import os
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum, auto
from functools import cached_property
from pathlib import Path

from bireme_bisect.git.command import Git, GitError, Unfaithful, nul_separated
from bireme_bisect.git.repository import Repository
from bireme_bisect.git.storage import Storage
from bireme_jobs.backports import sha256_of_file

_POINTER = re.compile(
    rb"version https://(?:git-lfs|hawser)\.github\.com/spec/v1\s.*?^oid sha256:([0-9a-f]{64})\s",
    re.DOTALL | re.MULTILINE,
)
_LONGEST_POINTER = 1024
_STANDARD = {"process": "git-lfs filter-process", "smudge": "git-lfs smudge -- %f"}


class _Need(Enum):
    # The user has the file's content.
    CONTENT = auto()
    # Whatever their include and exclude patterns allow.
    ALLOWED = auto()
    # The same, but they have this very pointer, so they too do without what cannot be fetched.
    IF_POSSIBLE = auto()
    NONE = auto()


def pointer_in(path: str) -> str | None:
    """The ID of the object that the file stands for, if it is a pointer."""
    with suppress(OSError), open(path, "rb") as file:
        data = file.read(_LONGEST_POINTER + 1)
        if len(data) <= _LONGEST_POINTER and (found := _POINTER.match(data)):
            return found[1].decode()
    return None


class LargeFiles:
    def __init__(self, git: Git, source: Repository, storage: Storage) -> None:
        self._git, self._source, self._storage = git, source, storage
        config = source.config
        given = {key: config.get(f"filter.lfs.{key}") or "" for key in _STANDARD}
        commands = given if any(given.values()) else _STANDARD
        self._commands = {
            f"filter.lfs.{key}": command.replace(" --skip", "")
            for key, command in commands.items()
            if command
        }
        program = next(iter(self._commands.values())).split()[0]
        self._installed = shutil.which("git-lfs" if program == "git" else program) is not None
        self._configured = any(given.values())
        variable = os.environ.get("GIT_LFS_SKIP_SMUDGE", "").lower()
        self._skipping = variable in ("1", "true", "on", "yes", "t") or any(
            " --skip" in command for command in given.values()
        )
        self._their_objects = Path(source.common_dir, config.get("lfs.storage") or "lfs", "objects")
        self._left: set[tuple[str, str]] = set()

    def writing_pointers(self) -> Git:
        """Git with no other filter. This one stays on, or git would take content for a change."""
        off = self._source.config.without_filters(but="lfs" if self._installed else None)
        return self._git.with_settings(off).with_variables({"GIT_LFS_SKIP_SMUDGE": "1"})

    def fill(self, paths: Iterable[str]) -> list[str]:
        """Returns the paths that stay pointers."""
        pointers = {path: oid for path in paths if (oid := self._pointer(path))}
        groups = defaultdict(list)
        for path, oid in pointers.items():
            if (path, oid) not in self._left:
                groups[self._need(path, oid)].append(path)
        groups.pop(_Need.NONE, None)
        for need, group in groups.items():
            with self._storage.fetching():
                for path in group:
                    self._seed(path, pointers[path])
                self._smudge(group, need)
        left = [path for path in pointers if self._pointer(path)]
        if needed := set(left).intersection(groups[_Need.CONTENT]):
            raise Unfaithful(f"Git LFS left a pointer in place of {min(needed)}")
        self._left.update((path, pointers[path]) for path in left)
        return left

    def _pointer(self, path: str) -> str | None:
        return pointer_in(f"{self._git.folder}/{path}")

    def _need(self, path: str, oid: str) -> _Need:
        tree = self._source.tree
        without = self._skipping or not (self._installed and self._configured)
        if tree and os.path.isfile(f"{tree}/{path}"):
            if (theirs := pointer_in(f"{tree}/{path}")) is None:
                return _Need.CONTENT
            if without:
                return _Need.NONE
            return _Need.IF_POSSIBLE if theirs == oid else _Need.ALLOWED
        # The file may be one that they have under another name.
        if (without and self._has_only_pointers) or (self._skipping and not tree):
            return _Need.NONE
        return _Need.ALLOWED

    @cached_property
    def _has_only_pointers(self) -> bool:
        if not (tree := self._source.tree):
            return False
        listed = self._source.git.run("ls-files", "-z", "--", ":(attr:filter=lfs)")
        paths = [f"{tree}/{path}" for path in listed.split("\0")[:-1]]
        paths = [path for path in paths if os.path.isfile(path) and os.path.getsize(path)]
        return all(map(pointer_in, paths)) if paths else self._skipping

    def _seed(self, path: str, oid: str) -> None:
        """Spare the download of what the user has, in their store or only in their tree."""
        place = Path(oid[:2], oid[2:4], oid)
        ours = self._storage.lfs_objects / place
        if ours.exists():
            return
        ours.parent.mkdir(parents=True, exist_ok=True)
        in_tree = [Path(self._source.tree, path)] if self._source.tree else []
        for theirs in (self._their_objects / place, *in_tree):
            if os.access(theirs, os.R_OK) and theirs.is_file() and sha256_of_file(theirs) == oid:
                # A copy, since even a hard link changes the status of their file.
                with tempfile.TemporaryDirectory(dir=self._storage.folder) as folder:
                    os.replace(shutil.copyfile(theirs, f"{folder}/{oid}"), ours)
                return

    def _smudge(self, paths: list[str], need: _Need) -> None:
        if not self._installed:
            raise Unfaithful(
                f"{paths[0]} is stored with Git LFS, and git-lfs is not installed. Install it"
                + ("" if need is _Need.CONTENT else ", or set GIT_LFS_SKIP_SMUDGE=1 to do without")
            )
        settings = self._source.config.without_filters(but="lfs") | self._commands
        settings["filter.lfs.required"] = "true"
        optional = str(need is _Need.IF_POSSIBLE).lower()
        settings["lfs.skipdownloaderrors"] = optional
        if need is _Need.CONTENT:
            settings |= {"lfs.fetchinclude": "", "lfs.fetchexclude": ""}
        variables = {
            "GIT_LFS_SKIP_SMUDGE": "0",
            "GIT_LFS_SKIP_DOWNLOAD_ERRORS": optional,
            "GIT_LITERAL_PATHSPECS": "1",
        }
        for path in paths:
            os.unlink(f"{self._git.folder}/{path}")
        try:
            # Unlike `checkout-index`, this lets the filter download several files at once.
            self._git.with_settings(settings).run(
                *("checkout", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul"),
                env=variables,
                stdin=nul_separated(paths),
            )
        except GitError as error:
            reason = error.message.partition(": ")[2].partition(" Errors logged to")[0]
            raise Unfaithful(f"Git LFS cannot supply a file: {reason}") from None
