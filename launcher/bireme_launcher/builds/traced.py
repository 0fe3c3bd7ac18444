"""What a commit's setup was seen to read and write, and so when its build is to be trusted."""

import dataclasses
import itertools
import os
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bireme_jobs.plain import from_plain
from bireme_launcher.builds.heuristics import download_caches
from bireme_launcher.builds.lineage import Lineage, freshen, tracked
from bireme_launcher.builds.mentions import mentioned_in
from bireme_launcher.builds.record import TRACE, Build
from bireme_launcher.builds.trees import Tree, walk
from bireme_launcher.protocol.launch import BuildSpec
from bireme_launcher.store.files import FOLDER, Journal, read_note, remove, stamp, write_json
from bireme_launcher.store.trace import CACHE, PREFIX, Trace, read_trace

# Of a folder that was moved into place, this many files are watched.
_WATCHED = 2000


@dataclass(frozen=True)
class Habits:
    """What is known of one setup, from all its builds on this node."""

    # One of them has run to its end.
    observed: bool = False
    # The files that they left outside our folders, as the last one left them.
    installed: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    lineage: Lineage = field(default_factory=Lineage)
    # The last was not traced in full, and may have installed anywhere.
    doubted: bool = False

    @property
    def installs(self) -> bool:
        return bool(self.installed) or self.doubted


class TracedSetup:
    def __init__(
        self,
        spec: BuildSpec,
        tree: Tree,
        scratch: Path,
        notes: Path,
        environ: Mapping[str, str],
        in_place: Sequence[Path],
    ) -> None:
        """What setup does `in_place`, in the user's working folder, is looked after elsewhere."""
        self._spec, self._tree, self._scratch, self._notes = spec, tree, scratch, notes
        self._is_cache = download_caches({**environ, **spec.setup.env})
        self._in_place = tuple(f"{folder.resolve()}/" for folder in in_place)
        # Of what lies in $BIREME_CACHE, beside the checkout, or in a tool's own cache.
        self._nearby = scratch / "lineage.json"
        self._inherited: list[Lineage] = []
        self._cache_is_stale = False
        self._trace = Trace()
        # Of the build just made.
        self.may_be_stale = False
        self.lineage = Lineage()

    @property
    def habits(self) -> Habits:
        return from_plain(Habits, read_note(self._notes) or {})

    def before_build(self, kept: Lineage, *, clean: bool, layered: bool) -> None:
        """`kept` is that of the products that are still in the checkout."""
        habits, root, files = self.habits, self._tree.root, self._tree.files
        nearby = from_plain(Lineage, read_note(self._nearby) or {})
        self._inherited = [kept, nearby, habits.lineage]
        now = time.time_ns()
        if clean:
            remove(self._scratch / "files")
            (self._scratch / "files").mkdir()
            freshen(root, {*nearby.sources, *habits.lineage.sources}, now)
            self._inherited = []
        afresh = not any(lineage.sources for lineage in self._inherited)
        if (not habits.observed and self._tree.used) or (layered and afresh):
            # What the user has built or installed, outside or below a layer, may look newer.
            freshen(root, files, now)
        elif not _unchanged(habits.installed):
            freshen(root, habits.lineage.sources, now)
        for lineage in self._inherited:
            freshen(root, lineage.changed(files), max(other.time for other in self._inherited))
        # A build tool does not remove the product of a source that is gone.
        self._cache_is_stale = self._fills_cache() and not nearby.sources.keys() <= files.keys()

    def after_build(
        self, path: Path, layers: Collection[str], *, filled: bool, guess: bool, ended: bool
    ) -> None:
        """`guess` is whether it seems to have installed; `ended`, whether it succeeded."""
        trace = self._trace = read_trace([path / TRACE])
        files, before = self._tree.files, self.habits
        read = tracked(trace.read, files)
        self.may_be_stale = self._spec.setup.incremental is not True and (
            self._cache_is_stale
            or any(lineage.missed(files, read, filled=filled) for lineage in self._inherited)
        )
        # A file that was not read again is still in there as it was.
        sources = {p: t for lineage in self._inherited for p, t in lineage.sources.items()} | read
        self.lineage = Lineage(sources, time.time_ns(), filled)
        left = set(self._left_outside(layers))
        beside = any(name.startswith("../") for name in trace.written)
        if self._fills_cache() or beside or self._nearby.exists() or any(map(self._is_cache, left)):
            write_json(self._nearby, self.lineage)
        installed = _stamps({*before.installed, *filter(self._is_product, left)})
        # The layers and the prefix are where it is meant to install.
        unsure = guess or (not filled and self._spec.setup.inputs is None)
        doubted = (trace.gap is not None and unsure) if ended else before.doubted
        lineage = self.lineage if installed else Lineage()
        if (habits := Habits(before.observed or ended, installed, lineage, doubted)) != before:
            write_json(self._notes, habits)

    def _fills_cache(self) -> bool:
        return bool(os.listdir(self._scratch / "files"))

    def _left_outside(self, layers: Collection[str]) -> Iterator[str]:
        private = (*self._in_place, *(f"{folder}/" for folder in layers))
        for name in self._trace.written:
            path = os.path.normpath(self._tree.root / name)
            if not name.startswith(("/", "../")) or self._is_private(path, private):
                continue
            if (mark := stamp(path)) == FOLDER and not self._is_cache(path):
                yield from (e.path for _, e in itertools.islice(walk(Path(path)), _WATCHED))
            elif mark:
                yield path

    def _is_private(self, path: str, folders: tuple[str, ...]) -> bool:
        """A link on the way may lead into those, or into our own. If it leads anywhere else, the
        trace has the real path too."""
        folder = os.path.dirname(path)
        return f"{path}/".startswith(folders) or (
            os.path.realpath(folder) != folder and not path.startswith(f"{self._tree.root.parent}/")
        )

    def _is_product(self, path: str) -> bool:
        record = path.endswith((".log", ".lock")) or "/__pycache__/" in path or "/.git/" in path
        return not record and not self._is_cache(path)

    def complete(self, record: Build) -> Build:
        """The record of the build just made, with what the trace adds."""
        trace, root, files = self._trace, self._tree.root, self._tree.files
        installed = self.habits.installed
        read = (
            path
            for path in trace.read - trace.written
            if path[0] == "/" and self._is_product(path) and not path.startswith(self._in_place)
        )
        absent = {path: "" for path in trace.missing if path not in files}
        sources = tracked(self.lineage.sources, files)
        named = mentioned_in(installed, [root, self._scratch])
        bound = root in named or any(path.startswith(f"{root.parent}/") for path in installed)
        # An incremental build stands on what the builds before it read.
        journal = Journal(Path(record.path, TRACE))
        journal.extend(["read", path] for path in sorted(sources.keys() - trace.read))
        return dataclasses.replace(
            record,
            bound_to=tuple({*record.bound_to, *([str(root)] if bound else [])}),
            needs_cache=record.needs_cache or self._scratch in named,
            sources=absent | sources,
            outside={**_stamps(read), **installed},
            fills_cache=self._fills_cache(),
        )

    def fits(self, record: Build) -> bool:
        """Commits share a build by `inputs`, which may leave out a file that it read."""
        return all(self._tree.files.get(p, "") == token for p, token in record.sources.items())

    def whole(self, record: Build, *, latest_in_cache: bool) -> bool:
        spared = latest_in_cache or not record.fills_cache or self._spares(record).exists()
        return spared and _unchanged(record.outside)

    def after_run(self, record: Build, used: Collection[str] | None, *, finished: bool) -> None:
        """`used` is what the replicas did in our folders, if that is known."""
        if used is None:
            return
        if {f"{CACHE} read", f"{CACHE} missing"} & set(used):
            remove(self._spares(record))
        elif finished and record.fills_cache:
            self._spares(record).touch()
        if f"{PREFIX} written" in used and self._spec.setup.inputs is not None:
            remove(Path(record.path, "build.json"))  # another commit would find this one's files

    def _spares(self, record: Build) -> Path:
        """It exists once these commands have been seen to do without $BIREME_CACHE."""
        return Path(record.path, f"spares-cache-{self._spec.runs}")


def _stamps(paths: Iterable[str]) -> dict[str, tuple[int, ...]]:
    return {path: tuple(mark) for path in paths if (mark := stamp(path)) and mark != FOLDER}


def _unchanged(stamps: Mapping[str, tuple[int, ...]]) -> bool:
    return all(stamp(path) == list(mark) for path, mark in stamps.items())
