"""The commits that `--suspect` names."""

from collections.abc import Sequence
from dataclasses import dataclass

from bireme_bisect.git.command import GitError
from bireme_bisect.git.history import Commits, from_top, listed_commits
from bireme_jobs.errors import InputError


@dataclass(frozen=True)
class Suspect:
    # As the user wrote it. Without `commits` it is a pathspec.
    text: str
    commits: tuple[str, ...] = ()


def find_suspects(commits: Commits, given: Sequence[str]) -> tuple[Suspect, ...]:
    """Revisions are resolved now, since branches move. Raises if one is not in the range."""
    repository = commits.repository
    oldest = commits.older[-1:] or commits.ends.old
    span = (commits.ends.new, *(f"^{end}" for end in oldest))
    inside = set(repository.git.run("rev-list", *span, "--").split()) if given else set()
    suspects = []
    for text in given:
        ends = [end or "HEAD" for end in text.replace("...", "..").split("..")]
        if len(ends) <= 2 and text.strip(".") and all(found := [*map(repository.find, ends)]):
            # People suspect a pull request, of which its merge is the least part.
            merge = len(ends) == 1 and repository.find(f"{found[0]}^2")
            named = listed_commits(
                repository, [f"{found[0]}^..{found[0]}" if merge else text], "--suspect"
            )
            suspect = Suspect(text, tuple(commit for commit in named if commit in inside))
            if not suspect.commits:
                raise InputError(
                    f"--suspect: {text} is not in the range.", "Leave it out, or widen the range."
                )
        elif not _touching(commits, suspect := Suspect(text), span, "-1"):
            raise InputError(
                f'--suspect: "{text}" is neither a revision nor a path that the range changes.',
                "Check the spelling: as in git, paths are relative to the current folder.",
            )
        suspects.append(suspect)
    return tuple(suspects)


def suspected(commits: Commits, suspect: Suspect, *, first_parent: bool) -> set[str]:
    """Those that it names in the range as it is now."""
    span = (commits.ends.new, *(f"^{end}" for end in commits.ends.old))
    walk = "--first-parent" if first_parent else "--no-merges"
    return set(suspect.commits or _touching(commits, suspect, span, walk))


def _touching(commits: Commits, suspect: Suspect, span: Sequence[str], walk: str) -> list[str]:
    path = from_top(suspect.text, commits.prefix)
    try:
        listed = commits.repository.git.run("rev-list", "--full-history", walk, *span, "--", path)
    except GitError as error:
        raise InputError(f"--suspect: {error.message.partition(': ')[2]}") from None
    return listed.split()
