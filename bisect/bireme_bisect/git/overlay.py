"""The user's files that every checkout gets beside the commit's own: pins and untracked files."""

import hashlib
import os
import re
import shutil
import stat
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from bireme_bisect.git.command import Git, GitError
from bireme_bisect.git.patches import Patch, take_patches
from bireme_bisect.git.paths import in_environment, inside
from bireme_bisect.git.products import is_data
from bireme_bisect.git.repository import Repository
from bireme_jobs.errors import InputError
from bireme_launcher.store.files import remove

# An untracked file may be a product of the user's own build. Under git, a checkout would leave
# the sources newer than it, so that `make` builds it again; this date does the same.
_LONG_AGO = 946_684_800
_LARGE = 2**30
# Within an overlay's folder: the patches, and what the checkouts noticed.
OUR_FOLDER = ".bireme-checkouts"


@dataclass(frozen=True)
class Overlay:
    """A snapshot, so that edits made while a bisect runs do not change its answers."""

    folder: str = ""
    # Relative path to a digest of content and mode.
    files: Mapping[str, str] = field(default_factory=dict)
    # The files and folders that replace the commit's own.
    pins: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # Applied in this order, before the files above are added.
    patches: tuple[Patch, ...] = ()

    @property
    def digest(self) -> str:
        return hashlib.sha256(ascii((sorted(self.files.items()), self.pins)).encode()).hexdigest()

    def pinned(self, path: str) -> bool:
        return any(path == pin or path.startswith(pin + "/") for pin in self.pins)

    def over(self, tracked: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
        """All that belongs in a checkout of `tracked`, and which of it comes from here."""
        files = dict(tracked)
        if self.pins:
            above = {str(parent) for pin in self.pins for parent in PurePosixPath(pin).parents}
            files = {p: v for p, v in files.items() if p not in above and not self.pinned(p)}
        if not self.files:
            return files, []
        folders = _folders(files)
        ours = [
            path
            for path in self.files
            if path not in files
            and path not in folders
            and not any(str(parent) in files for parent in PurePosixPath(path).parents)
        ]
        files.update((path, self.files[path]) for path in ours)
        return files, ours

    def place(self, path: str, root: Path) -> None:
        make_folders(root, PurePosixPath(path).parent)
        target = root / path
        remove(target)
        shutil.copy(Path(self.folder, path), target, follow_symlinks=False)
        if not self.pinned(path):
            os.utime(target, (_LONG_AGO, _LONG_AGO), follow_symlinks=False)


def make_folders(root: Path, relative: PurePosixPath) -> None:
    """Replaces links on the way, through which a write could leave the checkout."""
    for part in relative.parts:
        root = root / part
        if root.is_symlink() or not root.is_dir():
            remove(root)
            root.mkdir()


def _folders(files: Mapping[str, str]) -> set[str]:
    folders: set[str] = set()
    for path in files:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    return folders


def take_overlay(
    repository: Repository,
    pins: Sequence[str],
    cwd: str,
    folder: Path,
    home: Path,
    patches: Sequence[str] = (),
    private: Container[str] = (),
) -> Overlay:
    """`private` are the real paths of files that are never copied."""
    taken = take_patches(repository, patches, cwd, folder, OUR_FOLDER)
    untracked, edited = _status(repository)
    tree = repository.tree or ""
    warnings: list[str] = []
    untracked = list(_with_nested(untracked, tree, str(home), warnings))
    sources = {
        path: os.path.join(tree, path)
        for path in untracked
        if _wanted(os.path.join(tree, path), tree, str(home))
    }
    places = {_place_of(pin, repository.tree, cwd): os.path.join(cwd, pin) for pin in pins}
    for place, source in places.items():
        sources.update(_walk(place, os.path.realpath(source), str(home)))
    sources = {p: s for p, s in sources.items() if os.path.realpath(s) not in private}
    files, size = {}, 0
    for path, source in sources.items():
        target = folder / path
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            if os.path.islink(source):
                target.symlink_to(_retargeted(repository, path, source, str(home)))
            else:
                shutil.copy(source, target)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise InputError(
                f"Cannot copy {source} for the checkouts: {error.strerror or error}.",
                "If the job does not need it, have git ignore it.",
            ) from None
        files[path] = _digest(target)
        size += target.lstat().st_size
    overlay = Overlay(str(folder), files, tuple(places))
    if links := [path for path in _tracked_links(repository, str(home)) if path not in files]:
        warnings.append(
            f"{links[0]} is a committed link into your own tree, so what is reached through it is "
            "not the commit's. `bisect --pin` a folder that holds it, or commit a relative link."
        )
    if left := [path for path in edited if not overlay.pinned(path)]:
        more = f" and {len(left) - 1} more" if len(left) > 1 else ""
        warnings.append(
            f"Uncommitted changes to {left[0]}{more} are not tested. "
            "`bisect --pin PATH` gives a file to every commit as it is now."
        )
    if size > _LARGE:
        warnings.append(
            f"{size / 2**30:.1f} GiB of untracked and pinned files are copied to each checkout. "
            "Have git ignore data, and name it by its absolute path."
        )
    return Overlay(str(folder), files, tuple(places), tuple(warnings), taken)


def _status(repository: Repository) -> tuple[list[str], list[str]]:
    """The files that are in no commit yet, and the tracked ones with changes."""
    if repository.tree is None:
        return [], []
    rows = repository.git.run(
        *("status", "--porcelain", "-z", "--untracked-files=all", "--no-renames"),
        "--ignore-submodules=all",
    ).split("\0")[:-1]
    new = [row[3:] for row in rows if row[0] in "?A" or row[1] == "A"]
    # No filter runs in the user's repository, so git may take a filtered file for changed.
    unsure = repository.config.names("filter") and any(row[:2] == " M" for row in rows)
    same = _untouched(repository) if unsure else set()
    edited = [row for row in rows if "M" in row[:2] and (row[0] != " " or row[3:] not in same)]
    return new, [row[3:] for row in edited]


def _untouched(repository: Repository) -> set[str]:
    """The files that have not been written since git last saw them, by the index's exact times."""
    listed = repository.git.run("ls-files", "-z", "--modified", "--debug")
    rows = re.findall(r"([^\0]*)\0  ctime: (\d+):(\d+)\n(?:  .*(?:\n|$)){4}", listed)
    found = set()
    for path, seconds, nanoseconds in rows:
        with suppress(OSError):
            changed = os.lstat(f"{repository.tree}/{path}").st_ctime_ns
            if changed == int(seconds) * 10**9 + int(nanoseconds):
                found.add(path)
    return found


def _with_nested(paths: Sequence[str], tree: str, home: str, warnings: list[str]) -> Iterator[str]:
    """Git lists a repository within the tree as one folder. This lists what it does not ignore."""
    for path in (path.rstrip("/") for path in paths):
        folder = os.path.join(tree, path)
        if os.path.islink(folder) or not os.path.exists(f"{folder}/.git"):
            yield path
        elif not inside(folder, home) and not in_environment(folder, tree):
            try:
                listed = Git(folder).run("ls-files", "-z", "-co", "--exclude-standard")
            except GitError as error:
                warnings.append(f"The repository {path} is not in the checkouts: {error.message}")
                continue
            below = [f"{path}/{name}" for name in listed.split("\0")[:-1]]
            yield from _with_nested(below, tree, home, warnings)


def _retargeted(repository: Repository, place: str, link: str, home: str) -> str:
    """Where the link at `place` in a checkout must point, so as not to lead to the user's code."""
    target, folder = os.readlink(link), os.path.dirname(place)
    if os.path.normpath(os.path.join(folder, target)).split("/")[0] not in ("", ".."):
        return target
    named = os.path.normpath(os.path.join(os.path.dirname(link), target))
    within = _code_at(repository, named, home)
    return named if within is None else os.path.relpath(f"/{within}", f"/{folder}")


def _code_at(repository: Repository, path: str, home: str) -> str | None:
    """The place of `path` in the user's tree; None if it is outside, data or a virtualenv."""
    tree = repository.tree
    # The last link is followed only if need be: a virtualenv's python is one.
    real = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    if tree and not inside(real, tree):
        real = os.path.realpath(path)
    if tree is None or not inside(real, tree) or in_environment(real, tree):
        return None
    if inside(real, home) and inside(home, tree):
        return None
    place = os.path.relpath(real, tree)
    ignored = place != "." and os.path.exists(real) and repository.ignores(place)
    return None if ignored and is_data(repository, real) else place


def _tracked_links(repository: Repository, home: str) -> Iterator[str]:
    """Those that name the user's tree by its absolute path."""
    rows = repository.git.run("ls-files", "-z", "--stage").split("\0") if repository.tree else []
    for path in (row.partition("\t")[2] for row in rows if row.startswith("120000")):
        link = os.path.join(repository.tree or "", path)
        target = os.readlink(link) if os.path.islink(link) else ""
        if target.startswith("/") and _code_at(repository, target, home):
            yield path


def _wanted(path: str, top: str, home: str) -> bool:
    return (
        (os.path.islink(path) or os.path.isfile(path))
        and "/__pycache__/" not in path
        and not inside(path, home)
        and not in_environment(os.path.dirname(path), top)
    )


def _place_of(pin: str, tree: str | None, cwd: str) -> str:
    """A pin keeps its place in the repository. One from outside it goes to the top."""
    path = os.path.abspath(os.path.join(cwd, pin))
    if not os.path.exists(path):
        raise InputError(f"--pin: there is no {path}.", "Name a file or folder that exists now.")
    path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    if tree is None or not inside(path, tree):
        place = os.path.basename(path)
    else:
        place = os.path.relpath(path, tree)
    if place in (".", "") or ".git" in place.split("/") or (tree and inside(tree, path)):
        raise InputError(
            f"--pin {pin} would replace the commits themselves.",
            "Pin only the test and what it needs.",
        )
    return place


def _walk(place: str, source: str, home: str) -> Iterator[tuple[str, str]]:
    if not os.path.isdir(source):
        yield place, source
    for folder, folders, files in os.walk(source):
        folders[:] = [name for name in folders if name != ".git"]
        for name in (*folders, *files):
            path = os.path.join(folder, name)
            if name != ".git" and _wanted(path, source, home):
                yield f"{place}/{os.path.relpath(path, source)}", path


def _digest(path: Path) -> str:
    if path.is_symlink():
        return "link " + ascii(os.readlink(path))
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return f"{stat.S_IMODE(path.stat().st_mode):o} {digest.hexdigest()}"
