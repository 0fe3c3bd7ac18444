"""Making a node ready for one run: its folders, and the build that belongs to them."""

import dataclasses
import os
import tarfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bireme_jobs.plain import from_plain
from bireme_launcher.builds.external import ExternalInstall
from bireme_launcher.builds.in_place import InPlaceBuild
from bireme_launcher.builds.mentions import mentioned, relocate
from bireme_launcher.builds.trees import Tree
from bireme_launcher.protocol.launch import BuildSpec, Folder, RunSpec, digest
from bireme_launcher.store.files import read_note, remove, write_json
from bireme_launcher.store.private import private_folder
from bireme_launcher.workspace import mirror
from bireme_launcher.workspace.cache import Cache, Hold, disk_use


@dataclass(frozen=True)
class Build:
    """The record of a finished build, written last."""

    path: str
    size: int
    # What it wrote into each of our trees, and into the user's own folder.
    products: tuple[tuple[str, ...], ...] = ()
    written: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # Trees that it refers to, as an editable install does: it serves runs in those alone.
    bound_to: tuple[str, ...] = ()
    # It refers to $BIREME_CACHE, which the next build changes.
    needs_cache: bool = False
    # It installed outside our folders, where the next build replaces it.
    elsewhere: bool = False


class Builder:
    """`pause` is called while waiting for another run's lock, and raises to give up."""

    def __init__(
        self,
        cache: Cache,
        blobs: mirror.Blobs,
        spec: RunSpec,
        environ: Mapping[str, str],
        pause: Callable[[], None],
    ) -> None:
        self._cache, self._spec, self._pause = cache, spec, pause
        self._holds: list[Hold] = []
        self._trees: list[Tree] = []
        self._place: InPlaceBuild | None = None
        self._turns: list[Hold] = []
        self._blobs, self._environ = blobs, environ
        self._build: Hold | None = None
        self.roots: list[Path] = []
        self.variables: dict[str, str] = {}

    @property
    def workdir(self) -> Path:
        return self.roots[-1] / self._spec.workdir

    def open(self) -> None:
        self.roots = [self._open(folder) for folder in self._spec.folders]
        # One for each tree, since an incremental build goes by the times of that tree's files.
        self._scratch = self._wait_for("caches", digest(str(self.roots[0])), shared=True).path
        (self._scratch / "files").mkdir(exist_ok=True)
        self.variables["BIREME_CACHE"] = str(self._scratch / "files")
        if self._spec.commit:
            self.variables["BIREME_CHECKOUT"] = str(self.roots[0])
            self.variables["BIREME_COMMIT"] = self._spec.commit

    def _open(self, folder: Folder) -> Path:
        root = Path(folder.path)
        if folder.files is None:
            if self._spec.build:
                notes = self._notes(folder.path)
                self._place = InPlaceBuild(root, notes, skip={str(self._cache.root.parent)})
            return root
        if folder.shipped:
            hold = self._cache.hold_any("trees", digest(folder.project))
            self._holds.append(hold)
            root = hold.path / "files"
            mirror.fill(root, folder, self._blobs.folder(folder.project), hold.path / "files.json")
        else:
            hold = self._wait_for("trees", digest(folder.path))
        self._trees.append(Tree(root, folder.files, hold.path))
        return root

    def _notes(self, name: str) -> Path:
        return private_folder(self._cache.root / "places") / f"{digest(name)}.json"

    def _wait_for(self, kind: str, name: str, *, shared: bool = False) -> Hold:
        while not (hold := self._cache.hold(kind, name, shared=shared)):
            self._pause()
        self._holds.append(hold)
        return hold

    def build(self, run_setup: Callable[[], None], archive: Path | None) -> None:
        """Find the build, unpack `archive`, or call `run_setup`, which raises if it fails."""
        spec = self._spec.build
        if spec is None:
            for tree in self._trees:
                tree.sweep()
        else:
            notes = self._notes("elsewhere" + self._spec.folders[0].project)
            ours = [self._cache.root, *self.roots]
            self._external = ExternalInstall(notes, spec.setup, self._environ, ours)
            self._build, record = self._claim(spec)
            self._holds.append(self._build)
            self.variables["BIREME_PREFIX"] = str(self._build.path / "prefix")
            if record is None and archive:
                record = self._unpack(archive, self._build.path)
            if record is None:
                self._make(spec, self._build.path, run_setup)
            else:
                for number, tree in enumerate(self._trees):
                    saved = self._build.path / f"products-{number}"
                    products = list(record.products[number])
                    tree.restore(spec.recipe, self._build.path.name, saved, products)
            self._build.share()
            still = {digest(name) for name in self._contested()}
            for turn in self._turns:
                turn.share() if turn.path.name in still else turn.release()
            if record is None:
                self._cache.trim(self._spec.cache_limit)
        self.workdir.mkdir(parents=True, exist_ok=True)

    def _contested(self) -> list[str]:
        """What setup may write to that is not this run's alone."""
        names = ["elsewhere" + self._spec.folders[0].project] if self._external.suspected else []
        if (place := self._place) and (place.holds_builds or not place.known):
            names.append(str(place.root))
        return names

    def _claim(self, spec: BuildSpec) -> tuple[Hold, Build | None]:
        """Runs that need different builds there take turns."""
        names = [digest(name) for name in self._contested()] if self._spec.takes_turns else []
        self._turns = [self._wait_for("places", name, shared=True) for name in names]
        hold, record = self._find(spec)
        if record or not names:
            return hold, record
        for held in (hold, *self._turns):
            held.release()
        self._turns = [self._wait_for("places", name) for name in names]
        return self._find(spec)

    def _find(self, spec: BuildSpec) -> tuple[Hold, Build | None]:
        """A build that serves this run, or else the sole hold on a folder to make it in."""
        number = 0
        while True:
            key = spec.key
            if self._place:
                self._place.reload()
                if spec.setup.inputs is None:
                    key = dataclasses.replace(spec, inputs=self._place.inputs(spec.inputs)).key
            name = f"{key}-{number}"
            if not (hold := self._cache.hold("builds", name, shared=True)):
                self._pause()
                continue
            record = _read_build(hold.path)
            if record and self._fits(record) and self._whole(record, name):
                return hold, record
            hold.release()
            if record and not self._fits(record):
                number += 1
            elif hold := self._cache.hold("builds", name):
                if _read_build(hold.path) == record:
                    return hold, None
                hold.release()
            elif record:
                number += 1  # outdated, but a run is still using it
            else:
                self._pause()

    def _fits(self, record: Build) -> bool:
        roots = {str(tree.root) for tree in self._trees}
        return len(record.products) == len(self._trees) and set(record.bound_to) <= roots

    def _whole(self, record: Build, name: str) -> bool:
        assert self._spec.build
        needs_cache = record.needs_cache or self._spec.build.runs_use_cache
        if needs_cache and read_note(self._scratch / "latest.json") != name:
            return False
        if record.elsewhere and not self._external.is_latest(name):
            return False
        return self._place is None or self._place.still_holds(
            name, record.written, self._spec.build.inputs
        )

    def _make(self, spec: BuildSpec, path: Path, run_setup: Callable[[], None]) -> None:
        _empty(path)
        (path / "prefix").mkdir()
        remove(self._scratch / "latest.json")
        for tree in self._trees:
            tree.before_build(spec.setup, spec.recipe, path.parent)
        if self._place:
            self._place.before_build()
        self.workdir.mkdir(parents=True, exist_ok=True)
        self._external.before_build()
        run_setup()
        elsewhere = self._external.after_build(path.name, path / "prefix")
        # Commits that share a build must all find the same, so with `inputs` only the prefix stays.
        keeps = self._spec.commit is None or spec.setup.inputs is None
        products = tuple(
            tuple(
                tree.after_build(spec.recipe, path.name, path / f"products-{n}" if keeps else None)
            )
            for n, tree in enumerate(self._trees)
        )
        written = self._place.after_build(path.name) if self._place else {}
        roots = [tree.root for tree in self._trees]
        named = mentioned(path, [*roots, self._scratch])
        bound_to = tuple(str(root) for root in roots if root in named)
        write_json(self._scratch / "latest.json", path.name)
        record = Build(
            str(path),
            disk_use(path),
            products,
            written,
            bound_to,
            self._scratch in named,
            elsewhere,
        )
        write_json(path / "build.json", record)

    def pack(self, archive: Path) -> None:
        assert self._build
        with tarfile.open(archive, "w") as tar:
            tar.add(self._build.path, ".")

    def _unpack(self, archive: Path, path: Path) -> Build | None:
        """None if that build cannot serve here."""
        _empty(path)
        draft = path / "draft"
        with tarfile.open(archive) as tar:
            # It is the job's own build, and a virtualenv's links lead out of it.
            tar.extraction_filter = lambda member, _: member
            tar.extractall(draft)
        record = _read_build(draft)
        if not record or record.needs_cache or record.elsewhere or not self._fits(record):
            return None
        remove(draft / "build.json")
        if record.path != str(path) and not relocate(draft, Path(record.path), path):
            return None
        for name in os.listdir(draft):
            (draft / name).rename(path / name)
        record = dataclasses.replace(record, path=str(path))
        write_json(path / "build.json", record)
        return record if self._whole(record, path.name) else None

    def close(self) -> None:
        for hold in self._holds:
            hold.release()


def _read_build(path: Path) -> Build | None:
    record = read_note(path / "build.json")
    return from_plain(Build, record) if record else None


def _empty(path: Path) -> None:
    remove(path / "build.json")
    remove(path)
    path.mkdir()
