"""Whether a file of the user's may have been made from files that differ between commits.

Nothing records how it was made, so this goes by names and mentions. It can only withhold an answer.
"""

import os
import re
from collections.abc import Collection

from bireme_bisect.git.products import is_binary, is_build_folder
from bireme_bisect.git.repository import Repository

COMPILED = re.compile(
    r"\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|inl|pyx|pxd|pxi|rs|go|f|f90|hip|zig|java|scala|kt)$", re.I
)
# It says which commit was built, and nothing of what that does.
_STAMP = re.compile(r"version|(build|git)_?(info|hash|sha|rev)|\.(egg|dist)-info/", re.I)
_PROSE = re.compile(r"\.(md|rst)$|(^|/)(\.git|README|NEWS|CHANGE|HISTORY|LICEN[CS]E|docs?/)")
_RECIPE = re.compile(r"(^|/)((GNU)?[Mm]akefile|CMakeLists\.txt|meson\.build|setup\.py)$|\.mk$")
_WRITES = re.compile(
    r"""["']w[bt+]?["']|\s(>|-o\b)|write|save|dump|\bout(put)?(\b|_)|to_\w+\(|\bcp\b""", re.I
)
_HEAD = 1 << 16


def is_stamp(path: str) -> bool:
    return bool(_STAMP.search(path))


def is_prose(path: str) -> bool:
    return bool(_PROSE.search(path))


def is_script(path: str) -> bool:
    return path.endswith((".py", ".sh")) or os.access(path, os.X_OK)


def changed_source(
    repository: Repository, path: str, changed: Collection[str], *, ignored: bool = True
) -> str | None:
    """One of `changed` that the file at `path` in the user's tree seems to be made from.

    A file that git does not ignore is most often the user's test, which mentions what it tests.
    """
    changed = sorted(name for name in changed if not is_prose(name))
    if not changed or is_stamp(path):
        return None
    tree = repository.tree or ""
    alike = max(
        (name for name in changed if _named_after(path, name)),
        key=lambda name: len(os.path.commonpath([path, name])),
        default=None,
    )
    if is_binary(f"{tree}/{path}"):
        return next(filter(COMPILED.search, changed), None) or alike
    if is_script(f"{tree}/{path}") and is_build_folder(f"{tree}/{path.partition('/')[0]}"):
        return alike or changed[0]
    makers = _makers(repository, os.path.basename(path))
    texts = [_head(f"{tree}/{name}") for name in (*([path] if ignored else []), *makers)]
    words = {word for text in texts for word in re.findall(r"[\w.-]+", text) if "." in word}
    named = (name for name in changed if name in makers or os.path.basename(name) in words)
    return alike or next(named, None)


def _named_after(path: str, source: str) -> bool:
    """As net_pb2.py is after net.proto. Data is often named like the script that reads it."""
    if source.endswith((".py", ".sh")):
        return os.path.basename(source) == os.path.basename(path)
    prefixed = path.endswith(".py") and _stem(path).startswith(f"{_stem(source)}_")
    return prefixed or _stem(path) == _stem(source)


def _stem(path: str) -> str:
    return os.path.basename(path).lstrip("._").partition(".")[0]


def _makers(repository: Repository, name: str) -> set[str]:
    """The tracked files that seem to write a file of this name."""
    found = repository.git.ask("grep", "-z", "-I", "--no-color", "-F", "-e", name) or ""
    rows = (row.partition("\0") for row in found.split("\n"))
    return {
        path
        for path, _, line in rows
        if not is_prose(path) and (_RECIPE.search(path) or _WRITES.search(line))
    }


def _head(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read(_HEAD))
    except OSError:
        return ""
