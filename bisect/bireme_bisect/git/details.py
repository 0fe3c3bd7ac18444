"""What a report says about a commit."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from bireme_bisect.git.command import without_credentials
from bireme_bisect.git.repository import Repository

_PULL_REQUEST = re.compile(
    r"\AMerge pull request #(\d+)|\A.*\(#(\d+)\)$|^See merge request \S*!(\d+)$", re.MULTILINE
)
_REMOTE = re.compile(
    r"(?:https?://|ssh://git@|git@)(github\.com|gitlab\.com)[:/]([\w./-]+?)(?:\.git)?/?"
)
_MOST_FILES = 1000


@dataclass(frozen=True)
class CommitDetails:
    commit: str
    subject: str
    author: str
    # ISO 8601.
    date: str
    # Changed against the first parent. Only the first thousand are listed.
    files: tuple[str, ...] = ()
    file_count: int = 0
    pull_request: int | None = None
    pull_request_url: str | None = None
    url: str | None = None
    parents: tuple[str, ...] = ()


def describe(repository: Repository, commit: str) -> CommitDetails:
    shown = repository.git.run(
        "rev-list", "-1", "--encoding=UTF-8", "--format=%x00%P%x00%aN%x00%aI%x00%s%x00%B", commit
    )
    _, parents, author, date, subject, message = _readable(shown).split("\0", 5)
    against = [*parents.split()[:1], commit]
    changed = repository.git.ask(
        "diff-tree", "-r", "-z", "--root", "--no-commit-id", "--name-only", *against
    )
    files = _readable(changed or "").split("\0")[:-1]
    match = _PULL_REQUEST.search(message)
    number = int(next(filter(None, match.groups()))) if match else None
    remote = _REMOTE.fullmatch(without_credentials(repository.origin() or ""))
    site = f"https://{remote[1]}/{remote[2]}" if remote else None
    pulls = "pull" if remote and remote[1] == "github.com" else "-/merge_requests"
    return CommitDetails(
        commit,
        subject,
        author,
        date,
        tuple(files[:_MOST_FILES]),
        len(files),
        number,
        f"{site}/{pulls}/{number}" if site and number else None,
        f"{site}/commit/{commit}" if site else None,
        tuple(parents.split()),
    )


def subjects(repository: Repository, commits: Sequence[str]) -> dict[str, str]:
    found = {}
    for start in range(0, len(commits), 1000):
        shown = repository.git.run(
            *("rev-list", "--no-walk", "--encoding=UTF-8", "--format=%s%x00"),
            *commits[start : start + 1000],
        )
        for row in _readable(shown).split("\0")[:-1]:
            header, _, subject = row.lstrip("\n").partition("\n")
            found[header.removeprefix("commit ")] = subject
    return found


def _readable(text: str) -> str:
    return os.fsencode(text).decode(errors="replace")
