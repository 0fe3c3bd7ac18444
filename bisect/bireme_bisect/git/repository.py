"""Finding the repository that the user means, and the commits that they name."""

import hashlib
import os
import re
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from bireme_bisect.git.command import Git, GitError, without_credentials
from bireme_bisect.git.config import Config, read_config
from bireme_bisect.git.storage import Storage
from bireme_jobs.errors import InputError
from bireme_launcher.store.entry import home
from bireme_launcher.store.files import remove
from bireme_launcher.store.private import private_folder

_URL = re.compile(r"[a-z][a-z0-9+.-]*://|[^/]+:", re.IGNORECASE)
UNSHALLOW = "Run `git fetch --unshallow --tags` there (in CI, check out the whole history)."
# The URLs as they were given, by their names. A token in one is stored nowhere else.
_FULL_URLS: dict[str, str] = {}


@dataclass(frozen=True)
class Repository:
    # Its path, or its URL without credentials.
    name: str
    git_dir: str
    # Differs from `git_dir` in a linked work tree.
    common_dir: str
    # The user's own files. None for a bare repository or a URL.
    tree: str | None = None

    @cached_property
    def config(self) -> Config:
        """Read once, so that an edit does not change the answers of a running bisect."""
        git, added = self._plain_git, []
        if is_url(self.name):
            # What a clone would have, and on which the user's own settings may depend.
            git = git.with_settings({"remote.origin.url": self.name})
            added = [("remote.origin.url", _FULL_URLS.get(self.name, self.name))]
        return read_config(git, self.common_dir, added)

    @property
    def git(self) -> Git:
        """For questions. It runs no filter, and what it has to fetch goes to our own storage."""
        if self.config.promisors:
            return self.git_storing_in(self.storage(home()))
        return self._plain_git.with_settings(self.config.without_filters())

    def git_storing_in(self, storage: Storage) -> Git:
        settings = self.config.without_filters()
        for remote in self.config.promisors:
            # Where this is missing, a fetch writes it to the user's configuration.
            if self.config.get(key := f"remote.{remote}.partialclonefilter") is None:
                settings[key] = "blob:none"
        return storage.serving(self._plain_git.with_settings(settings))

    def storage(self, home: Path) -> Storage:
        name = f"{folder_name(self.common_dir)}-{self.config.object_format}"
        return Storage(home.resolve() / "objects" / name, self.common_dir)

    @property
    def _plain_git(self) -> Git:
        if self.tree is None:
            return Git(self.git_dir, (f"--git-dir={self.git_dir}",))
        options = (f"--git-dir={self.git_dir}", f"--work-tree={self.tree}")
        return Git(self.tree, options)

    def shallow_commits(self) -> frozenset[str]:
        """The commits whose parents a shallow clone lacks."""
        path = Path(self.common_dir, "shallow")
        return frozenset(path.read_text().split()) if path.exists() else frozenset()

    def ignores(self, relative: str) -> bool:
        return self.git.ask("check-ignore", "--quiet", "--", f"./{relative}") is not None

    def origin(self) -> str | None:
        if is_url(self.name):
            return self.name
        return self.config.get("remote.origin.url")

    def find(self, revision: str) -> str | None:
        """The full hash of the commit that `revision` names."""
        if not revision or revision.startswith(("-", "^")) or "\0" in revision:
            return None
        # Two steps, since `:/text` would take the suffix as part of its text.
        found = self.git.ask("rev-parse", "--verify", "--quiet", revision)
        return found and self.git.ask("rev-parse", "--verify", "--quiet", found + "^{commit}")

    def resolve(self, revision: str, flag: str) -> str:
        if commit := self.find(revision):
            return commit
        message = f'{flag}: "{revision}" names no commit in {self.name}'
        if self.shallow_commits():
            raise InputError(f"{message}, which is a shallow clone.", UNSHALLOW)
        if self.find(f"origin/{revision}"):
            raise InputError(f"{message}.", f'Did you mean "origin/{revision}"?')
        raise InputError(
            f"{message}.", "Check the spelling, fetch it, or name another repository with --repo."
        )


class Stocked(Repository):
    """A repository together with the commits that we have fetched for it."""

    @classmethod
    def of(cls, repository: Repository) -> "Stocked":
        return cls(*astuple(repository))

    @property
    def git(self) -> Git:
        return self.git_storing_in(self.storage(home()))


def is_url(text: str) -> bool:
    return bool(_URL.match(text)) and not os.path.exists(text)


def open_repository(named: str | None, folders: tuple[str, ...], home: Path) -> Repository:
    """The repository `named`, or else the first that holds one of `folders`."""
    if named is not None and is_url(named):
        return mirror(named, home)
    if named is not None:
        folders = (os.path.abspath(os.path.expanduser(named)),)
        if not os.path.isdir(folders[0]):
            raise InputError(
                f"--repo: there is no folder {folders[0]}.", "Give a repository's path or URL."
            )
    for folder in folders:
        if found := discover(folder):
            return found
    raise InputError(
        f"{folders[0]} is not in a git repository.", "Name one with --repo PATH_OR_URL."
    )


def discover(folder: str) -> Repository | None:
    git = Git(folder)
    try:
        git_dir = git.run("rev-parse", "--absolute-git-dir")
    except GitError as error:
        # Anything else, such as a repository that someone else owns, is worth hearing.
        if "not a git repository" in error.message or not os.path.isdir(folder):
            return None
        raise
    common = os.path.realpath(os.path.join(folder, git.run("rev-parse", "--git-common-dir")))
    tree = git.ask("rev-parse", "--show-toplevel") or None
    if tree is None and os.path.basename(git_dir) == ".git":
        tree = Git(os.path.dirname(git_dir)).ask("rev-parse", "--show-toplevel") or None
    return Repository(tree or git_dir, git_dir, common, tree)


def folder_name(project: str) -> str:
    """A short name that is safe in a path, and that differs between projects."""
    return f"{plain_name(project)}-{hashlib.sha256(os.fsencode(project)).hexdigest()[:10]}"


def plain_name(project: str) -> str:
    last = project.rstrip("/").removesuffix(".git").rstrip("/").rpartition("/")[2]
    return re.sub(r"[^\w.-]", "_", last, flags=re.ASCII).lstrip(".-")[:60] or "repo"


def mirror(url: str, home: Path, *, ask_password: bool = True) -> Repository:
    """Our own copy of a remote repository, brought up to date."""
    name = without_credentials(url)
    _FULL_URLS[name] = url
    folder = private_folder(home / "repositories") / folder_name(name)
    with FileLock(f"{folder}.lock"):
        folder.mkdir(exist_ok=True)
        # The URL is passed each time and never configured, since it may hold a token.
        git = Git(str(folder), (f"--git-dir={folder}",), interactive=ask_password)
        git = git.with_settings({"remote.origin.url": name})
        git = git.with_variables({} if ask_password else {"GIT_TERMINAL_PROMPT": "0"})
        try:
            listed = git.run("ls-remote", "--", url, "HEAD", "refs/heads/*", "refs/tags/*")
            refs = dict(row.split("\t")[::-1] for row in listed.splitlines())
            _initialize(folder, "sha256" if len(next(iter(refs.values()), "")) == 64 else "sha1")
            git.run(
                *("fetch", "--quiet", "--no-write-fetch-head", "--update-head-ok"),
                *("--update-shallow", "--", url),
                *("+refs/heads/*:refs/heads/*", "+refs/heads/*:refs/remotes/origin/*"),
                *("+refs/tags/*:refs/tags/*",),
            )
        except GitError as error:
            reason = error.message.partition(": ")[2]
            raise GitError(
                f"Cannot fetch {name}: {reason}", "Check the URL, or name a local clone."
            ) from None
        if "HEAD" in refs:
            git.ask("update-ref", "--no-deref", "HEAD", refs["HEAD"])
    return Repository(name, str(folder), str(folder))


def has_or_fetches(remote: Repository, commit: str) -> bool:
    return bool(remote.find(commit) or (is_url(remote.name) and _fetch_commit(remote, commit)))


def _fetch_commit(mirrored: Repository, commit: str) -> bool:
    """Add to a mirror a commit that is on no branch, such as that of a pull request."""
    url = _FULL_URLS.get(mirrored.name, mirrored.name)
    wanted = f"{commit}:refs/submodules/{commit}"
    return (
        mirrored.git.ask("fetch", "--quiet", "--no-write-fetch-head", "--", url, wanted) is not None
    )


def _initialize(folder: Path, object_format: str) -> None:
    git = Git(str(folder), (f"--git-dir={folder}",))
    if git.ask("rev-parse", "--show-object-format") != object_format:
        remove(folder)
        folder.mkdir()
        git.run("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")
