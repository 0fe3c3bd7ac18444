"""One work tree of ours, whose files are those of a fresh checkout in the user's repository."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from bireme_bisect.git import annex, filters
from bireme_bisect.git.attributes import Attributes, Conversion
from bireme_bisect.git.command import GitError, nul_separated
from bireme_bisect.git.fetching import complete
from bireme_bisect.git.gitdir import GitDirectory
from bireme_bisect.git.lfs import LargeFiles
from bireme_bisect.git.listing import SUBMODULE, Entry, Listing, differences, list_tree
from bireme_bisect.git.repository import Repository
from bireme_jobs.backports import sha256_of_file
from bireme_launcher.store.files import read_note, remove

# Fixed, so that reverting the same commit gives the same hash in every checkout.
_SIGNATURE = {
    f"GIT_{who}_{key}": value
    for who in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "Bireme"), ("EMAIL", "bireme@localhost"), ("DATE", "@0 +0000"))
}


class RevertConflict(GitError):
    """The commit does not revert cleanly."""


class Worktree:
    def __init__(
        self, root: Path, git_dir: Path, source: Repository, home: Path, gap: filters.Gap
    ) -> None:
        self.root, self.source, self._gap = root, source, gap
        self._storage = source.storage(home)
        self._directory = GitDirectory(root, git_dir, source, self._storage)
        self._large = LargeFiles(self._directory.git, source, self._storage)
        self.git = self._large.writing_pointers()
        self._attributes = Attributes(root, self.git, source)
        self._listed: tuple[str, Listing] | None = None
        # What the files on disk were made from: their blobs, and the marks of their conversions.
        self._written: Listing | None = None
        self._record = git_dir / "bireme-conversions"
        # Those that were written after the checkout itself, by a patch or a filter.
        self._derived: set[str] = set()

    def close(self) -> None:
        self._directory.close()

    def listing(self, commit: str) -> Listing:
        self._directory.prepare()
        if self._listed is None or self._listed[0] != commit:
            complete(self.source, self._storage, commit)
            if self._listed is None:
                listing = list_tree(self.git, commit)
            else:
                listing = self._listed[1].changed(differences(self.git, self._listed[0], commit))
            self._listed = commit, listing
        return self._listed[1]

    def move(self, commit: str, changes: dict[str, Entry | None] | None = None) -> Listing:
        """Only files whose bytes change get a new time, so builds stay incremental.

        `changes` go on top of the commit. Each of the returned files has a text that changes
        whenever its bytes or its mode do.
        """
        changes = changes or {}
        unpatched = self.listing(commit)
        listing = unpatched.changed(changes)
        times = self._times(self._derived | changes.keys())
        self._derived = set(changes)
        conversions = self._write(commit, unpatched, listing, changes)
        marks = _marks(conversions) | self._filter(listing, conversions)
        for path, (digest, time) in self._times(times).items():
            if times[path][0] == digest and times[path][1] != time:
                os.utime(self.root / path, ns=(time, times[path][1]))
                # Git now takes it for changed, and will write it again.
                self._derived.add(path)
        if not marks:
            return listing
        marked = {path: f"{listing.files[path]} {mark}" for path, mark in marks.items()}
        return Listing(listing.files | marked, listing.submodules)

    def _write(
        self, commit: str, unpatched: Listing, listing: Listing, changes: dict[str, Entry | None]
    ) -> dict[str, Conversion]:
        """All files, with no filter yet.

        Git leaves a file alone if its blob is the same, even though its attributes or the settings
        have changed. So a record says how each was converted; while it is in doubt there is none.
        """
        empty = not (self._directory.path / "index").exists()
        recorded = read_note(self._record)
        before, self._written = self._written, None
        remove(self._record)
        self._attributes.settle(unpatched)
        self._switch(commit)
        # The checkout may have removed one of the user's attribute files.
        unknown = self._attributes.settle(unpatched) or (recorded is None and not empty)
        conversions = self._attributes.conversions(unpatched)
        marks = first = _marks(conversions)
        if changes:
            self._change(changes)
            conversions = self._attributes.conversions(listing)
            marks = _marks(conversions)
        # Git has just written those whose blobs differ, but without a patch's attributes.
        stale = _differing(marks, first) | {
            path
            for path in _differing(marks, marks if recorded is None else recorded)
            if before is None or before.files.get(path) == listing.files.get(path)
        }
        if paths := list(listing.files if unknown else stale & listing.files.keys()):
            filters.rewrite(self.git, paths)
        self._record.write_text(json.dumps(marks))
        self._written = listing
        return conversions

    def _switch(self, commit: str) -> None:
        self.git.run("checkout", "--quiet", "--force", "--detach", commit, "--")

    def _change(self, changes: dict[str, Entry | None]) -> None:
        """They are staged, so the next checkout undoes them and HEAD stays the commit."""
        if gone := [path for path, entry in changes.items() if entry is None]:
            self.git.run(
                "update-index", "--force-remove", "-z", "--stdin", stdin=nul_separated(gone)
            )
            for path in gone:
                remove(self.root / path)
        kept = {path: entry for path, entry in changes.items() if entry}
        rows = (f"{entry.mode} {entry.object}\t{path}" for path, entry in kept.items())
        self.git.run("update-index", "-z", "--index-info", stdin=nul_separated(rows))
        paths = nul_separated(path for path, entry in kept.items() if entry.mode != SUBMODULE)
        self.git.run("checkout-index", "--force", "--index", "-z", "--stdin", stdin=paths)

    def _filter(self, listing: Listing, conversions: dict[str, Conversion]) -> dict[str, str]:
        """Returns new marks for the files whose bytes do not follow from their blobs."""
        groups: dict[str, list[str]] = defaultdict(list)
        for path, conversion in conversions.items():
            if conversion.filter:
                groups[conversion.filter].append(path)
        pointers = self._large.fill(groups.pop("lfs", ()))
        if pointers:
            self._gap("lfs", f"Git LFS files such as {min(pointers)} are left as pointers.")
        marks = {path: f"{conversions[path].mark} pointer" for path in pointers}
        config = self.source.config
        if config.get("annex.uuid"):
            groups.pop("annex", None)
            self._directory.lend_filter_state()
            filled, missing = annex.fill(self.root, self.source, listing.files)
            self._derived.update(filled)
            marks.update(dict.fromkeys(filled, "annexed"))
            if missing:
                self._gap("annex", f"git-annex files such as {min(missing)} have no content.")
        for name, paths in groups.items():
            if name in config.names("filter"):
                self._directory.lend_filter_state()
            elif self.source.tree is None:
                self._gap(
                    f"filter {name}",
                    f"No filter {name} is configured, so files such as {min(paths)} are as git "
                    "stores them. If the job needs it, bisect in a clone that has it.",
                )
            if not filters.smudge_command(config, name):
                continue
            # A filter may depend on anything, its own script above all, so it runs every time.
            self._derived.update(paths)
            with filters.users_other_files(self.root, self.source, listing):
                filters.smudge(self._directory.git, self.source, name, paths, self._gap)
            marks.update((path, digest) for path, (digest, _) in self._times(paths).items())
        return marks

    def _times(self, paths: Iterable[str]) -> dict[str, tuple[str, int]]:
        """The digest and time of each that is a plain file."""
        found = {}
        for path in paths:
            full = f"{self.root}/{path}"
            if os.path.isfile(full) and os.access(full, os.R_OK) and os.path.realpath(full) == full:
                found[path] = sha256_of_file(full), os.stat(full).st_mtime_ns
        return found

    def clean(self) -> None:
        """Remove all that is not the commit's."""
        self._directory.prepare()
        self.git.run("clean", "-ffdxq")

    def revert(self, culprit: str, onto: str) -> str:
        """A new commit: `onto` with `culprit` undone. Its objects stay in our storage."""
        self.listing(onto)
        remove(self._record)
        self._switch(onto)
        # Git will not overwrite a stray file with one that the revert brings back.
        self.clean()
        parents = self.git.run("rev-parse", f"{culprit}^@").split()
        for commit in (culprit, *parents[:1]):
            complete(self.source, self._storage, commit)
        needed = self.git.run("rev-list", "--objects", "--no-walk", onto, culprit, *parents[:1])
        mainline = ("--mainline", "1") if len(parents) > 1 else ()
        try:
            with self._storage.apart(self.git, "\n".join([needed, *parents[1:]])) as git:
                git = git.with_variables({**_SIGNATURE, "GIT_NO_REPLACE_OBJECTS": "1"})
                git.run("revert", "--no-commit", *mainline, culprit)
                tree, message = git.run("write-tree"), f"Revert {culprit}"
                return git.run("commit-tree", "--no-gpg-sign", "-p", onto, "-m", message, tree)
        except GitError as error:
            rows = self.git.run("ls-files", "-z", "--unmerged").split("\0")[:-1]
            conflicts = dict.fromkeys(row.partition("\t")[2] for row in rows)
            raise RevertConflict(", ".join(conflicts) or error.message) from None
        finally:
            self.git.run("reset", "--quiet", "--hard")


def _marks(conversions: dict[str, Conversion]) -> dict[str, str]:
    return {path: conversion.mark for path, conversion in conversions.items()}


def _differing(one: dict[str, str], other: dict[str, str]) -> set[str]:
    return set() if one == other else {path for path, _ in one.items() ^ other.items()}
