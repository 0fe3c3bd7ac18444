"""The `.git` of a checkout. It behaves as the user's does, and writes nothing to theirs.

It is written by hand: a clone would copy objects, and `git worktree` writes to the source.
"""

import hashlib
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bireme_bisect.git.command import Git, quoted
from bireme_bisect.git.config import Setting, config_text
from bireme_bisect.git.repository import Repository, is_url
from bireme_bisect.git.storage import Storage
from bireme_launcher.store.files import remove
from bireme_launcher.store.private import private_folder

# Every setting of the user's holds in a checkout, but for those that describe their own folder.
_OF_THEIR_FOLDER = re.compile(r"(include|includeif|extensions)\..*|core\.worktree")
_OURS = {
    "core.repositoryformatversion": "1",
    "core.bare": "false",
    "core.logallrefupdates": "false",
    "core.sharedrepository": "false",
    "core.hookspath": "/dev/null",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "lfs.storage": "lfs",
    # The whole commit is there, and no change that a job made to it is overlooked.
    "core.sparsecheckout": "false",
    "core.ignorestat": "false",
    "core.ignorecase": "false",
    "core.filemode": "true",
    "core.trustctime": "true",
    "core.checkstat": "default",
    "core.fsmonitor": "false",
    "core.splitindex": "false",
    "rerere.enabled": "false",
}
_COPIED = ("info/attributes", "info/exclude", "shallow")
# What git itself keeps in its directory. Anything else there may be a filter's.
_GITS_OWN = re.compile(
    r"[A-Z_]*(HEAD|MSG)|(AUTO_)?MERGE(_[A-Z]+)?|BISECT_.*|config(\.worktree)?|index|sharedindex\..*"
    r"|objects|refs|reftable|packed-refs|shallow|logs|info|modules|worktrees|branches|description"
    r"|commondir|gitdir|locked|rr-cache|rebase-.*|sequencer|lfs|gc\..*|fsmonitor.*|.*\.lock"
    r"|info/(attributes|exclude|grafts|refs|sparse-checkout)|bireme-.*"
)
_MOST_COPIED_FILES = 1000
_MOST_COPIED_BYTES = 2**24


class GitDirectory:
    def __init__(self, root: Path, path: Path, source: Repository, storage: Storage) -> None:
        self.path = path
        self._source, self._storage = source, storage
        # Settings and a filter's keys may be secrets, so they stay in memory.
        self._secrets = _memory() / hashlib.sha256(os.fsencode(path)).hexdigest()[:20]
        git = storage.serving(Git(str(root), (f"--git-dir={path}", "--work-tree=.")))
        if not source.config.general:
            git = git.with_variables({"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": "/dev/null"})
        self.git = git
        self._lent = False
        # The files that decide what a checkout writes. None for one that must not exist.
        self._rules: dict[str, bytes | None] = {}
        self._borrow()

    def _borrow(self) -> None:
        source = self._source
        for folder in ("objects/info", "refs/heads", "refs/tags", "info", "lfs"):
            (self.path / folder).mkdir(parents=True, exist_ok=True)
        self.close()
        # Tags let `git describe`, and so many builds, work in the checkout.
        refs = source.git.run(
            *("for-each-ref", "--format=%(objectname) %(refname)"),
            *("refs/tags", "refs/remotes", "refs/heads", "refs/replace"),
        )
        self._write("packed-refs", refs + "\n" if refs else "")
        self._write("objects/info/alternates", quoted(str(self._storage.objects)) + "\n")
        settings = {"include.path": str(self._secrets / "config"), **_OURS}
        if source.config.object_format != "sha1":
            settings["extensions.objectformat"] = source.config.object_format
        self._rules["config"] = os.fsencode(config_text(settings.items()))
        if not (self.path / "HEAD").exists():
            self._write("HEAD", "ref: refs/heads/bireme-none\n")
        for name in _COPIED:
            theirs = Path(source.common_dir, name)
            self._rules[name] = theirs.read_bytes() if theirs.is_file() else None

    def _write(self, name: str, text: str) -> None:
        (self.path / name).write_bytes(os.fsencode(text))

    def prepare(self) -> None:
        """Call it before each use: a job may change a setting, and a logout empty the memory."""
        self._storage.prepare()
        for name, content in self._rules.items():
            path = self.path / name
            if content != (path.read_bytes() if path.is_file() else None):
                remove(path)
                if content is not None:
                    path.write_bytes(content)
        # Only we use this folder, so a lock is the remnant of a killed process.
        for lock in ("index.lock", "HEAD.lock"):
            (self.path / lock).unlink(missing_ok=True)
        if (self._secrets / "config").exists():
            return
        self.close()
        private_folder(self._secrets.parent)
        (self._secrets / "logs").mkdir(parents=True)
        self._link("lfs/objects", self._storage.lfs_objects)
        # Git LFS logs the remote's URL and the environment.
        self._link("lfs/logs", self._secrets / "logs")
        (self._secrets / "config").write_bytes(os.fsencode(config_text(self._inherited())))

    def _inherited(self) -> Iterator[Setting]:
        source, config = self._source, self._source.config
        for key, value in config.settings[config.general :]:
            if re.fullmatch(r"remote\..*\.url", key):
                folder = os.path.join(source.git.folder, value)
                local = not is_url(value) and os.path.exists(folder)
                yield key, os.path.realpath(folder) if local else value
            elif not _OF_THEIR_FOLDER.fullmatch(key):
                yield key, value
        for key in ("core.attributesfile", "core.excludesfile"):
            if (path := config.get(key)) and not path.startswith(("/", "~", "%")):
                yield key, os.path.join(source.git.folder, path)
        for remote in config.promisors:
            yield f"remote.{remote}.promisor", "true"
        # Git LFS asks the remote of the current branch, and a checkout is on none.
        if len(remotes := config.names("remote")) > 1:
            branch = source.git.ask("symbolic-ref", "--quiet", "--short", "HEAD")
            if (followed := config.get(f"branch.{branch}.remote")) in remotes:
                yield "remote.lfsdefault", followed

    def lend_filter_state(self) -> None:
        """Supply what filters keep in the user's git directory, such as git-crypt's keys."""
        if self._lent:
            return
        self._lent = True
        theirs = {
            str(path.relative_to(base)): path
            for base in (Path(self._source.common_dir), Path(self._source.git_dir))
            for path in (*base.glob("*"), *base.glob("info/*"))
        }
        for name, path in theirs.items():
            if not _GITS_OWN.fullmatch(name):
                copy = self._secrets / "state" / name
                copy.parent.mkdir(parents=True, exist_ok=True)
                # A filter that needs what cannot be read fails, and says so.
                with suppress(OSError):
                    _copy_if_small(path, copy, split=True)
                self._link(name, copy)

    def _link(self, name: str, target: Path) -> None:
        remove(self.path / name)
        (self.path / name).symlink_to(target)

    def close(self) -> None:
        self._lent = False
        remove(self._secrets)
        for path in (*self.path.glob("*"), *self.path.glob("info/*"), self.path / "lfs/logs"):
            if path.is_symlink():
                path.unlink()


def _memory() -> Path:
    base = "/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir()
    return Path(base, f"bireme-git-{os.geteuid()}")


def _copy_if_small(source: Path, target: Path, *, split: bool) -> None:
    """A filter may write to its state. A store of large files is only linked."""
    below = itertools.islice(source.rglob("*"), _MOST_COPIED_FILES + 1)
    sizes = [path.lstat().st_size for path in (source, *below)]
    if len(sizes) <= _MOST_COPIED_FILES and sum(sizes) <= _MOST_COPIED_BYTES:
        if source.is_dir():
            shutil.copytree(source, target, ignore_dangling_symlinks=True)
        else:
            shutil.copy2(source, target)
    elif split and source.is_dir():
        target.mkdir()
        for child in source.iterdir():
            _copy_if_small(child, target / child.name, split=False)
    else:
        target.symlink_to(source)
