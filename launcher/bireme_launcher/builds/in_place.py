"""What setup writes into the user's own working folder.

We never delete or restore anything there, so such a build is whole only until another writes.
"""

import os
from collections.abc import Collection, Container, Mapping
from pathlib import Path

from bireme_launcher.builds.trees import stamps
from bireme_launcher.store.files import FOLDER, Stamp, read_note, stamp, write_json

# Records of a build, not parts of it.
LOGS = (".log", "nohup.out")


class InPlaceBuild:
    def __init__(self, root: Path, notes: Path, skip: Collection[str]) -> None:
        self.root = root
        self._notes = notes
        self._skip = skip
        self._before: dict[str, Stamp] = {}
        self.reload()

    def reload(self) -> None:
        notes = read_note(self._notes) or {}
        self.known = bool(notes)
        # The builds that were made last, for one run.
        self._latest: list[str] = (notes.get("latest") or "").split()
        # Files that are surely a setup's own, and all that changed while one ran.
        self._products: dict[str, Stamp] = notes.get("products", {})
        self._written: set[str] = set(notes.get("written", ()))
        # The owner of the setup that last wrote each.
        self._writers: dict[str, str] = notes.get("writers", {})

    @property
    def holds_builds(self) -> bool:
        return any(not path.endswith(LOGS) for path in self._written)

    def inputs(self, inputs: Mapping[str, str]) -> dict[str, str]:
        """Leave out setup's own untouched products, or it would be rerun for having run."""
        return {
            path: token
            for path, token in inputs.items()
            if path not in self._products or stamp(self.root / path) != self._products[path]
        }

    def still_holds(
        self, build: str, written: Mapping[str, tuple[int, ...]], inputs: Container[str]
    ) -> bool:
        """A run may have changed what the latest build wrote, but not removed it."""
        for path, mark in written.items():
            now = stamp(self.root / path)
            if now != list(mark) and (not now or build not in self._latest or path in inputs):
                return False
        return True

    def before_build(self, earlier: Collection[str]) -> None:
        """`earlier` are the builds that this run has before this one."""
        self.reload()
        self._latest = [build for build in self._latest if build in earlier]
        if self.known:
            self._save()
        self._before = stamps(self.root, self._skip)

    def after_build(
        self, build: str, owner: str, others: Container[str | None]
    ) -> dict[str, tuple[int, ...]]:
        """What it relies on. That is not what the job's `others` setups wrote."""
        after = stamps(self.root, self._skip)
        changed = {
            path
            for path, mark in after.items()
            if mark not in (FOLDER, self._before.get(path)) and "__pycache__" not in path
        }
        # The user may have added a source meanwhile, so a new file that looks like one must
        # first be written by a second build.
        sources = {os.path.splitext(p)[1] for p in self._before.keys() - self._written} - {""}
        products = {
            path
            for path in changed
            if path.endswith(LOGS)
            or path in self._written
            or (path not in self._before and os.path.splitext(path)[1] not in sources)
        }
        self._products = {p: after[p] for p in (products | self._products.keys()) & after.keys()}
        # A build tool leaves alone what is up to date, yet the build relies on it.
        self._written = (changed | self._written) & after.keys()
        writers = {**self._writers, **dict.fromkeys(changed, owner)}
        self._writers = {path: writers[path] for path in writers.keys() & self._written}
        self._latest, self.known = [*self._latest, build], True
        self._save()
        return {
            path: tuple(after[path])
            for path in self._written
            if not path.endswith(LOGS) and self._writers.get(path) not in others
        }

    def written_by(self, owner: str) -> tuple[str, ...]:
        return tuple(p for p, who in self._writers.items() if who == owner and not p.endswith(LOGS))

    def _save(self) -> None:
        notes = {"products": self._products, "written": [*self._written], "writers": self._writers}
        write_json(self._notes, {"latest": " ".join(self._latest), **notes})
