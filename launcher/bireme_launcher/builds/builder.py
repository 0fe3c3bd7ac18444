"""Making a node ready for one run: its folders, and the build that belongs to them."""

import dataclasses
import os
import tarfile
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from bireme_launcher.builds.external import ExternalInstall
from bireme_launcher.builds.in_place import InPlaceBuild
from bireme_launcher.builds.lineage import Lineage
from bireme_launcher.builds.mentions import mentioned, relocate
from bireme_launcher.builds.record import Build, is_filled, layer, read_build
from bireme_launcher.builds.traced import TracedSetup
from bireme_launcher.builds.trees import Tree
from bireme_launcher.protocol.launch import BuildSpec, Folder, RunSpec, digest
from bireme_launcher.store.files import read_note, remove, write_json
from bireme_launcher.store.private import private_folder
from bireme_launcher.workspace import mirror
from bireme_launcher.workspace.cache import Cache, Hold, disk_use


@dataclass(frozen=True)
class SetupRun:
    # The folders whose changes went to a layer.
    layers: tuple[str, ...]
    # What to raise, if it failed.
    failure: Exception | None


# Its argument is the build's folder.
RunSetup = Callable[[Path], SetupRun]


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
        self._record: Build | None = None
        self._traced: TracedSetup | None = None
        self.roots: list[Path] = []
        self.variables: dict[str, str] = {}

    @property
    def workdir(self) -> Path:
        return self.roots[-1] / self._spec.workdir

    @property
    def checkout(self) -> Path | None:
        return self.roots[0] if self._spec.commit else None

    @property
    def path(self) -> Path | None:
        """The folder of the build that this run holds."""
        return self._build.path if self._build else None

    @property
    def layers(self) -> dict[str, Path]:
        record = self._record
        return {f: layer(Path(record.path), f) for f in record.layers} if record else {}

    def open(self) -> None:
        self.roots = [self._open(folder) for folder in self._spec.folders]
        spec, sandbox = self._spec.build, self._spec.sandbox
        traced = spec if sandbox and sandbox.trace_setup and self.checkout else None
        # One for each tree, since an incremental build goes by the times of that tree's files.
        # A traced setup shares it with no other, so that we know what went into its files.
        name = digest(str(self.roots[0]), *([traced.recipe] if traced else []))
        self._scratch = self._wait_for("caches", name, shared=True).path
        if traced:
            notes, in_place = self._notes(traced.recipe), [self._place.root] if self._place else []
            self._traced = TracedSetup(
                traced, self._trees[0], self._scratch, notes, self._environ, in_place
            )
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

    def build(self, run_setup: RunSetup, archive: Path | None) -> None:
        """Find the build, unpack `archive`, or call `run_setup`."""
        if self._spec.build:
            self._provide(self._spec.build, run_setup, archive)
        else:
            for tree in self._trees:
                tree.sweep()
        self.workdir.mkdir(parents=True, exist_ok=True)

    def _provide(self, spec: BuildSpec, run_setup: RunSetup, archive: Path | None) -> None:
        ours = [self._cache.root, *self.roots]
        notes = self._notes(self._elsewhere)
        self._external = ExternalInstall(notes, spec.setup, self._environ, ours)
        while True:
            hold, found = self._claim(spec)
            self._holds.append(hold)
            self._build, self.variables["BIREME_PREFIX"] = hold, str(hold.path / "prefix")
            if found is None and archive:
                found = self._unpack(archive, hold.path)
            if record := found or self._make(spec, hold.path, run_setup):
                break
            self._build = None
            for held in (hold, *self._turns):
                held.release()
        if found:
            sources = {path: token for path, token in found.sources.items() if token}
            lineage = Lineage(sources, filled=found.filled)
            for number, tree in enumerate(self._trees):
                saved, products = hold.path / f"products-{number}", list(found.products[number])
                tree.restore(spec.recipe, hold.path.name, saved, products, lineage)
        self._record = record
        hold.share()
        still = {digest(name) for name in self._contested()}
        for turn in self._turns:
            turn.share() if turn.path.name in still else turn.release()
        if found is None:
            self._cache.trim(self._spec.cache_limit)

    @property
    def _elsewhere(self) -> str:
        return "elsewhere" + self._spec.folders[0].project

    def _may_install(self) -> bool:
        if self._traced is None:
            return self._external.suspected
        habits = self._traced.habits
        return habits.installs or not habits.observed

    def _contested(self) -> list[str]:
        """What setup may write to that is not this run's alone."""
        names = [self._elsewhere] if self._may_install() else []
        if place := self._place:
            place.reload()
            names += [str(place.root)] if place.holds_builds or not place.known else []
        return names if self._spec.takes_turns else []

    def _claim(self, spec: BuildSpec) -> tuple[Hold, Build | None]:
        """Runs that need different builds there take turns."""
        while True:
            if not self._take_turns(shared=True):
                continue
            hold, record = self._find(spec)
            if record or not self._turns:
                return hold, record
            for held in (hold, *self._turns):
                held.release()
            if self._take_turns(shared=False):
                return self._find(spec)

    def _take_turns(self, *, shared: bool) -> bool:
        """False if, during the wait, another run has found out which turns are needed."""
        names = self._contested()
        self._turns = [self._wait_for("places", digest(name), shared=shared) for name in names]
        if not names or self._contested() == names:
            return True
        for turn in self._turns:
            turn.release()
        return False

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
            record = read_build(hold.path)
            if record and self._fits(record) and self._whole(record, name):
                return hold, record
            hold.release()
            if record and not self._fits(record):
                number += 1
            elif hold := self._cache.hold("builds", name):
                if read_build(hold.path) == record:
                    return hold, None
                hold.release()
            elif record:
                number += 1  # outdated, but a run is still using it
            else:
                self._pause()

    def _fits(self, record: Build) -> bool:
        roots = {str(tree.root) for tree in self._trees}
        if self._traced and not self._traced.fits(record):
            return False
        return len(record.products) == len(self._trees) and set(record.bound_to) <= roots

    def _superseded(self, record: Build, name: str) -> bool:
        """A build that wrote nothing outside may have found its files there already."""
        elsewhere = record.elsewhere or bool(self._traced and self._traced.habits.installs)
        return elsewhere and not self._external.is_latest(name)

    def _whole(self, record: Build, name: str) -> bool:
        assert self._spec.build
        needs_cache = record.needs_cache or self._spec.build.runs_use_cache
        latest_in_cache = read_note(self._scratch / "latest.json") == name
        if (needs_cache and not latest_in_cache) or self._superseded(record, name):
            return False
        if self._traced and not self._traced.whole(record, latest_in_cache=latest_in_cache):
            return False
        return self._place is None or self._place.still_holds(
            name, record.written, self._spec.build.inputs
        )

    def _run(self, spec: BuildSpec, path: Path, run_setup: RunSetup, *, clean: bool) -> Build:
        """Run setup once. Returns as much of the record as that settles."""
        _empty(path)
        (path / "prefix").mkdir()
        remove(self._scratch / "latest.json")
        kept = [
            t.before_build(spec.setup, spec.recipe, path.parent, clean=clean) for t in self._trees
        ]
        if self._traced:
            layered = bool(self._spec.sandbox and self._spec.sandbox.layered)
            self._traced.before_build(kept[0], clean=clean, layered=layered)
        self.workdir.mkdir(parents=True, exist_ok=True)
        if self._may_install() and not self._out_of_turn():
            self._external.set_latest(None)
        self._external.before_build()
        run = run_setup(path)
        filled, ended = is_filled(path, run.layers), run.failure is None
        elsewhere = not filled and self._external.seems_to_have_installed()
        if self._traced:
            self._traced.after_build(path, run.layers, filled=filled, guess=elsewhere, ended=ended)
            elsewhere = self._traced.habits.installs
        elif ended:
            self._external.remember(installs=elsewhere)
        if elsewhere and self._traced:
            self._external.set_latest(None)
        if run.failure:
            raise run.failure
        return Build(str(path), 0, elsewhere=elsewhere, layers=run.layers, filled=filled)

    def _out_of_turn(self) -> bool:
        turns = {turn.path.name for turn in self._turns}
        return self._traced is not None and digest(self._elsewhere) not in turns

    def _make(self, spec: BuildSpec, path: Path, run_setup: RunSetup) -> Build | None:
        """None if it turned out to install where other runs do, and must wait for its turn."""
        if self._place:
            self._place.before_build()
        record = self._run(spec, path, run_setup, clean=False)
        if self._traced and self._traced.may_be_stale:
            record = self._run(spec, path, run_setup, clean=True)
        if record.elsewhere and self._out_of_turn():
            return None
        if record.elsewhere:
            self._external.set_latest(path.name)
        # Commits that share a build must all find the same, so with `inputs` only the prefix stays.
        keeps = self._spec.commit is None or spec.setup.inputs is None
        lineage = self._traced.lineage if self._traced else Lineage()
        products = []
        for number, tree in enumerate(self._trees):
            saved = path / f"products-{number}" if keeps else None
            products.append(tuple(tree.after_build(spec.recipe, path.name, saved, lineage)))
        roots = [tree.root for tree in self._trees]
        named = mentioned(path, [*roots, self._scratch])
        record = dataclasses.replace(
            record,
            size=disk_use(path),
            products=tuple(products),
            written=self._place.after_build(path.name) if self._place else {},
            bound_to=tuple(str(root) for root in roots if root in named),
            needs_cache=self._scratch in named,
        )
        record = self._traced.complete(record) if self._traced else record
        write_json(self._scratch / "latest.json", path.name)
        write_json(path / "build.json", record)
        return record

    def replaced(self) -> bool:
        """Whether a setup that had never installed anything has done so during this run."""
        record = self._record if self._traced else None
        return record is not None and self._superseded(record, Path(record.path).name)

    def after_run(self, used: Callable[[], Collection[str] | None], *, finished: bool) -> None:
        if self._traced and self._record:
            self._traced.after_run(self._record, used(), finished=finished)

    def pack(self, archive: Path) -> None:
        assert self._build
        with tarfile.open(archive, "w") as tar:
            # An archive would lose the marks of what a layer has replaced.
            if not self.layers:
                tar.add(self._build.path, ".")

    def _unpack(self, archive: Path, path: Path) -> Build | None:
        """None if that build cannot serve here."""
        _empty(path)
        draft = path / "draft"
        with tarfile.open(archive) as tar:
            # It is the job's own build, and a virtualenv's links lead out of it.
            tar.extraction_filter = lambda member, _: member
            tar.extractall(draft)
        record = read_build(draft)
        if not record or record.needs_cache or record.elsewhere or not self._fits(record):
            return None
        remove(draft / "build.json")
        if record.path != str(path) and not relocate(draft, Path(record.path), path):
            return None
        for name in os.listdir(draft):
            (draft / name).rename(path / name)
        record = dataclasses.replace(record, path=str(path), outside={})
        write_json(path / "build.json", record)
        return record if self._whole(record, path.name) else None

    def close(self) -> None:
        for hold in self._holds:
            hold.release()


def _empty(path: Path) -> None:
    remove(path / "build.json")
    remove(path)
    path.mkdir()
