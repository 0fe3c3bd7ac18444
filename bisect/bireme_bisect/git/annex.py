"""Files kept by git-annex. Its filter leaves them to a hook, which a checkout does not run."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from bireme_bisect.git.command import Unfaithful
from bireme_bisect.git.repository import Repository

# A locked file is a link to its object, and an unlocked one is stored as a line that names it.
_NAMED = re.compile(rb"(?:(?:\.\./)*\.git|)/annex/objects/(?:[^\n]*/)?([^/\n]+)\n?")
_LONGEST = 1024
_DIGITS = "0123456789zqjxkmvwgpfZQJXKMVWGPF"


def fill(root: Path, source: Repository, paths: Iterable[str]) -> tuple[list[str], list[str]]:
    """Returns the files that were given their content, and those that the user lacks too."""
    filled, missing = [], []
    for path in paths:
        if (key := _key(root / path)) is None:
            continue
        content = Path(source.common_dir, "annex/objects", _folders(key), key, key)
        if not content.is_file():
            if _has_content(source, path):
                raise Unfaithful(f"git-annex has no copy here of this version of {path}")
            missing.append(path)
        elif not (root / path).is_symlink():
            shutil.copyfile(content, root / path)
            filled.append(path)
    return filled, missing


def _has_content(source: Repository, path: str) -> bool:
    if source.tree is None:
        return False
    theirs = Path(source.tree, path)
    return theirs.is_file() and (theirs.is_symlink() or _key(theirs) is None)


def _key(path: Path) -> str | None:
    if path.is_symlink():
        text = os.fsencode(os.readlink(path))
    else:
        text = path.read_bytes() if path.stat().st_size <= _LONGEST else b""
    return os.fsdecode(found[1]) if (found := _NAMED.fullmatch(text)) else None


def _folders(key: str) -> str:
    """The two in which git-annex keeps the key's object."""
    word = int.from_bytes(
        hashlib.md5(os.fsencode(key), usedforsecurity=False).digest()[:4], "little"
    )
    a, b, c, d = (_DIGITS[word >> 6 * place & 31] for place in range(4))
    return f"{b}{a}/{d}{c}"
