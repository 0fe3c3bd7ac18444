"""A commit's files, as the launcher takes them."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Checkout:
    """A folder of ours that holds one commit, and that nobody else uses while a run lasts.

    The launcher deletes whatever else it finds there, `.git` apart, and puts back what this
    commit's setup wrote. So whoever fills the folder must not clean it, or builds start afresh.
    """

    root: str
    commit: str
    # The repository's path or URL: builds are shared between checkouts of one project only.
    project: str
    # Each file and symbolic link that belongs there, those of submodules and pins too, by its
    # relative path. The value is any text that changes whenever the content or the mode does.
    files: Mapping[str, str]
