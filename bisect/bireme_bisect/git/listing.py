"""What a commit holds."""

from dataclasses import dataclass
from functools import cached_property

from bireme_bisect.git.command import Git

LINK, SUBMODULE = "120000", "160000"


@dataclass(frozen=True)
class Entry:
    mode: str
    # The hash of a blob, or of a submodule's commit.
    object: str


@dataclass(frozen=True)
class Listing:
    # Path to mode, type and hash, as git lists them.
    files: dict[str, str]
    # Path to commit.
    submodules: dict[str, str]

    @cached_property
    def folders(self) -> set[str]:
        """Those that hold files, at any depth. The top is ""."""
        folders = {""}
        for folder in {path.rpartition("/")[0] for path in (*self.files, *self.submodules)}:
            while folder not in folders:
                folders.add(folder)
                folder = folder.rpartition("/")[0]
        return folders

    def entry(self, path: str) -> Entry | None:
        if path in self.files:
            mode, _, blob = self.files[path].split()
            return Entry(mode, blob)
        return Entry(SUBMODULE, self.submodules[path]) if path in self.submodules else None

    def changed(self, changes: dict[str, Entry | None]) -> "Listing":
        """None removes a path."""
        if not changes:
            return self
        listing = Listing(dict(self.files), dict(self.submodules))
        for path, entry in changes.items():
            listing.files.pop(path, None)
            listing.submodules.pop(path, None)
            if entry and entry.mode == SUBMODULE:
                listing.submodules[path] = entry.object
            elif entry:
                listing.files[path] = f"{entry.mode} blob {entry.object}"
        if all(entry and self.entry(path) for path, entry in changes.items()):
            # Working them out again would be a good part of a move's cost.
            vars(listing)["folders"] = self.folders
        return listing


def differences(git: Git, old: str, new: str) -> dict[str, Entry | None]:
    """What turns the listing of one commit into that of another."""
    options = ("-r", "-z", "--raw", "--no-renames", "--ignore-submodules=none")
    words = git.run("diff-tree", *options, old, new).split("\0")[:-1]
    changes: dict[str, Entry | None] = {}
    for row, path in zip(words[::2], words[1::2], strict=True):
        _, mode, _, made, status = row.split()
        changes[path] = None if status == "D" else Entry(mode, made)
    return changes


def list_tree(git: Git, commit: str) -> Listing:
    listing = Listing({}, {})
    for row in git.run("ls-tree", "-r", "-z", "--full-tree", commit).split("\0")[:-1]:
        content, _, path = row.partition("\t")
        if content.startswith(SUBMODULE):
            listing.submodules[path] = content.rpartition(" ")[2]
        else:
            listing.files[path] = content
    return listing
