"""A folder's files, folders and links as a listing, and changing a folder to match one."""

import contextlib
import errno
import os
import stat
from pathlib import Path

from bireme_launcher.protocol.files import Item, Listing
from bireme_launcher.store.files import remove

_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def item_at(root: Path, path: str) -> Item | None:
    """None also for a pipe, socket or device, which has no content to keep."""
    full = os.path.join(root, path)
    try:
        status = os.lstat(full)
        if stat.S_ISLNK(status.st_mode):
            target = os.readlink(full)
            # The folder has another path on each machine.
            for top in (root, root.resolve()):
                if Path(os.path.normpath(target)).is_relative_to(top):
                    return Item("link", target=os.path.relpath(target, (top / path).parent))
            inside = Path(os.path.normpath(os.path.join(os.path.dirname(full), target)))
            # A file elsewhere on a node may exist nowhere else, so it counts as its content.
            if inside.is_relative_to(root) or not os.path.isfile(full):
                return Item("link", target=target)
            status = os.stat(full)
    except OSError as error:
        if error.errno in _ABSENT:
            return None
        raise
    mode = status.st_mode & 0o777
    if stat.S_ISDIR(status.st_mode):
        return Item("folder", mode | 0o700)  # we must be able to fill it
    return (
        Item("file", mode, status.st_size, status.st_mtime_ns)
        if stat.S_ISREG(status.st_mode)
        else None
    )


def scan(root: Path) -> Listing:
    found, folders = {}, [""]
    while folders:
        folder = folders.pop()
        # A running job may delete it at any moment. Any other error would hide files.
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            for name in os.listdir(root / folder):
                if item := item_at(root, path := os.path.join(folder, name)):
                    found[path] = item
                    folders += [path] * (item.kind == "folder")
    return found


def put(root: Path, path: str, item: Item, content: Path) -> None:
    """A file's `content` is moved into place, so that nobody ever sees a part of it."""
    target = _reach(root, path)
    is_folder = target.is_dir() and not target.is_symlink()
    if item.kind == "link" or is_folder != (item.kind == "folder"):
        remove(target)
    if item.kind == "folder":
        target.mkdir(exist_ok=True)
        target.chmod(item.mode)
    elif item.kind == "link":
        target.symlink_to(item.target)
    else:
        content.chmod(item.mode)
        os.utime(content, ns=(item.modified, item.modified))
        content.replace(target)


def delete(root: Path, path: str) -> None:
    """A folder stays for as long as it holds what others wrote."""
    if (
        os.path.realpath((root / path).parent)
        != os.path.realpath(root) + f"/{path}".rpartition("/")[0]
    ):
        return  # a link has taken the place of a folder above it
    try:
        os.unlink(root / path)
    except IsADirectoryError:
        with contextlib.suppress(OSError):
            os.rmdir(root / path)
    except OSError as error:
        if error.errno not in _ABSENT:
            raise


def move(root: Path, path: str, to: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        (root / path).replace(_reach(root, to))


def _reach(root: Path, path: str) -> Path:
    """Make real folders down to it, since a link there would lead our write elsewhere."""
    if os.path.isabs(path) or ".." in Path(path).parts:
        raise PermissionError(f"{path} leads out of {root}")
    root.mkdir(parents=True, exist_ok=True)
    for part in Path(path).parts[:-1]:
        root /= part
        if root.is_symlink() or not root.is_dir():
            remove(root)
            root.mkdir()
    return root / Path(path).name
