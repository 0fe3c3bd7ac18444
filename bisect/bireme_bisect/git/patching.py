"""What the patches make of a commit. It is worked out from blobs, and touches no checkout."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from bireme_bisect.git.diffs import FileDiff, parse
from bireme_bisect.git.hunks import Bench
from bireme_bisect.git.listing import SUBMODULE, Entry, Listing, list_tree
from bireme_bisect.git.patches import Patch
from bireme_bisect.git.paths import folders_above
from bireme_bisect.git.repository import Repository
from bireme_jobs.errors import InputError

_SUBPROJECT = "Subproject commit "


@dataclass(frozen=True)
class Effect:
    """Of one patch at one commit."""

    state: Literal["applied", "contained", "absent"]
    # The files as the earlier patches left them.
    before: Listing
    # None removes a file. Empty unless it is applied.
    changes: dict[str, Entry | None] = field(default_factory=dict)
    # If it is absent: the first file that it does not fit.
    obstacle: str = ""


class Patcher:
    def __init__(
        self, repository: Repository, patches: Sequence[Patch], folder: str, home: Path
    ) -> None:
        self.patches = patches
        self._repository, self._storage = repository, repository.storage(home)
        self.git = repository.git_storing_in(self._storage)
        self._diffs = [_load(Path(folder, patch.file)) for patch in patches]
        # Most commits do not touch the files that a patch does.
        self._edited: dict[tuple[FileDiff, Entry | None], Entry | Literal[False] | None] = {}
        self._renames: dict[tuple[str, str], dict[str, str]] = {}

    def effects(self, commit: str, listing: Listing | None = None) -> list[Effect]:
        listing = listing or list_tree(self.git, commit)
        effects = []
        for patch, diffs in zip(self.patches, self._diffs, strict=True):
            effects.append(self._effect(patch, diffs, commit, listing))
            listing = listing.changed(effects[-1].changes)
        return effects

    def _effect(
        self, patch: Patch, diffs: Sequence[FileDiff], commit: str, before: Listing
    ) -> Effect:
        changes: dict[str, Entry | None] = {}
        for diff in diffs:
            old, new = self._paths(patch, diff, commit, before, changes)
            found = changes.get(old, before.entry(old))
            if diff.copy:
                # It starts from the file as it was, whatever else the patch does to that.
                found = before.entry(old) or found
            if found is None and diff.old is not None:
                if diff.new is None:
                    continue
                # It may have been renamed already.
                found, old = changes.get(new, before.entry(new)), new
            made = self._edit(patch, diff, found)
            there = changes.get(new, before.entry(new))
            if made is False or (old != new and there not in (None, made)):
                return Effect("absent", before, obstacle=new)
            if not diff.copy:
                changes[old] = None
            changes[new] = made
        changes = {path: entry for path, entry in changes.items() if entry != before.entry(path)}
        after = before.changed(changes)
        for path in (path for path, entry in changes.items() if entry and not before.entry(path)):
            if (
                not _is_safe(path)
                or path in after.folders
                or any(map(after.entry, folders_above(path)))
            ):
                return Effect("absent", before, obstacle=path)
        return Effect("applied" if changes else "contained", before, changes)

    def _paths(
        self,
        patch: Patch,
        diff: FileDiff,
        commit: str,
        listing: Listing,
        changes: dict[str, Entry | None],
    ) -> tuple[str, str]:
        """The file's path in this commit, before and after."""
        readings = list(_readings(diff, patch.prefix, self._repository.tree))
        for old, new in readings:
            if any(listing.entry(path) or path in changes for path in (old, new)):
                return old, new
        if diff.old is None:
            known = (r for r in readings if posixpath.dirname(r[1]) in listing.folders)
            return next(known, readings[0])
        renames = self.renames(patch.base, commit) if patch.base else {}
        for old, new in readings:
            if old in renames:
                return renames[old], renames[old] if new == old else new
        return readings[0]

    def renames(self, old: str, new: str) -> dict[str, str]:
        if (old, new) not in self._renames:
            options = ("-r", "-z", "-M", "--diff-filter=R", "--name-status")
            words = (self.git.ask("diff-tree", *options, old, new) or "").split("\0")[:-1]
            self._renames[old, new] = dict(zip(words[1::3], words[2::3], strict=True))
        return self._renames[old, new]

    def _edit(
        self, patch: Patch, diff: FileDiff, found: Entry | None
    ) -> Entry | Literal[False] | None:
        """What becomes of the file; False if the change does not fit it."""
        if found is None and diff.old is not None:
            return False
        if (diff, found) not in self._edited:
            with Bench(self._storage.folder, self._repository.config.object_format) as bench:
                content = self._edited_content(bench, patch, diff, self.content(found), bool(found))
            made: Entry | Literal[False] | None = False
            if content is not None and diff.new is None:
                made = False if content else None
            elif content is not None:
                made = self._store(diff.mode or (found.mode if found else "100644"), content)
            self._edited[diff, found] = made
        return self._edited[diff, found]

    def _edited_content(
        self, bench: Bench, patch: Patch, diff: FileDiff, content: bytes, exists: bool
    ) -> bytes | None:
        if diff.old is None:
            made = bench.forward(diff, b"")
            return None if exists and made != content else made
        if not diff.bodies:
            return content
        # The version that the patch was made from allows a three-way merge.
        status, base, _ = (
            self.git.attempt("cat-file", "blob", diff.blobs[0]) if diff.blobs else (1, b"", "")
        )
        if status == 0 and (theirs := bench.forward(diff, base)) is not None:
            merged = bench.merge(content, base, theirs)
            if merged is not None or patch.commit:
                return merged
        return bench.apply(diff, content)

    def content(self, entry: Entry | None) -> bytes:
        """As a diff shows it."""
        if entry is None:
            return b""
        if entry.mode == SUBMODULE:
            return f"{_SUBPROJECT}{entry.object}\n".encode()
        return self.git.read("cat-file", "blob", entry.object)

    def _store(self, mode: str, content: bytes) -> Entry:
        if mode == SUBMODULE:
            commit = os.fsdecode(content).removeprefix(_SUBPROJECT).strip()
            return Entry(mode, commit.removesuffix("-dirty"))
        with self._storage.apart(self.git) as git:
            return Entry(mode, git.run("hash-object", "-w", "--stdin", stdin=content))


def _load(path: Path) -> list[FileDiff]:
    try:
        return parse(path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"The bisect's copy of a patch is gone: {path}.", "Start anew.") from None


def _readings(diff: FileDiff, prefix: str, tree: str | None) -> Iterator[tuple[str, str]]:
    """What the names may mean as paths from the top, the likeliest first."""
    old, new = diff.old or diff.new or "", diff.new or diff.old or ""
    # `diff -u` is given a file and its copy, in either order, and neither is renamed.
    pairs = [(old, new)] if diff.from_git else [(old, old), (new, new)]
    likely = old.partition("/")[0] != new.partition("/")[0] or old.startswith(("a/", "b/"))
    stripping = [likely, not likely] if diff.prefixed is None else [diff.prefixed]
    for folder in dict.fromkeys(("", prefix) if diff.from_git else (prefix, "")):
        for strip in stripping:
            for pair in pairs:
                one, other = (_from_top(name, folder, strip, tree) for name in pair)
                yield one, other


def _from_top(name: str, folder: str, strip: bool, tree: str | None) -> str:
    if name.startswith("/"):
        return os.path.relpath(name, tree) if tree else name
    return posixpath.normpath(posixpath.join(folder, name.split("/", 1)[-1] if strip else name))


def _is_safe(path: str) -> bool:
    return not {"", ".", "..", ".git"}.intersection(path.lower().split("/"))
