"""What a setup reads and installs outside all our folders, as far as that can be told.

A build such as `pip install .` lives in somebody's virtualenv, where the next one replaces it.
"""

import glob
import itertools
import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from bireme_jobs.spec import Setup
from bireme_launcher.builds.heuristics import is_installer, named_paths, text_of
from bireme_launcher.builds.trees import walk
from bireme_launcher.protocol.launch import digest
from bireme_launcher.store.files import read_note, stamp, write_json

# Of a folder that the command names, this many files are watched.
_WATCHED = 2000


class ExternalInstall:
    def __init__(
        self, notes: Path, setup: Setup, environ: Mapping[str, str], ours: Sequence[Path]
    ) -> None:
        self._notes, self._environ = notes, environ
        self._named = [
            path
            for path in map(Path, named_paths(setup, environ))
            if not any(path.is_relative_to(our) or our.is_relative_to(path) for our in ours)
        ]
        self._key = digest(text_of(setup))
        self._installer = is_installer(setup)
        self._before: object = None

    @property
    def suspected(self) -> bool:
        """What this setup did the last time, or else what its command suggests."""
        known = self._read().get("installs", {}).get(self._key)
        return bool(self._installer or self._named) if known is None else bool(known)

    def _latest(self) -> list[str]:
        return str(self._read().get("latest") or "").split()

    def is_latest(self, build: str) -> bool:
        return build in self._latest()

    def set_latest(self, build: str | None, earlier: Collection[str]) -> None:
        """The builds that the same run has `earlier` are meant to lie below this one."""
        latest = [name for name in self._latest() if name in earlier] + ([build] if build else [])
        write_json(self._notes, {**self._read(), "latest": " ".join(latest)})

    def before_build(self) -> None:
        self._before = self._look()

    def seems_to_have_installed(self) -> bool:
        return self._installer or self._look() != self._before

    def remember(self, *, installs: bool) -> None:
        notes = self._read()
        if (known := notes.get("installs", {})).get(self._key) != installs:
            write_json(self._notes, {**notes, "installs": {**known, self._key: installs}})

    def _read(self) -> dict[str, Any]:
        return dict(read_note(self._notes) or {})

    def _look(self) -> object:
        python = shutil.which("python3", path=self._environ.get("PATH")) or "/usr/bin/python3"
        bases = (os.path.dirname(os.path.dirname(python)), os.path.expanduser("~/.local"))
        packages = [
            os.stat(folder).st_mtime_ns
            for base in bases
            for folder in sorted(glob.glob(f"{glob.escape(base)}/lib/python*/*-packages"))
        ]
        inside = (e.path for path in self._named for _, e in itertools.islice(walk(path), _WATCHED))
        return packages, {path: stamp(path) for path in (*map(str, self._named), *inside)}
