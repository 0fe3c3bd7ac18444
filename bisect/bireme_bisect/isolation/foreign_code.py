"""Finding the project's own code among the files that a run read outside its checkout."""

import contextlib
import csv
import filecmp
import functools
import json
import os
import re
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlparse

from bireme_bisect.git.command import Git
from bireme_bisect.git.paths import inside
from bireme_bisect.git.products import is_binary
from bireme_bisect.isolation.local_files import LocalFiles
from bireme_bisect.isolation.seen import Foreign, Lead
from bireme_launcher.store.trace import Traces

TREE, CLONE, COPY = "your own tree", "another clone", "an installed copy"

_SITE = re.compile(r".*/(?:site|dist)-packages(?=/)")
# What a repository holds there is not what it installs.
_NOT_INSTALLED = re.compile(
    r"(^|/)_?(vendor(ed)?|third[-_]?party|3rdparty|extern(al)?|tests?|examples?|docs?)/", re.I
)
_COMPARED = 1 << 20


@dataclass(frozen=True)
class Commit:
    root: str
    # Its own files: no pin, and nothing of the user's.
    files: Collection[str]


class ForeignCode:
    """`exempt` says that a path is the job's own. `visible`: the nodes' files are ours to read."""

    def __init__(
        self,
        local: LocalFiles,
        tracked: Callable[[], Collection[str]],
        exempt: Callable[[str], bool],
        programs: Collection[str],
        known_commit: str,
        *,
        visible: bool,
    ) -> None:
        self._local, self._tracked, self._exempt = local, tracked, exempt
        self._programs, self._visible = programs, visible
        self._import_root = functools.cache(self._import_root_of)
        self._clone: Callable[[str], str] = functools.cache(self._clone_of)
        self._has_history = functools.cache(
            lambda clone: Git(clone).ask("cat-file", "-e", known_commit) is not None
        )
        self._installed = functools.cache(self._installed_in)

    def find(self, commit: Commit, traces: Traces, leads: Collection[Lead]) -> list[Foreign]:
        """One file for each place that code came from."""
        written = traces.setup.written | traces.replicas.written
        setup, run = (
            sorted(p for p in trace.read if "/__pycache__/" not in p and _taken(p, written))
            for trace in (traces.setup, traces.replicas)
        )
        # A build's tools may well be an earlier release of the project.
        found = [
            *self._in_tree(commit, setup + run, written, led=bool(leads)),
            *self._copies(commit, run, leads, written),
        ]
        found += self._other_builds(commit, run, traces)
        found.sort(key=lambda foreign: not foreign.harmless)
        return list({foreign.lead or foreign.source: foreign for foreign in found}.values())

    def _within_tree(self, path: str) -> str | None:
        tree = self._local.tree
        if not tree or not inside(path, tree):
            return None
        entry = self._local.entry_of(relative := os.path.relpath(path, tree))
        return None if entry and self._local.is_environment(entry) else relative

    def _in_tree(
        self, commit: Commit, read: Iterable[str], written: Collection[str], *, led: bool
    ) -> Iterator[Foreign]:
        reached = None
        for path in read:
            if (relative := self._within_tree(path)) is None:
                continue
            if (entry := self._local.entry_of(relative)) and relative in written:
                yield Foreign(path, TREE, (self._local.path(entry), entry))
            elif relative in commit.files or relative in self._tracked():
                reached, lead = path, self._lead_from_tree(relative)
                if not same_content(path, f"{commit.root}/{relative}"):
                    has = os.path.lexists(f"{commit.root}/{lead[1]}")
                    yield Foreign(path, TREE, lead if has else None)
        if reached and not led:
            # A job that works in the user's tree would otherwise see a mixture of two commits.
            for lead in {self._lead_from_tree(path) for path in commit.files if "/" in path}:
                if os.path.isdir(lead[0]):
                    yield Foreign(reached, TREE, lead, harmless=True)

    def _lead_from_tree(self, relative: str) -> Lead:
        """The largest folder that can be mounted over without hiding the user's own files."""
        parts = relative.split("/")
        places = ("/".join(parts[:depth]) for depth in range(1, len(parts)))
        place = next((place for place in places if place not in self._local.holders), relative)
        return self._local.path(place), place

    def _copies(
        self, commit: Commit, read: Iterable[str], leads: Iterable[Lead], written: Collection[str]
    ) -> Iterator[Foreign]:
        outside = [p for p in read if not self._exempt(p) and self._within_tree(p) is None]
        names = {os.path.basename(p) for p in outside if self._may_be_a_copy(p)}
        namesakes: dict[str, list[str]] = {}
        for path in commit.files if names else ():
            if (name := path.rpartition("/")[2]) in names and not _NOT_INSTALLED.search(path):
                namesakes.setdefault(name, []).append(path)
        found = dict(leads)
        for path in outside:
            if lead := self._lead(commit, path, namesakes.get(os.path.basename(path), ())):
                found[lead[0]] = lead[1]
        for path in outside:
            if copy := next((copy for copy in found if inside(path, copy)), None):
                # What its installer built or generated is in no commit.
                own = found[copy] + path[len(copy) :]
                usable = own in commit.files or own in written or self._user_has(own)
                yield Foreign(path, COPY, (copy, found[copy]) if usable else None)
            elif self._from_tree(path) or self._is_archive_of(commit, path):
                yield Foreign(path, COPY)
            elif lead := self._in_another_clone(commit, path):
                yield Foreign(path, CLONE, lead)

    def _in_another_clone(self, commit: Commit, path: str) -> Lead | None:
        clone = self._clone(os.path.dirname(path)) if self._visible else ""
        own = path[len(clone) + 1 :]
        differs = clone and own in commit.files and not same_content(path, f"{commit.root}/{own}")
        return (path, own) if differs and self._has_history(clone) else None

    def _clone_of(self, folder: str) -> str:
        if folder == "/" or os.path.exists(f"{folder}/.git"):
            return folder.rstrip("/")
        return self._clone(os.path.dirname(folder))

    def _may_be_a_copy(self, path: str) -> bool:
        return path.endswith(".py") or os.path.dirname(path) in self._programs

    def _user_has(self, own: str) -> bool:
        return bool(self._local.tree) and os.path.exists(self._local.path(own))

    def _is_archive_of(self, commit: Commit, path: str) -> bool:
        """Python imports from zip files too."""
        if not self._visible or not path.endswith((".egg", ".zip", ".whl", ".pyz")):
            return False
        with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            modules = {name for name in archive.namelist() if name.endswith(".py")}
            return any(
                _alike(_lines(archive.read(module)), f"{commit.root}/{own}")
                for own in (commit.files if modules else ())
                for module in modules.intersection((own, own.partition("/")[2]))
                if not _NOT_INSTALLED.search(own)
            )
        return False

    def _lead(self, commit: Commit, path: str, namesakes: Iterable[str]) -> Lead | None:
        """A file is a copy if it has the same module name as the commit's, and like content."""
        if not (namesakes and self._may_be_a_copy(path)):
            return None
        if os.path.dirname(path) in self._programs:
            alike = (own for own in namesakes if self._is_copy(commit, path, own))
            return next(((path, own) for own in alike), None)
        root = self._import_root(os.path.dirname(path))
        module = os.path.relpath(path, root)
        top = module.partition("/")[0]
        for own in sorted(namesakes, key=len):
            above = own.removesuffix(module)
            if f"/{own}".endswith(f"/{module}") and f"{above}__init__.py" not in commit.files:
                # On another machine only the name can be seen, and a package's says enough.
                named = "/" in module and bool(_SITE.match(path))
                if self._is_copy(commit, path, own) if self._visible else named:
                    return f"{root}/{top}", above + top
        return None

    def _import_root_of(self, folder: str) -> str:
        if not self._visible:
            return site[0] if (site := _SITE.match(f"{folder}/")) else folder
        while folder != "/" and os.path.exists(f"{folder}/__init__.py"):
            folder = os.path.dirname(folder)
        return folder

    def _is_copy(self, commit: Commit, path: str, own: str) -> bool:
        if not self._visible:
            return False
        versions = [f"{commit.root}/{own}", *([self._local.path(own)] if self._local.tree else [])]
        lines = _lines(_head(path))
        return self._from_tree(path) or any(_alike(lines, version) for version in versions)

    def _from_tree(self, path: str) -> bool:
        site = _SITE.match(path) if self._visible and self._local.tree else None
        return bool(site and path[site.end() + 1 :] in self._installed(site[0]))

    def _installed_in(self, site: str) -> frozenset[str]:
        """The files that an installer says that it made from the user's tree."""
        files: set[str] = set()
        for note in Path(site).glob("*.dist-info/direct_url.json"):
            with contextlib.suppress(OSError, ValueError, KeyError):
                origin = json.loads(note.read_bytes())
                folder = os.path.realpath(unquote(urlparse(origin["url"]).path))
                editable = origin.get("dir_info", {}).get("editable")
                place = self._within_tree(folder) if "dir_info" in origin else None
                if place and not editable and not self._local.entry_of(place):
                    with note.with_name("RECORD").open(encoding="utf-8") as record:
                        files.update(row[0] for row in csv.reader(record) if row)
        return frozenset(name for name in files if not re.search(r"\.dist-info/|\.pth$", name))

    def _other_builds(self, commit: Commit, read: Iterable[str], traces: Traces) -> list[Foreign]:
        """Programs and libraries that the setup built, but that the run took from elsewhere."""
        used = {os.path.basename(p) for p in traces.replicas.read if not p.startswith("/")}
        built = {os.path.basename(p): p for p in traces.setup.written if not p.startswith("/")}
        return [
            Foreign(path, COPY, (path, own))
            for path in (read if self._visible else ())
            if (own := built.get(name := os.path.basename(path)))
            and name not in used
            and self._within_tree(path) is None
            and is_binary(f"{commit.root}/{own}")
            and is_binary(path)
        ]


def _taken(path: str, written: Collection[str]) -> bool:
    """Whether it is outside the checkout, and neither the run nor its build put it there."""
    if not path.startswith("/"):
        return False
    while path and path not in written:
        path = path.rpartition("/")[0]
    return not path


def same_content(one: str, other: str) -> bool:
    try:
        return filecmp.cmp(one, other, shallow=False)
    except OSError:
        return False


def _alike(lines: set[bytes], own: str) -> bool:
    return 2 * len(lines & _lines(_head(own))) >= len(lines) > 0


def _lines(text: bytes) -> set[bytes]:
    lines = {line.strip() for line in text.splitlines()}
    return {line for line in lines if line and not line.startswith(b"#")}


def _head(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(_COMPARED)
    except OSError:
        return b""
