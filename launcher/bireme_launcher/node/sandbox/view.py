"""The file system as a traced process sees it, which may be through mounts that we lack."""

import os
import stat
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")

_MOST_LINKS = 40
_MOST_FOLDERS = 50_000


def innermost(folders: Mapping[str, T], path: str) -> tuple[T, str] | None:
    """The value of the deepest of `folders` that is or holds `path`, and the rest of `path`."""
    folder = path
    while folder:
        if folder in folders:
            return folders[folder], path[len(folder) :]
        folder = folder.rpartition("/")[0]
    return None


class View:
    """Paths are absolute, and "" is the root. A mode of 0 means that nothing is there."""

    def __init__(self, root: int) -> None:
        self._root = root
        self._folders: dict[str, str] = {}

    def forget(self) -> None:
        """A link or a folder is about to change."""
        self._folders.clear()

    def resolve(self, path: str, *, follow: bool = True, links: int = 0) -> tuple[str, int]:
        """The real path and its mode. The kernel would follow an absolute link into our view."""
        if not path:
            return "", stat.S_IFDIR
        folder, _, name = path.rpartition("/")
        if (parent := self._folders.get(folder)) is None:
            parent, mode = self.resolve(folder, links=links)
            if not stat.S_ISDIR(mode):
                return os.path.normpath(f"{parent}/{name}"), 0
            if len(self._folders) > _MOST_FOLDERS:
                self.forget()
            self._folders[folder] = parent
        if name in ("", ".", ".."):
            return parent.rpartition("/")[0] if name == ".." else parent, stat.S_IFDIR
        real = f"{parent}/{name}"
        if real == "/proc":  # its links would be our own
            return real, 0
        try:
            mode = os.lstat(real[1:], dir_fd=self._root).st_mode
            if not (follow and stat.S_ISLNK(mode)) or links > _MOST_LINKS:
                return real, mode
            target = os.readlink(real[1:], dir_fd=self._root)
        except OSError:
            return real, 0
        return self.resolve(target if target[0] == "/" else f"{parent}/{target}", links=links + 1)

    def writable(self, real: str) -> bool:
        return os.access(f".{real}", os.W_OK, dir_fd=self._root)

    def empty(self, real: str) -> bool:
        with os.scandir(f"/proc/self/fd/{self._root}{real}") as entries:
            return next(entries, None) is None

    def interpreter(self, real: str) -> str | None:
        """What a script's first line names. The kernel loads that without a call."""
        try:
            file = os.open(real[1:], os.O_RDONLY | os.O_NONBLOCK, dir_fd=self._root)
            with open(file, "rb", buffering=0) as script:
                start = script.read(256)
        except OSError:
            return None
        words = start[2:].split(b"\n")[0].split() if start.startswith(b"#!") else []
        return os.fsdecode(words[0]) if words and words[0].startswith(b"/") else None
