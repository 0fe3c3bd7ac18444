"""Which packages have to move together, by what the installed releases say that they require."""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from bireme_bisect.packages.comparing import markers
from bireme_bisect.packages.freeze import installed
from bireme_bisect.packages.pins import Environments, Pin, Pins
from bireme_jobs.plain import from_plain
from bireme_launcher.store.files import read_note, write_json

_FORMAT = 1


@dataclass(frozen=True)
class Release:
    version: str
    requires: tuple[str, ...] = ()


class Requirements:
    """Kept in a file, since a bisect that resumes does not build its two ends again."""

    def __init__(self, file: Path, environments: Environments) -> None:
        self._file, self._environments, self._lock = file, environments, threading.Lock()
        stored = (read_note(file) or {}).get("releases", {})
        self._releases = {line: from_plain(Release, each) for line, each in stored.items()}

    def note(self, environment: Path, pins: Pins) -> None:
        with self._lock:
            if new := [pin for pin in pins.values() if pin.line not in self._releases]:
                found = installed(environment)
                for pin in (pin for pin in new if pin.name in found):
                    its = found[pin.name]
                    self._releases[pin.line] = Release(its.version, tuple(its.requires or ()))
                write_json(self._file, {"format": _FORMAT, "releases": self._releases})

    def of(self, pin: Pin | None) -> Iterator[tuple[str, SpecifierSet]]:
        release = self._releases.get(pin.line) if pin else None
        for text in release.requires if release else ():
            try:
                needed = Requirement(text)
            except InvalidRequirement:
                continue
            if not needed.marker or needed.marker.evaluate(
                markers(self._environments.python_version)
            ):
                yield canonicalize_name(needed.name), needed.specifier

    def _fits(self, pin: Pin | None, allowed: SpecifierSet) -> bool:
        release = self._releases.get(pin.line) if pin else None
        try:
            return release is not None and allowed.contains(release.version, prereleases=True)
        except InvalidVersion:
            return True

    def needs(self) -> Mapping[str, set[str]]:
        """For a changed package, those that must have moved if it has.

        A requirement that its own environment does not meet is none: the user does without it.
        """
        good, bad = self._environments.good, self._environments.bad
        needs: dict[str, set[str]] = {name: set() for name in self._environments.changed}
        for name in needs:
            for own, other in ((bad, good), (good, bad)):
                for needed, allowed in self.of(own.get(name)):
                    if self._fits(own.get(needed), allowed) and not self._fits(
                        other.get(needed), allowed
                    ):
                        mover, first = (name, needed) if own is bad else (needed, name)
                        needs.get(mover, set()).update({first} & needs.keys())
        return needs
