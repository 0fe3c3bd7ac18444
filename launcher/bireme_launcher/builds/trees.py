"""Folders of ours, in which a run finds its commit's files, its build's, and nothing else."""

import contextlib
import dataclasses
import mmap
import os
import shutil
import time
from collections.abc import Collection, Container, Iterator, Mapping
from pathlib import Path

from bireme_jobs.plain import from_plain
from bireme_jobs.spec import Setup
from bireme_launcher.builds.heuristics import safely_incremental
from bireme_launcher.builds.lineage import Lineage, tracked
from bireme_launcher.store.files import (
    FOLDER,
    Stamp,
    make_room,
    read_note,
    remove,
    stamp,
    write_json,
)
from bireme_launcher.store.private import private_folder


def walk(root: Path, skip: Container[str] = ()) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Everything below `root` but git's own files, parents first."""
    queue = [""]
    while queue:
        folder = queue.pop()
        with contextlib.suppress(OSError), os.scandir(os.path.join(root, folder)) as listing:
            for entry in listing:
                if entry.name != ".git" and entry.path not in skip:
                    yield folder + entry.name, entry
                    if entry.is_dir(follow_symlinks=False):
                        queue.append(f"{folder}{entry.name}/")


def stamps(root: Path, skip: Container[str] = ()) -> dict[str, Stamp]:
    return {path: found for path, entry in walk(root, skip) if (found := stamp(entry.path))}


def copy(source: Path, target: Path) -> None:
    if stamp(source) == FOLDER:
        if stamp(target) != FOLDER:
            make_room(target)
            target.mkdir()
    else:
        make_room(target)
        shutil.copy2(source, target, follow_symlinks=False)


def _move(source: Path, target: Path) -> None:
    """A folder's content is left where it is."""
    if stamp(source) == FOLDER:
        copy(source, target)
    else:
        make_room(target)
        shutil.move(source, target)


def _contains(path: Path, text: bytes) -> bool:
    if path.is_symlink():
        return text in os.readlink(os.fsencode(path))
    with (
        contextlib.suppress(OSError, ValueError),  # a folder, or empty
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        return data.find(text, 0) >= 0
    return False


class Tree:
    """A checkout or a shipped folder, and which build's products lie in it."""

    def __init__(self, root: Path, files: Mapping[str, str], notes: Path) -> None:
        self.root = root
        self.files = files
        self._home = notes
        self._before: dict[str, Stamp] = {}
        # Whether an earlier run was here, so that its files may be old.
        self.used = (notes / "used").exists()
        if not self.used:
            (notes / "used").touch()

    def seen_by(self, role: str) -> "Tree":
        """The same folder, with notes of its own on what that role's setup wrote there."""
        tree = Tree(self.root, self.files, private_folder(self._home / "roles" / role))
        tree.used = self.used
        return tree

    @property
    def _notes(self) -> Path:
        return self._home / "products.json"

    @property
    def _parked(self) -> Path:
        return self._home / "parked"

    def set_aside(self) -> None:
        """Move its products out of another setup's sight. They keep their times."""
        products = (read_note(self._notes) or {}).get("products", {})
        for path in sorted(self._intact(products) - self.files.keys()):
            _move(self.root / path, self._home / "aside" / path)

    def bring_back(self, but: Collection[str] | None = None) -> None:
        """With `but`, those paths stay aside for the next build. Otherwise nothing does."""
        aside, taken = self._home / "aside", {**self.files, **dict.fromkeys(but or (), "")}
        for path, _ in list(walk(aside)):
            if not tracked([path], taken) and not os.path.lexists(self.root / path):
                _move(aside / path, self.root / path)
        if but is None:
            remove(aside)

    def sweep(self, keep: Collection[str] = ()) -> None:
        """Delete all but the commit's files and `keep`."""
        folders = []
        for path, entry in list(walk(self.root)):
            if path in keep:
                continue
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            elif path not in self.files:
                try:
                    remove(entry.path)
                except PermissionError:
                    os.chmod(os.path.dirname(entry.path), 0o755)
                    remove(entry.path)
        # An empty folder left by another commit would be a namespace package to Python.
        parents = {path.rpartition("/")[0] for path in self.files}
        needed = {os.path.join(self.root, parent) for parent in parents}
        for folder in reversed(folders):
            if folder not in needed:
                with contextlib.suppress(OSError):
                    if os.listdir(folder) == [".git"] and not self._tracked(folder):
                        remove(folder)
                    os.rmdir(folder)

    def _tracked(self, folder: str) -> bool:
        return os.path.relpath(folder, self.root) in self.files

    def _intact(self, products: Mapping[str, Stamp]) -> set[str]:
        return {path for path, mark in products.items() if stamp(self.root / path) == mark}

    def before_build(self, setup: Setup, recipe: str, builds: Path, *, clean: bool) -> Lineage:
        """`builds` is the folder that holds every build's prefix. Returns that of what it kept."""
        notes = read_note(self._notes)
        keep: set[str] = set()
        if (
            notes
            and not clean
            and notes["recipe"] == recipe
            and safely_incremental(setup, notes["files"], self.files, notes["products"])
        ):
            for path, mark in notes["products"].items():
                parked = self._parked / path
                if mark != FOLDER and path not in self.files and os.path.lexists(parked):
                    _move(parked, self.root / path)
            # No build tool would notice that a prefix which is built into a product has moved.
            keep = {
                path
                for path in self._intact(notes["products"]) - self.files.keys()
                if not _contains(self.root / path, os.fsencode(builds))
            }
        remove(self._parked)
        self.sweep(keep)
        self._before = {path: mark for path, mark in stamps(self.root).items() if path not in keep}
        kept = any(notes["products"][path] != FOLDER for path in keep)
        return from_plain(Lineage, notes.get("lineage", {}) if kept else {})

    def note_sources(self) -> None:
        """After their times were changed for the build's sake, which makes them no products."""
        self._before |= {path: mark for path in self.files if (mark := stamp(self.root / path))}

    def after_build(
        self, recipe: str, build: str, saved: Path | None, lineage: Lineage
    ) -> list[str]:
        """Save what the build wrote, or with no `saved` put it out of the run's sight."""
        products = {
            path: mark
            for path, mark in stamps(self.root).items()
            # Bytecode is trusted by a source's size and its time in whole seconds: too weak here.
            if self._before.get(path) != mark and "__pycache__" not in path
        }
        self._note(recipe, build, products, lineage)
        for path, mark in products.items():
            if saved:
                copy(self.root / path, saved / path)
            elif mark != FOLDER and path not in self.files:
                _move(self.root / path, self._parked / path)
        self.sweep(products if saved else ())
        return list(products) if saved else []

    def restore(
        self, recipe: str, build: str, saved: Path, products: list[str], lineage: Lineage
    ) -> None:
        """Make the tree what it was right after that build."""
        if not products:
            self.sweep()
            return
        notes = read_note(self._notes)
        keep = self._intact(notes["products"]) if notes and notes["build"] == build else set()
        self.sweep(keep)
        if len(keep) == len(products):
            return
        # They are right for these sources, so they must not look older than any of them.
        now = time.time_ns()
        for path in products:
            if path not in keep:
                copy(saved / path, self.root / path)
                os.utime(self.root / path, ns=(now, now), follow_symlinks=False)
        marks = {path: mark for path in products if (mark := stamp(self.root / path))}
        self._note(recipe, build, marks, dataclasses.replace(lineage, time=now))

    def _note(
        self, recipe: str, build: str, products: Mapping[str, Stamp], lineage: Lineage
    ) -> None:
        notes = {"recipe": recipe, "build": build, "files": self.files, "products": products}
        write_json(self._notes, {**notes, "lineage": lineage})
