"""What a setup reads and installs outside all our folders, as far as that can be told.

A build such as `pip install .` lives in somebody's virtualenv, where the next one replaces it.
"""

import glob
import itertools
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bireme_jobs.spec import Setup
from bireme_launcher.builds.trees import stamp, walk
from bireme_launcher.protocol.launch import digest, text_of
from bireme_launcher.store.files import read_note, write_json

_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)\}?")
# What is only appended to is a log.
_PATH = re.compile(r"""(>>\s*["']?)?(?<![\w.:/}-])(~?/[^\s"';|&<>()$]+)""")
_INSTALLER = re.compile(r"\b(pip3?|conda|mamba|make|ninja|cmake|setup\.py)\b[^;&|]*\binstall\b")
# Of a folder that the command names, this many files are watched.
_WATCHED = 2000


def named_variables(setup: Setup) -> set[str]:
    return {name for name in _VARIABLE.findall(text_of(setup)) if not name.startswith("BIREME_")}


def named_paths(setup: Setup, environ: Mapping[str, str]) -> list[str]:
    """The absolute paths in the command, once its variables are put in."""
    known = {**environ, **setup.env}

    def value(found: re.Match[str]) -> str:
        inherited = found[1] != "PWD" and not found[1].startswith("BIREME_")
        return known.get(found[1], found[0]) if inherited else found[0]

    paths = _PATH.findall(_VARIABLE.sub(value, text_of(setup)))
    return [
        os.path.expanduser(path)
        for appended, path in paths
        if not appended and not path.startswith(("/dev/", "/proc/")) and not path.endswith(".log")
    ]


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
        text = text_of(setup)
        self._key = digest(text)
        self._installer = "BIREME_" not in text and _INSTALLER.search(text) is not None
        self._before: object = None

    @property
    def suspected(self) -> bool:
        """What this setup did the last time, or else what its command suggests."""
        known = self._read().get("installs", {}).get(self._key)
        return bool(self._installer or self._named) if known is None else bool(known)

    def is_latest(self, build: str) -> bool:
        return self._read().get("latest") == build

    def before_build(self) -> None:
        if self.suspected:
            write_json(self._notes, {**self._read(), "latest": None})
        self._before = self._look()

    def after_build(self, build: str, prefix: Path) -> bool:
        """Whether it installed there."""
        installs = not os.listdir(prefix) and (self._installer or self._look() != self._before)
        notes = self._read()
        notes["installs"] = {**notes.get("installs", {}), self._key: installs}
        write_json(self._notes, {**notes, "latest": build} if installs else notes)
        return installs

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
