"""Finding or making the build of one setup, the job's or a role's, for one run on one node."""

import dataclasses
import os
import tarfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bireme_launcher.builds.external import ExternalInstall
from bireme_launcher.builds.in_place import InPlaceBuild
from bireme_launcher.builds.lineage import Lineage
from bireme_launcher.builds.mentions import mentioned, relocate
from bireme_launcher.builds.record import Build, is_filled, layer, read_build
from bireme_launcher.builds.traced import TracedSetup
from bireme_launcher.builds.trees import Tree
from bireme_launcher.builds.turns import Turns
from bireme_launcher.protocol.launch import BuildSpec, RunSpec, digest
from bireme_launcher.store.files import read_note, remove, write_json
from bireme_launcher.store.private import private_folder
from bireme_launcher.workspace.cache import Cache, Hold, disk_use


@dataclass(frozen=True)
class SetupRun:
    # The folders whose changes went to a layer.
    layers: tuple[str, ...]
    # What to raise, if it failed.
    failure: Exception | None


# Its arguments are the setup's owner and the build's folder.
RunSetup = Callable[[str, Path], SetupRun]


@dataclass(frozen=True)
class Opened:
    """One of a run's folders, as this node has it."""

    root: Path
    # None for the user's own.
    tree: Tree | None


class Builder:
    def __init__(
        self,
        cache: Cache,
        spec: RunSpec,
        owner: str,
        folders: Sequence[Opened],
        environ: Mapping[str, str],
        turns: Turns,
        pause: Callable[[], None],
    ) -> None:
        """`pause` is as for `Cache.wait_for`."""
        self._cache, self._spec, self._folders = cache, spec, folders
        self._environ, self._turns, self._pause = environ, turns, pause
        self.owner, self.spec = owner, spec.builds.get(owner)
        self._trees: list[Tree] = []
        self._place: InPlaceBuild | None = None
        self._scratch_hold: Hold | None = None
        self._build: Hold | None = None
        self._record: Build | None = None
        self._traced: TracedSetup | None = None
        self._earlier: Collection[str] = ()
        # Whether the build is new on this node.
        self.made = False
        self.variables: dict[str, str] = {}

    @property
    def trees(self) -> dict[Path, Tree]:
        """The folders of ours that its setup works in, by their roots."""
        return {tree.root: tree for tree in self._trees}

    def products(self, root: Path) -> dict[str, Path]:
        """What the build has for one of `trees`, and where it keeps each."""
        assert self._build and self._record
        number = list(self.trees).index(root)
        saved = self._build.path / f"products-{number}"
        return {path: saved / path for path in self._record.products[number]}

    @property
    def written_in_place(self) -> set[str]:
        place, record = self._place, self._record
        return {str(place.root / path) for path in record.own} if place and record else set()

    @property
    def path(self) -> Path | None:
        """The folder of the build that this run holds."""
        return self._build.path if self._build else None

    @property
    def layers(self) -> dict[str, Path]:
        record = self._record
        return {f: layer(Path(record.path), f) for f in record.layers} if record else {}

    def open(self) -> None:
        first, sandbox, commit = self._folders[0].root, self._spec.sandbox, self._spec.commit
        traced = self.spec if sandbox and sandbox.trace_setup and commit else None
        workdir = self._spec.workdirs[self.owner]
        self._workdir = self._folders[workdir.folder].root / workdir.path
        # One for each working folder, since an incremental build goes by the times of its files.
        # A traced setup shares it with no other, so that we know what went into its files.
        apart = filter(None, [commit and str(first), traced and traced.recipe, self.owner])
        name = digest(str(self._workdir), *apart)
        self._scratch_hold = self._cache.wait_for("caches", name, self._pause, shared=True)
        self._scratch = self._scratch_hold.path
        (self._scratch / "files").mkdir(exist_ok=True)
        self.variables["BIREME_CACHE"] = str(self._scratch / "files")
        if commit:
            self.variables |= {"BIREME_CHECKOUT": str(first), "BIREME_COMMIT": commit}
        if self.spec:
            self._open_folders(self.spec)
        if traced:
            notes, in_place = self._notes(traced.recipe), [self._place.root] if self._place else []
            self._traced = TracedSetup(
                traced, self._trees[0], self._scratch, notes, self._environ, in_place
            )

    def _open_folders(self, spec: BuildSpec) -> None:
        """The checkout, and the one that its working folder lies in."""
        workdir = self._spec.workdirs[self.owner]
        numbers = sorted({workdir.folder, *([0] if self._spec.commit else [])})
        folders = [self._folders[number] for number in numbers]
        for folder in folders:
            if folder.tree:
                self._trees.append(folder.tree.seen_by(self.owner) if self.owner else folder.tree)
            else:
                notes, skip = self._notes(str(folder.root)), {str(self._cache.root.parent)}
                self._place = InPlaceBuild(folder.root, notes, skip)
        ours = [self._cache.root, *(folder.root for folder in folders)]
        notes = self._notes(self._elsewhere)
        self._external = ExternalInstall(notes, spec.setup, self._environ, ours)

    def _notes(self, name: str) -> Path:
        return private_folder(self._cache.root / "places") / f"{digest(name)}.json"

    def find(self) -> bool:
        """Hold a build that serves this run, or else a folder to make it in."""
        assert self.spec
        self._build, self._record = self._find(self.spec)
        return self._record is not None

    def let_go(self) -> None:
        if self._build:
            self._build.release()
        self._build = self._record = None

    def build(self, run_setup: RunSetup, archive: Path | None, earlier: Collection[str]) -> bool:
        """Find the build, unpack `archive`, or call `run_setup`. False if it must wait its turn.

        `earlier` names the builds that this run has taken before it.
        """
        if self._build is None:
            self.find()
        assert self.spec and self._build
        spec, path, self._earlier = self.spec, self._build.path, earlier
        self.variables["BIREME_PREFIX"] = str(path / "prefix")
        if found := self._record or (self._unpack(archive, path) if archive else None):
            sources = {name: token for name, token in found.sources.items() if token}
            lineage = Lineage(sources, filled=found.filled)
            for number, tree in enumerate(self._trees):
                saved, products = path / f"products-{number}", list(found.products[number])
                tree.restore(spec.recipe, path.name, saved, products, lineage)
        self.made |= found is None
        self._record = found or self._make(spec, path, run_setup)
        if self._record:
            self._build.share()
        return self._record is not None

    @property
    def _elsewhere(self) -> str:
        return "elsewhere" + self._spec.folders[0].project

    def _may_install(self) -> bool:
        if self._traced is None:
            return self._external.suspected
        habits = self._traced.habits
        return habits.installs or not habits.observed

    def contested(self) -> list[str]:
        """What setup may write to that is not this run's alone."""
        names = [self._elsewhere] if self._may_install() else []
        if place := self._place:
            place.reload()
            names += [str(place.root)] if place.holds_builds or not place.known else []
        return names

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
        assert self.spec
        needs_cache = record.needs_cache or self.spec.runs_use_cache
        latest_in_cache = read_note(self._scratch / "latest.json") == name
        if (needs_cache and not latest_in_cache) or self._superseded(record, name):
            return False
        if self._traced and not self._traced.whole(record, latest_in_cache=latest_in_cache):
            return False
        return self._place is None or self._place.still_holds(
            name, record.written, self.spec.inputs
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
            self._trees[0].note_sources()
        self._workdir.mkdir(parents=True, exist_ok=True)
        if self._may_install() and not self._out_of_turn():
            self._external.set_latest(None, self._earlier)
        self._external.before_build()
        run = run_setup(self.owner, path)
        filled, ended = is_filled(path, run.layers), run.failure is None
        elsewhere = not filled and self._external.seems_to_have_installed()
        if self._traced:
            self._traced.after_build(path, run.layers, filled=filled, guess=elsewhere, ended=ended)
            elsewhere = self._traced.habits.installs
        elif ended:
            self._external.remember(installs=elsewhere)
        if elsewhere and self._traced:
            self._external.set_latest(None, self._earlier)
        if run.failure:
            raise run.failure
        return Build(str(path), 0, elsewhere=elsewhere, layers=run.layers, filled=filled)

    def _out_of_turn(self) -> bool:
        return self._traced is not None and self._elsewhere not in self._turns

    def _make(self, spec: BuildSpec, path: Path, run_setup: RunSetup) -> Build | None:
        """None if it turned out to install where other runs do, and must wait for its turn."""
        if self._place:
            self._place.before_build(self._earlier)
        record = self._run(spec, path, run_setup, clean=False)
        if self._traced and self._traced.may_be_stale:
            record = self._run(spec, path, run_setup, clean=True)
        if record.elsewhere and self._out_of_turn():
            return None
        if record.elsewhere:
            self._external.set_latest(path.name, self._earlier)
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
            bound_to=tuple(str(root) for root in roots if root in named),
            needs_cache=self._scratch in named,
        )
        if place := self._place:
            written = place.after_build(path.name, self.owner, {*self._spec.builds} - {self.owner})
            record = dataclasses.replace(record, written=written, own=place.written_by(self.owner))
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
        for hold in filter(None, (self._build, self._scratch_hold)):
            hold.release()


def _empty(path: Path) -> None:
    remove(path / "build.json")
    remove(path)
    path.mkdir()
