"""Telling the user's own build from their data, among the files that git ignores."""

import itertools
import os
import re

from bireme_bisect.git.repository import Repository

_BUILD_FOLDER = re.compile(r"[._]?(build|dist|install)([-_.].*)?|.*[-_]build(-.*)?|bazel-.*", re.I)
_PRODUCT = re.compile(r".*\.(so(\.[\d.]+)?|a|o|jar|whl)|Makefile|build\.ninja|CMakeCache\.txt")
_SCRIPT = re.compile(r".*\.(sh|py|pl|rb|js|h)")
# A data set may have millions of files.
_MOST_FOLDERS = 300
_MOST_FILES = 300


def is_data(repository: Repository, path: str, *, scripts: bool = False) -> bool:
    """Whether an existing path that git ignores can serve every commit as it is."""
    parts = os.path.relpath(path, repository.tree).split("/")
    for depth, name in enumerate(parts, 1):
        named = _BUILD_FOLDER.fullmatch(name) and (depth < len(parts) or os.path.isdir(path))
        if named and repository.ignores("/".join(parts[:depth])):
            return False
    return not _holds_products(path, scripts)


def is_build_folder(path: str) -> bool:
    return bool(_BUILD_FOLDER.fullmatch(os.path.basename(path))) and os.path.isdir(path)


def is_binary(path: str) -> bool:
    """Whether it is a compiled program or library."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return path.endswith((".a", ".jar", ".class")) or file.read(4) == b"\x7fELF"


def _holds_products(path: str, scripts: bool) -> bool:
    """Whether it is or holds a program or library, or with `scripts` any code."""
    if not os.path.isdir(path):
        return _is_product(path, scripts)
    folders = [path]
    for folder in itertools.islice(folders, _MOST_FOLDERS):
        try:
            with os.scandir(folder) as entries:
                for entry in itertools.islice(entries, _MOST_FILES):
                    if entry.is_dir(follow_symlinks=False):
                        folders += [] if entry.name == ".git" else [entry.path]
                    elif _is_product(entry.path, scripts):
                        return True
        except OSError:
            continue
    return False


def _is_product(path: str, scripts: bool) -> bool:
    name = os.path.basename(path)
    if _PRODUCT.fullmatch(name) or (scripts and _SCRIPT.fullmatch(name)):
        return True
    if not os.path.isfile(path) or not os.access(path, os.R_OK | os.X_OK):
        return False
    # On some mounts every file is executable.
    with open(path, "rb") as file:
        return file.read(4).startswith((b"#!", b"\x7fELF"))
