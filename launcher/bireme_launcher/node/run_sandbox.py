"""One run's `Sandbox` on one node, turned into orders for the reaper."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bireme_jobs.errors import ClusterError
from bireme_jobs.plain import to_plain
from bireme_launcher.builds import record
from bireme_launcher.builds.builder import Builder
from bireme_launcher.builds.node_builds import NodeBuilds
from bireme_launcher.node.processes import Processes
from bireme_launcher.protocol.sandbox import Sandbox
from bireme_launcher.store import trace
from bireme_launcher.store.files import Journal, remove
from bireme_launcher.workspace.cache import Cache, Hold

_SETUID = re.compile(r"(?<![\w.-])(sudo|doas|pkexec)(?![\w./-])")


class RunSandbox:
    def __init__(
        self, asked: Sandbox, processes: Processes, builds: NodeBuilds, cache: Cache, folder: Path
    ) -> None:
        self._asked, self._processes, self._builds = asked, processes, builds
        self._cache, self._folder = cache, folder
        self._throwaway: Hold | None = None
        self._mounted = False
        # Of the mounts that are in force.
        self._layers: list[str] = []
        self._binds: dict[str, str] = {}
        self._problem: str | None = None
        # The traces of those that use each build, by its owner.
        self._replicas: dict[str, list[Path]] = {}

    def mount_for_setup(self, build: Path) -> list[str]:
        """Returns the folders whose changes are kept in the build."""
        layered = self._asked.layered
        # An installer would delete the old copy there, and with it the checkout's files.
        installed = [folder for folder in self._asked.protected if _within(folder, layered)]
        binds = [bind for bind in self._asked.binds if not _within(bind[0], installed)]
        self._mount({folder: (None, record.layer(build, folder)) for folder in layered}, binds)
        return self._layers

    def mount_for_replicas(self) -> None:
        built = self._builds.layers()
        layers = {folder: (built.get(folder), None) for folder in self._asked.layered}
        self._mount(layers, self._asked.binds)
        # To go on would test whatever is installed there, and not this commit.
        if lost := built.keys() - self._layers:
            raise ClusterError(f"what setup installed in {min(lost)} is lost: {self._problem}.")

    def _mount(
        self,
        layers: Mapping[str, tuple[Path | None, Path | None]],
        binds: Iterable[tuple[str, str]],
    ) -> None:
        """Each layer has its middle and its upper folder. With no upper, changes are dropped."""
        places = {outside: place for outside, place in binds if self._has(place)}
        self._layers, self._binds, self._problem = [], {}, None
        if not (layers or places or self._mounted):
            return
        plan = []
        for folder, (middle, upper) in layers.items():
            self._throwaway = self._throwaway or self._cache.hold_any("spools", os.urandom(8).hex())
            own = self._throwaway.path / os.urandom(4).hex()
            paths = {"middle": middle, "upper": upper or own / "upper", "work": own / "work"}
            plan.append({"folder": folder, **to_plain(paths)})
        sources = [(f"{self._builds.checkout}/{place}", to) for to, place in places.items()]
        self._mounted = True
        made, self._problem = self._processes.mount(plan, sources)
        self._layers = [folder for folder in layers if folder in made]
        self._binds = {outside: place for outside, place in places.items() if outside in made}

    def _has(self, place: str) -> bool:
        """A link there may lead to the very files that the bind is to hide."""
        if (checkout := self._builds.checkout) is None:
            return False
        real = Path(os.path.realpath(checkout / place))
        return real.exists() and real.is_relative_to(checkout.resolve())

    def trace_setup(self, owner: str, build: Path, argv: Sequence[str]) -> dict[str, Any] | None:
        return self._order(owner, build / record.TRACE, argv) if self._asked.trace_setup else None

    def trace_replica(self, role: str, file: Path, argv: Sequence[str]) -> dict[str, Any] | None:
        if not self._asked.trace_replicas:
            return None
        self._replicas.setdefault(self._builds.of(role).owner, []).append(file)
        return self._order(role, file, argv, lookups=self._asked.trace_lookups)

    def _order(
        self, owner: str, file: Path, argv: Sequence[str], *, lookups: bool = False
    ) -> dict[str, Any]:
        file.parent.mkdir(parents=True, exist_ok=True)
        if self._problem:
            Journal(file).append(["unmounted", self._problem])
        may_restrict = not any(map(_SETUID.search, argv))
        return {
            "file": str(file),
            "rules": self._rules(self._builds.of(owner).variables),
            "may_restrict": may_restrict,
            "lookups": lookups,
        }

    def _rules(self, variables: Mapping[str, str]) -> dict[str, Any]:
        asked = self._asked
        ours: dict[Path, str | None] = {self._cache.root: None, self._folder: None}
        if checkout := self._builds.checkout:
            ours |= {checkout.parent: "..", checkout: "."}
        spelled = {form: name for p, name in ours.items() for form in (str(p), str(p.resolve()))}
        covered = [*self._layers, *self._binds]
        protected = [path for path in asked.protected if not _within(path, covered)]
        # They may lie in /dev/shm.
        kept = [path for path in (*protected, *self._layers) if not _within(path, self._binds)]
        system = dict.fromkeys(("/proc", "/sys", "/dev"))
        watched = {"BIREME_CACHE": trace.CACHE, "BIREME_PREFIX": trace.PREFIX}
        return {
            "names": {**system, **{path: path for path in kept}, **self._binds, **spelled},
            "protected": dict.fromkeys(protected, True)
            | dict.fromkeys([*covered, *spelled], False),
            "watched": {
                os.path.realpath(variables[name]): word
                for name, word in watched.items()
                if name in variables
            },
        }

    def copy_setup_trace(self, builder: Builder, target: Path) -> None:
        if (build := builder.path) and (build / record.TRACE).exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(build / record.TRACE, target)

    def replicas_used(self, owner: str) -> set[str] | None:
        """What those that use a build did in our own folders. None if that is not known."""
        records = trace.read_records(files := self._replicas.get(owner, []))
        return None if records["gap"] or not files else records["used"]

    def close(self) -> None:
        """When no process is left."""
        if self._mounted:
            self._processes.mount([], [])
        if hold := self._throwaway:
            with contextlib.suppress(OSError):  # it will be evicted
                remove(hold.path)
                remove(f"{hold.path}.lock")  # its name is never used again
            hold.release()


def _within(path: str, folders: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder}/") for folder in folders)
