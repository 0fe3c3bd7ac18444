"""What Python 3.10 lacks. Nodes have only the standard library, so no package can supply it."""

import contextlib
import enum
import fnmatch
import hashlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

__all__ = ["Self", "StrEnum", "dataclass_transform", "glob_with_hidden", "sha256_of_file"]

if TYPE_CHECKING:
    from _typeshed import StrPath
    from typing_extensions import Self, dataclass_transform
else:
    # These mean something only to a type checker.
    Self = Any

    def dataclass_transform(**options):
        return lambda decorated: decorated


class StrEnum(str, enum.Enum):
    def __str__(self) -> str:
        return str(self.value)


def glob_with_hidden(folder: str, pattern: str) -> Iterator[str]:
    """The paths that match, joined to `folder`. Wildcards, and `**`, match a leading dot too."""
    part, slash, rest = pattern.partition("/")
    if part == "**":
        for parent, _, _ in os.walk(folder, followlinks=True):
            yield from glob_with_hidden(parent, rest if slash else "*")
        return
    names = [part or ("/" if slash else "")]
    if set(part) & set("*?["):
        names = []
        with contextlib.suppress(OSError):
            names = fnmatch.filter(os.listdir(folder), part)
    for path in (os.path.join(folder, name) for name in names):
        if slash:
            yield from glob_with_hidden(os.path.join(path, ""), rest.lstrip("/"))
        elif os.path.lexists(path):
            yield path


def sha256_of_file(path: "StrPath") -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 18):
            digest.update(block)
    return digest.hexdigest()
