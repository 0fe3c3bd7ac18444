"""Making a node ready for one run: its folders, and a build for each setup that its roles use."""

import filecmp
import itertools
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from bireme_jobs.errors import InputError
from bireme_jobs.spec import JOB_ITSELF
from bireme_launcher.builds.builder import Builder, Opened, RunSetup
from bireme_launcher.builds.in_place import LOGS
from bireme_launcher.builds.record import holds_files
from bireme_launcher.builds.trees import Tree
from bireme_launcher.builds.turns import Turns
from bireme_launcher.protocol.launch import Folder, RunSpec, digest
from bireme_launcher.store.files import FOLDER, stamp
from bireme_launcher.workspace import mirror
from bireme_launcher.workspace.cache import Cache, Hold

_USE_THE_PREFIX = "Have each build in $BIREME_CACHE and install into $BIREME_PREFIX."


class NodeBuilds:
    """`pause` is called while waiting for another run's lock, and raises to give up.

    In a folder of ours, no setup sees what another wrote. So a build is the same whichever roles
    share its node, and can be reused without the others.
    """

    def __init__(
        self,
        cache: Cache,
        blobs: mirror.Blobs,
        spec: RunSpec,
        environ: Mapping[str, str],
        pause: Callable[[], None],
    ) -> None:
        self._cache, self._blobs, self._spec = cache, blobs, spec
        self._environ, self._pause = environ, pause
        self._turns = Turns(cache, pause)
        self._holds: list[Hold] = []
        self._folders: list[Opened] = []
        # By owner. Roles that have no setup at all still get their variables from the job's.
        self.builders: dict[str, Builder] = {}

    @property
    def checkout(self) -> Path | None:
        return self._folders[0].root if self._spec.commit else None

    def workdir(self, owner: str) -> Path:
        place = self._spec.workdirs[owner]
        return self._folders[place.folder].root / place.path

    def of(self, role: str) -> Builder:
        return self.builders[self._spec.builder_of(role)]

    def open(self, owners: Collection[str]) -> None:
        self._folders = [self._open(folder) for folder in self._spec.folders]
        for owner in (o for o in dict.fromkeys((JOB_ITSELF, *self._spec.builds)) if o in owners):
            self.builders[owner] = Builder(
                self._cache,
                self._spec,
                owner,
                self._folders,
                self._environ,
                self._turns,
                self._pause,
            )
            self.builders[owner].open()

    def _open(self, folder: Folder) -> Opened:
        root = Path(folder.path)
        if folder.files is None:
            return Opened(root, None)
        if folder.shipped:
            self._holds.append(hold := self._cache.hold_any("trees", digest(folder.project)))
            root = hold.path / "files"
            mirror.fill(root, folder, self._blobs.folder(folder.project), hold.path / "files.json")
        else:
            hold = self._cache.wait_for("trees", digest(folder.path), self._pause)
            self._holds.append(hold)
        return Opened(root, Tree(root, folder.files, hold.path))

    @property
    def _with_setup(self) -> list[Builder]:
        return [builder for builder in self.builders.values() if builder.spec]

    def build(self, run_setup: RunSetup, archive: Path | None) -> list[str]:
        """`archive` is the job's own build, as another node made it. Returns warnings."""
        builders = self._with_setup
        for folder in self._folders:
            if folder.tree and not any(folder.root in builder.trees for builder in builders):
                folder.tree.sweep()
        while not self._provide(builders, run_setup, archive):
            self._let_go()
        warnings = list(self._bring_together(builders))
        self._turns.share(self._contested())
        if any(builder.made for builder in builders):
            self._cache.trim(self._spec.cache_limit)
        for owner in self._spec.workdirs:
            self.workdir(owner).mkdir(parents=True, exist_ok=True)
        return warnings

    def _provide(self, builders: list[Builder], run_setup: RunSetup, archive: Path | None) -> bool:
        """False if it must wait for its turn and try again."""
        if not self._turns.take(self._contested, shared=True):
            return False
        if self._turns and not all(builder.find() for builder in builders):
            self._let_go()
            if not self._turns.take(self._contested, shared=False):
                return False
        apart = {b: list(b.trees.values()) if builders[1:] else [] for b in builders}
        for tree in itertools.chain(*apart.values()):
            tree.set_aside()
        earlier: list[str] = []
        for builder, trees in apart.items():
            for tree in trees:
                tree.bring_back()
            if not builder.build(run_setup, None if builder.owner else archive, tuple(earlier)):
                return False
            assert builder.path
            earlier.append(builder.path.name)
            for tree in trees:
                tree.set_aside()
        return True

    def _contested(self) -> set[str]:
        builders = self._with_setup if self._spec.takes_turns else []
        return {place for builder in builders for place in builder.contested()}

    def _let_go(self) -> None:
        for builder in self.builders.values():
            builder.let_go()
        self._turns.release()

    def _bring_together(self, builders: list[Builder]) -> Iterator[str]:
        """Where two wrote different things, neither is put back: one role would get the wrong."""
        clashes: dict[Path, set[str]] = {folder.root: set() for folder in self._folders}
        for one, other in itertools.combinations(builders, 2):
            for root in one.trees.keys() & other.trees.keys():
                ours, theirs = one.products(root), other.products(root)
                paths = {p for p in ours.keys() & theirs.keys() if not _same(ours[p], theirs[p])}
                clashes[root] |= paths
                if named := [path for path in paths if not path.endswith(LOGS)]:
                    clash = f"{_both(one, other)} write different things to {min(named)}"
                    # What then goes wrong for want of that file would be held against the commit.
                    if self._spec.sandbox:
                        raise InputError(f"{clash}, so a bisect cannot trust it.", _USE_THE_PREFIX)
                    yield f"{clash}, so the replicas cannot use it. {_USE_THE_PREFIX}"
            if shared := self._shared_in_place(one, other):
                yield (
                    f"{_both(one, other)} build in one folder, so either may reuse or replace "
                    f"the other's files, such as {min(shared)}. {_USE_THE_PREFIX}"
                )
        for builder in builders if builders[1:] else ():
            for root, tree in builder.trees.items():
                tree.bring_back(clashes[root])

    def _shared_in_place(self, one: Builder, other: Builder) -> set[str]:
        """A build tool that finds the other's file up to date writes nothing."""
        ours, theirs = one.written_in_place, other.written_in_place
        if self.workdir(one.owner) == self.workdir(other.owner):
            return ours | theirs
        return ours & theirs

    def layers(self) -> dict[str, Path]:
        """For each layered folder, what setup installed there. All replicas of a node see it."""
        chosen: dict[str, Builder] = {}
        for builder in self._with_setup:
            for folder, layer in builder.layers.items():
                first = chosen.setdefault(folder, builder)
                if first is not builder and holds_files(layer):
                    if holds_files(first.layers[folder]):
                        raise InputError(
                            f"{_both(first, builder)} both write to {folder}, where a bisect "
                            "cannot keep their builds apart.",
                            "Have each install into $BIREME_PREFIX.",
                        )
                    chosen[folder] = builder
        return {folder: builder.layers[folder] for folder, builder in chosen.items()}

    def close(self) -> None:
        for builder in self.builders.values():
            builder.close()
        self._turns.release()
        for hold in self._holds:
            hold.release()


def _both(one: Builder, other: Builder) -> str:
    return f"The setups of {one.owner or 'the job'} and {other.owner}"


def _same(one: Path, other: Path) -> bool:
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and os.readlink(one) == os.readlink(other)
    if FOLDER in (stamp(one), stamp(other)):
        return stamp(one) == stamp(other)
    # A process that serves many runs must not remember the answer for a path.
    filecmp.clear_cache()
    return filecmp.cmp(one, other, shallow=False)
