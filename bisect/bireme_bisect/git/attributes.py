"""How git turns each of a commit's blobs into a file."""

import hashlib
import os
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bireme_bisect.git.command import Git, nul_separated
from bireme_bisect.git.config import Config
from bireme_bisect.git.listing import LINK, Listing
from bireme_bisect.git.repository import Repository
from bireme_launcher.store.files import make_room, remove

_FILE = ".gitattributes"
_CONVERTING = ("text", "eol", "crlf", "ident", "filter", "working-tree-encoding")
_LFS_SETTINGS = ("filter.lfs.process", "filter.lfs.smudge", "lfs.fetchinclude", "lfs.fetchexclude")


@dataclass(frozen=True)
class Conversion:
    # Differs whenever the same blob may give another file.
    mark: str
    filter: str | None = None


class Attributes:
    """Of one work tree. Git is asked about a path only once while the rules stay the same."""

    def __init__(self, root: Path, git: Git, source: Repository) -> None:
        self._root, self._git, self._source = root, git, source
        self._uncommitted: dict[str, bool] = {}
        self._rules: dict[str, str | None] = {}
        self._asked: set[str] = set()
        self._known: dict[str, Conversion] = {}

    def settle(self, listing: Listing) -> bool:
        """Where the commit has no attribute file, git reads any that lies there.

        Leave there the user's own uncommitted ones, and no other. True if that changed anything.
        """
        changed = False
        for path in _places(listing):
            if path in listing.files:
                continue
            ours = f"{self._root}/{path}"
            wanted, there = self._is_uncommitted(path), os.access(ours, os.F_OK)
            if wanted == there and not (wanted and _read(ours) != _read(self._theirs(path))):
                continue
            # A link on the way, which git is about to replace, could lead out of the checkout.
            if os.path.realpath(folder := os.path.dirname(ours)) == folder:
                remove(ours)
                if wanted:
                    make_room(Path(ours))
                    shutil.copyfile(self._theirs(path), ours)
                changed = True
        return changed

    def _theirs(self, path: str) -> str:
        return f"{self._source.tree}/{path}"

    def _is_uncommitted(self, path: str) -> bool:
        if path not in self._uncommitted:
            there = self._source.tree is not None and os.path.isfile(self._theirs(path))
            self._uncommitted[path] = there and path not in self._committed
        return self._uncommitted[path]

    @cached_property
    def _committed(self) -> set[str]:
        return set(self._source.git.run("ls-files", "-z", "--", f"*{_FILE}").split("\0"))

    def conversions(self, listing: Listing) -> dict[str, Conversion]:
        """For the files of the present checkout that are not simply their blobs."""
        rules = {path: listing.files[path] for path in _places(listing) if path in listing.files}
        if rules != self._rules:
            self._rules, self._asked, self._known = dict(rules), set(), {}
        if new := listing.files.keys() - self._asked:
            self._known.update(self._ask(new))
            self._asked |= new
        found = {
            path: conversion
            for path, conversion in self._known.items()
            if not listing.files.get(path, LINK).startswith(LINK)
        }
        config = self._source.config
        if config.get("core.symlinks") is not None and not config.enabled("core.symlinks"):
            links = (path for path, entry in listing.files.items() if entry.startswith(LINK))
            found.update(dict.fromkeys(links, Conversion("text")))
        return found

    def _ask(self, paths: set[str]) -> dict[str, Conversion]:
        config = self._source.config
        told = self._git.run("check-attr", "-z", "--all", "--stdin", stdin=nul_separated(paths))
        words = told.split("\0")[:-1]
        crlf = config.enabled("core.autocrlf") and config.get("core.autocrlf") != "input"
        given: dict[str, tuple[tuple[str, str], ...]] = dict.fromkeys(paths if crlf else (), ())
        for path, name, value in zip(words[::3], words[1::3], words[2::3], strict=True):
            if name in _CONVERTING:
                given[path] = (*given.get(path, ()), (name, value))
        kinds = {kind: _conversion(dict(kind), config) for kind in set(given.values())}
        return {path: kinds[kind] for path, kind in given.items()}


def _places(listing: Listing) -> list[str]:
    return [f"{folder}/{_FILE}" if folder else _FILE for folder in listing.folders]


def _conversion(attributes: dict[str, str], config: Config) -> Conversion:
    name = attributes.get("filter")
    name = None if name in ("set", "unset") else name
    # What any other filter makes is looked at afterwards.
    keys = ("core.autocrlf", "core.eol", *(_LFS_SETTINGS if name == "lfs" else ()))
    described = ascii((sorted(attributes.items()), [config.get(key) for key in keys]))
    return Conversion(hashlib.sha256(described.encode()).hexdigest()[:12], name)


def _read(path: str) -> bytes | None:
    return Path(path).read_bytes() if os.path.isfile(path) else None
