"""What each commit of a range changes, read in bulk."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bireme_bisect.git.repository import Repository

_AT_ONCE = 100
_MOST_TEXT = 200_000
_COMMIT = re.compile(r"\0([0-9a-f]{40,64})\0")
_COUNTS = re.compile(r"^(\d+|-)\t(\d+|-)\t(.+)$", re.MULTILINE)


@dataclass(frozen=True)
class Changed:
    commit: str
    message: str
    # The lines added and removed in each file. A binary or very large file counts one.
    files: Mapping[str, int]
    # The start of its diff, without context.
    diff: str


def read_changes(
    repository: Repository, commits: Sequence[str], *, first_parent: bool = False
) -> Iterator[Changed]:
    """A merge changes nothing, unless under `first_parent` it stands for its branch."""
    git = repository.git.with_settings({"core.quotePath": "false", "core.bigFileThreshold": "512k"})
    for start in range(0, len(commits), _AT_ONCE):
        lines = "".join(f"{commit}\n" for commit in commits[start : start + _AT_ONCE])
        if first_parent:
            rows = git.run("rev-list", "--no-walk=unsorted", "--parents", "--stdin", stdin=lines)
            lines = "".join(" ".join(row.split()[:2]) + "\n" for row in rows.splitlines())
        shown = git.read(
            *("diff-tree", "--stdin", "-r", "--root", "--always", "--numstat", "-p", "-U0"),
            *("--encoding=UTF-8", "--format=%x00%H%x00%B%x00"),
            stdin=lines,
        )
        _, *parts = _COMMIT.split(shown.decode(errors="replace"))
        for commit, text in zip(parts[::2], parts[1::2], strict=True):
            message, _, rest = text.partition("\0")
            counts, _, diff = rest.partition("\ndiff --git ")
            files = {
                path: 1 if added == "-" else int(added) + int(removed)
                for added, removed, path in _COUNTS.findall(counts)
            }
            yield Changed(commit, message, files, diff[:_MOST_TEXT])
