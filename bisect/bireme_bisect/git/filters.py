"""Running the user's smudge filters, once the files that they may need are in place."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bireme_bisect.git.command import Git, GitError, Unfaithful, nul_separated
from bireme_bisect.git.config import Config
from bireme_bisect.git.listing import Listing
from bireme_bisect.git.repository import Repository
from bireme_launcher.store.files import remove

# Is told a topic, and how a checkout falls short of the commit's real files.
Gap = Callable[[str, str], None]


def smudge_command(config: Config, name: str) -> str | None:
    """None if the filter leaves a file as it is stored."""
    command = config.get(f"filter.{name}.process") or config.get(f"filter.{name}.smudge")
    return None if command in ("", "cat") else command


def rewrite(git: Git, paths: Sequence[str]) -> None:
    """Write these files from the index, even if git believes that they are up to date."""
    for path in paths:
        remove(os.path.join(git.folder, path))
    git.run("checkout-index", "--force", "--index", "-z", "--stdin", stdin=nul_separated(paths))


def smudge(git: Git, source: Repository, name: str, paths: Sequence[str], gap: Gap) -> None:
    """Git would pass over the failure of a filter that is not `required`, and leave the blob."""
    try:
        rewrite(git.with_settings({f"filter.{name}.required": "true"}), paths)
    except GitError as error:
        if not source.config.enabled(f"filter.{name}.required") and _unfiltered(source, paths):
            rewrite(git, paths)
            gap(
                f"filter {name}",
                f"The filter {name} fails, so its files are as git stores them, as yours are.",
            )
            return
        # The command may hold a password.
        command = " ".join((smudge_command(source.config, name) or "").split())
        reason = error.message.partition(": ")[2].replace(command, name)
        raise Unfaithful(f"the git filter {name} failed: {reason}") from None


def _unfiltered(source: Repository, paths: Sequence[str]) -> bool:
    """Whether the user has some of these files, and all as they are stored."""
    theirs = [path for path in paths if source.tree and os.path.isfile(f"{source.tree}/{path}")]
    return bool(theirs) and all(
        source.git.ask("hash-object", "--no-filters", "--", path)
        == source.git.ask("rev-parse", "--verify", "--quiet", f":0:{path}")
        for path in theirs
    )


@contextmanager
def users_other_files(root: Path, source: Repository, listing: Listing) -> Iterator[None]:
    """Link to what the user's tree has beside the commit's files: a filter's script, or its key."""
    links = []
    try:
        for folder in listing.folders if source.tree else ():
            theirs = Path(source.tree or "", folder)
            for name in os.listdir(theirs) if theirs.is_dir() else ():
                path = os.path.join(folder, name)
                if name in (".git", ".gitattributes", "__pycache__") or listing.entry(path):
                    continue
                if path not in listing.folders and not os.path.lexists(root / path):
                    (root / path).symlink_to(theirs / name)
                    links.append(root / path)
        yield
    finally:
        for link in links:
            link.unlink(missing_ok=True)
