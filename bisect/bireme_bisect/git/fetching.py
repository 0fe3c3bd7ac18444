"""Fetching into our storage from the user's remotes.

Git runs in their repository for this, where a relative URL, key or helper means what they meant.
"""

from collections.abc import Iterable

from bireme_bisect.git.command import Git, GitError, Unfaithful
from bireme_bisect.git.repository import Repository
from bireme_bisect.git.storage import Storage

# Of the repository, this changes no ref and no other file.
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--recurse-submodules=no")


def complete(repository: Repository, storage: Storage, commit: str) -> None:
    """Fetch those of the commit's files that a partial clone lacks."""
    if not repository.config.promisors:
        return
    git = repository.git_storing_in(storage)
    git = git.with_settings({"fetch.negotiationAlgorithm": "noop"})
    reason = "its remote does not have them"
    with storage.fetching():
        missing = _missing(git, commit)
        for remote in repository.config.promisors:
            try:
                # A tree that arrives may name more that is missing.
                asked: list[str] = []
                while missing and missing != asked:
                    asked = missing
                    git.run(*_FETCH, "--filter=blob:none", "--stdin", remote, stdin=_lines(asked))
                    missing = _missing(git, commit)
            except GitError as error:
                reason = error.message.partition(": ")[2]
    if missing:
        raise Unfaithful(
            f"{repository.name} is a partial clone that lacks files of {commit[:7]}, and they "
            f"cannot be fetched: {reason}"
        )


def _missing(git: Git, commit: str) -> list[str]:
    rows = git.run("rev-list", "--objects", "--no-walk", "--missing=print", commit).split("\n")
    return sorted(row[1:] for row in rows if row.startswith("?"))


def _lines(words: Iterable[str]) -> str:
    return "".join(f"{word}\n" for word in words)


def obtain(repository: Repository, storage: Storage, commit: str) -> bool:
    """Whether the repository has the commit, or one of its remotes gave it."""
    git = repository.git_storing_in(storage).with_variables({"GIT_TERMINAL_PROMPT": "0"})
    with storage.fetching():
        return git.ask("cat-file", "-e", f"{commit}^{{tree}}") is not None or any(
            git.ask(*_FETCH, "--", remote, commit) is not None
            for remote in repository.config.names("remote")
        )
