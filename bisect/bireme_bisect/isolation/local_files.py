"""What the user's tree has and no commit does: ignored files, empty folders, and its neighbours.

A checkout starts without them, since an ignored file is as often a stale product as it is data.
Each file or folder that git lists is an entry, and is supplied whole or not at all.
"""

import fnmatch
import functools
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from bireme_bisect.git.command import Git
from bireme_bisect.git.overlay import Overlay, make_folders
from bireme_bisect.git.paths import in_environment, inside
from bireme_bisect.git.repository import Repository
from bireme_launcher.store.files import remove

# What tools keep for themselves, and make again when it is gone.
_LITTER = (
    *("__pycache__", "*.py[co]", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"),
    *(".tox", ".nox", ".coverage", ".ipynb_checkpoints", ".idea", ".vscode", ".DS_Store", ".*.swp"),
)
_IS_LITTER = re.compile("|".join(map(fnmatch.translate, _LITTER))).match
# An entry within both limits is copied for each run, and a larger one is linked to.
_MOST_BYTES, _MOST_FILES = 16 << 20, 500
# Older than any source, so that a build tool makes it again if it can.
_LONG_AGO = 946_684_800
# In an import error, the packages that were found, as against the name that was not.
_FOUND = re.compile(r"(?<=No module named ')[\w.]+\.|(?<=' from )[^']*'[\w.]+'[^/]*\(/[^)]*\)")


@dataclass(frozen=True)
class Placed:
    # To add to `Checkout.files`.
    files: dict[str, str] = field(default_factory=dict)
    # The real paths that links now lead to.
    linked: list[str] = field(default_factory=list)


class LocalFiles:
    """`kept` are folders that hold no part of the project, such as BIREME_HOME."""

    # How the values in `Checkout.files` begin for what comes from here.
    TOKENS = "yours"

    def __init__(self, repository: Repository, overlay: Overlay, kept: Iterable[str]) -> None:
        self._repository, self._overlay, self._kept = repository, overlay, tuple(kept)
        self.tree = repository.tree or ""

    @functools.cached_property
    def entries(self) -> frozenset[str]:
        """Those within the tree, virtualenvs included."""
        listed = set(_listed(self._repository.git, self.tree, "")) if self.tree else set()
        above = {str(parent) for path in self._overlay.files for parent in _parents(path)}
        listed = {
            entry
            for entry in listed - above - self._overlay.files.keys()
            if not any(map(_IS_LITTER, entry.split("/")))
            and not self._overlay.pinned(entry)
            and not any(inside(self.path(entry), kept) for kept in self._kept)
            and not any(inside(kept, self.path(entry)) for kept in self._kept)
        }
        return frozenset(e for e in listed if listed.isdisjoint(_parents(e)))

    @functools.cached_property
    def holders(self) -> frozenset[str]:
        """The folders that have an entry somewhere in them."""
        return frozenset(parent for entry in self.entries for parent in _parents(entry))

    def path(self, relative: str) -> str:
        return os.path.normpath(os.path.join(self.tree, relative))

    def is_environment(self, entry: str) -> bool:
        return in_environment(self.path(entry), os.path.dirname(self.path(entry)))

    def entry_of(self, relative: str) -> str | None:
        """The entry that holds a path, which is relative to the top and may start with "../"."""
        if beside := re.match(r"(\.\./)+[^/]+", relative):
            entry = beside[0]
            there = self.path(entry)
            ours = any(inside(path, there) for path in (self.tree, *self._kept))
            return entry if self.tree and not ours and os.path.exists(there) else None
        return next((p for p in (relative, *_parents(relative)) if p in self.entries), None)

    def named_in(self, message: str, root: str, workdir: str) -> set[str]:
        """The entries that an error may be about. No trace shows an import that found nothing."""
        words = set(re.findall(r"[\w-]+", _FOUND.sub("", message)))
        named = {e for e in self.entries if os.path.basename(e).lstrip(".").split(".")[0] in words}
        # Nor does it show what was sought further up than beside the checkout.
        above = os.path.dirname(os.path.dirname(os.path.dirname(root)))
        for word in re.findall(r"[\w./-]*/[\w.-]+", message):
            if word.startswith("../") or inside(word, above):
                place = os.path.relpath(os.path.join(workdir, word), root)
                named.update(filter(None, [self.entry_of(place)]))
        return named

    def token(self, relative: str) -> str:
        status = os.stat(self.path(relative))
        return f"{self.TOKENS} {status.st_mode} {status.st_size} {status.st_mtime_ns}"

    def small(self, entry: str) -> dict[str, str] | None:
        """A token for each of its files, if it is to be copied. A folder's path ends in a slash."""
        top = self.path(entry)
        if entry.startswith("../") or os.path.islink(top) or self.is_environment(entry):
            return None
        files, size = {}, 0
        for path in _walk(top):
            relative = os.path.relpath(path, self.tree)
            if path.endswith("/"):
                files[f"{relative}/"] = self.TOKENS
            elif os.path.isfile(path) and not os.path.islink(path) and os.access(path, os.R_OK):
                files[relative] = self.token(relative)
                size += os.path.getsize(path)
            else:
                return None
            if size > _MOST_BYTES or len(files) > _MOST_FILES:
                return None
        return files

    def place(self, entries: Iterable[str], root: Path, own: Mapping[str, str]) -> Placed:
        """Put these in a checkout that has the files `own`, which take precedence."""
        placed = Placed()
        for link in root.parent.iterdir():
            if link.is_symlink() and os.readlink(link) == self.path(f"../{link.name}"):
                link.unlink()
        for entry in entries:
            source = self.path(entry)
            if not os.path.exists(source) or any(p in own for p in (entry, *_parents(entry))):
                continue
            if (files := self.small(entry)) is not None:
                for path in files.keys() - own.keys():
                    self.copy(path, root)
                    placed.files[path] = files[path]
            elif self._link(entry, root, own):
                placed.files[entry] = self.token(entry)
                placed.linked.append(os.path.realpath(source))
        return placed

    def copy(self, path: str, root: Path) -> None:
        if path.endswith("/"):
            make_folders(root, PurePosixPath(path))
            return
        make_folders(root, PurePosixPath(path).parent)
        remove(root / path)
        shutil.copy(self.path(path), root / path)
        os.utime(root / path, (_LONG_AGO, _LONG_AGO))

    def _link(self, entry: str, root: Path, own: Mapping[str, str]) -> bool:
        if entry.startswith("../"):
            if os.path.lexists(root / entry):
                return False
        elif any(path.startswith(f"{entry}/") for path in own):
            return False
        else:
            make_folders(root, PurePosixPath(entry).parent)
            remove(root / entry)
        (root / entry).symlink_to(self.path(entry))
        return True


def _parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _walk(path: str) -> Iterator[str]:
    """Lazily, since a data set may have millions of files."""
    if os.path.islink(path) or not os.path.isdir(path) or not os.access(path, os.R_OK | os.X_OK):
        yield path
        return
    yield f"{path}/"
    with os.scandir(path) as listing:
        for entry in listing:
            if not _IS_LITTER(entry.name):
                yield from _walk(entry.path)


def _listed(git: Git, tree: str, prefix: str) -> Iterator[str]:
    """What git ignores, and the untracked folders, here and in submodules."""
    others = ("ls-files", "-z", "--others", "--directory", "--exclude-standard")
    ignored, untracked = (git.ask(*others, *more) or "" for more in (("--ignored",), ()))
    folders = [path for path in untracked.split("\0") if path.endswith("/")]
    yield from (prefix + path.rstrip("/") for path in (*ignored.split("\0")[:-1], *folders))
    if os.path.exists(os.path.join(tree, prefix, ".gitmodules")):
        for row in (git.ask("ls-files", "-z", "--stage") or "").split("\0"):
            path = prefix + row.partition("\t")[2]
            if row.startswith("160000") and os.path.exists(f"{tree}/{path}/.git"):
                yield from _listed(Git(f"{tree}/{path}"), tree, f"{path}/")
