"""A few checkouts for each project, at stable paths, moved from commit to commit."""

import itertools
import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path, PurePosixPath

from filelock import FileLock, Timeout

from bireme_bisect.check import Check
from bireme_bisect.git.command import GitError, Unfaithful
from bireme_bisect.git.listing import Entry, Listing
from bireme_bisect.git.notes import Notes
from bireme_bisect.git.overlay import OUR_FOLDER, Overlay, make_folders
from bireme_bisect.git.patch_check import check_patches
from bireme_bisect.git.patching import Patcher
from bireme_bisect.git.repository import Repository, folder_name, plain_name
from bireme_bisect.git.storage import forget_storage
from bireme_bisect.git.submodules import SubmoduleSources, wanted_submodules
from bireme_bisect.git.worktree import Worktree
from bireme_launcher.protocol.checkout import Checkout
from bireme_launcher.store.files import remove
from bireme_launcher.store.private import private_folder

_UNUSED_FOR = 30 * 24 * 3600


class CheckoutPool:
    def __init__(self, repository: Repository, overlay: Overlay, home: Path) -> None:
        self.repository = repository
        self.overlay = overlay
        self.home = home.resolve()
        self.folder = self.home / "checkouts" / folder_name(repository.name)
        self.submodules = SubmoduleSources(home)
        self.notes = Notes(
            Path(overlay.folder, OUR_FOLDER, "notes.json") if overlay.folder else None
        )
        self.patcher = (
            Patcher(repository, overlay.patches, overlay.folder, home) if overlay.patches else None
        )

    def checkout_check(self) -> Check:
        """What the checkouts so far lacked, in this session or an earlier one."""
        if gaps := self.notes.about("gap "):
            return Check("checkout", "unchecked", " ".join(gaps))
        detail = "Each commit was checked out with the repository's own settings and attributes."
        return Check("checkout", "ok", detail)

    def patch_check(
        self, culprits: Mapping[str, Sequence[str]], read: Collection[str] | None = None
    ) -> Check | None:
        """`culprits` gives each one's parents. None if there is no patch.

        `read` is every file of the checkout that the runs and their builds read, if that is known.
        A change to any other explains nothing.
        """
        if self.patcher is None:
            return None
        applied = [int(number) for number in self.notes.about("applied ")]
        try:
            return check_patches(self.patcher, culprits, applied, read)
        except GitError as error:
            detail = f"Whether a patch explains the change is unknown: {error.message}"
            return Check("patches", "unchecked", detail)

    @contextmanager
    def lease(self) -> Iterator["Lease"]:
        """The first checkout that no other slot or bisect is using."""
        private_folder(self.folder.parent)
        self.folder.mkdir(exist_ok=True)
        for number in itertools.count():
            lock = FileLock(self.folder / f"{number}.lock", thread_local=False)
            with suppress(Timeout):
                lock.acquire(blocking=False)
                break
        try:
            with closing(Lease(self, self.folder / str(number))) as lease:
                _forget_unused(self.folder.parent)
                forget_storage(self.home, _UNUSED_FOR)
                yield lease
        finally:
            lock.release()


class Lease:
    def __init__(self, pool: CheckoutPool, folder: Path) -> None:
        self._pool = pool
        # Some builds go by the name of the folder that they are in.
        self.root = folder / plain_name(pool.repository.name)
        self._trees: dict[tuple[Path, str], Worktree] = {}
        self._placed: dict[str, tuple[int, ...]] = {}
        self._reverts: dict[tuple[str, str], str] = {}
        stamp = folder / "overlay"
        self.root.mkdir(parents=True, exist_ok=True)
        # An overlay's files carry an old date, so a build would not notice that they changed.
        if stamp.exists() and stamp.read_text() != pool.overlay.digest:
            with suppress(GitError):
                self._top().clean()
        stamp.write_text(pool.overlay.digest)

    def move(self, commit: str, *, reverting: str | None = None) -> Checkout:
        """Raises GitError for a commit that cannot be checked out."""
        if reverting is not None:
            if (commit, reverting) not in self._reverts:
                self._reverts[commit, reverting] = self._top().revert(reverting, commit)
            commit = self._reverts[commit, reverting]
        try:
            tracked = self._fill_top(commit)
        except (GitError, OSError) as error:
            if reverting is not None or isinstance(error, Unfaithful):
                raise
            # The last job may have damaged the folder; a second failure is the commit's own.
            self._start_afresh()
            tracked = self._fill_top(commit)
        files, ours = self._pool.overlay.over(tracked)
        for path in ours:
            if self._placed.get(path) != _stamp(self.root / path):
                self._pool.overlay.place(path, self.root)
                self._placed[path] = _stamp(self.root / path)
        return Checkout(str(self.root), commit, self._pool.repository.name, files)

    def close(self) -> None:
        while self._trees:
            self._trees.popitem()[1].close()

    def _start_afresh(self) -> None:
        self.close()
        remove(self.root)
        self._reverts.clear()

    def _top(self) -> Worktree:
        return self._tree(self.root, self.root / ".git", self._pool.repository)

    def _tree(self, root: Path, git_dir: Path, source: Repository) -> Worktree:
        key = git_dir, source.git_dir
        if key not in self._trees:
            self._trees[key] = Worktree(root, git_dir, source, self._pool.home, self._note_gap)
        return self._trees[key]

    def _note_gap(self, topic: str, text: str) -> None:
        self._pool.notes.add(f"gap {topic}", text)

    def _fill_top(self, commit: str) -> dict[str, str]:
        tree, patcher = self._top(), self._pool.patcher
        changes: dict[str, Entry | None] = {}
        for number, effect in enumerate(
            patcher.effects(commit, tree.listing(commit)) if patcher else ()
        ):
            changes.update(effect.changes)
            if effect.state == "applied":
                self._pool.notes.add(f"applied {number}", str(number))
        return self._fill(tree, tree.move(commit, changes))

    def _fill(self, tree: Worktree, listing: Listing) -> dict[str, str]:
        """The files of a tree that has moved, and those of its submodules once they have."""
        if not listing.submodules:
            return listing.files
        files = dict(listing.files)
        declared = wanted_submodules(tree.git, listing, tree.source.tree)
        for path, pinned in listing.submodules.items():
            if path not in declared:
                continue
            source = self._pool.submodules.find(tree.source, declared[path], pinned)
            if source is None:
                self._note_gap(f"submodule {path}", f"Submodule {path} is left empty.")
                continue
            make_folders(tree.root, PurePosixPath(path))
            root = tree.root / path
            git_dir = self.root / ".git/modules" / folder_name(f"{source.git_dir}:{root}")
            remove(root / ".git")
            (root / ".git").write_bytes(os.fsencode(f"gitdir: {os.path.relpath(git_dir, root)}\n"))
            inner = self._tree(root, git_dir, source)
            below = self._fill(inner, inner.move(pinned))
            files.update((f"{path}/{name}", content) for name, content in below.items())
        return files


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.lstat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _forget_unused(checkouts: Path) -> None:
    for stamp in checkouts.glob("*/*/overlay"):
        with suppress(OSError, Timeout):
            if time.time() - stamp.stat().st_mtime > _UNUSED_FOR:
                with FileLock(f"{stamp.parent}.lock", timeout=0):
                    remove(stamp.parent)
