"""What an environment holds, as a bisect's request stores it."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Pin:
    """A release from the index, or whatever is at a URL."""

    # In its canonical spelling.
    name: str
    version: str | None = None
    url: str | None = None

    @property
    def line(self) -> str:
        return f"{self.name} @ {self.url}" if self.url else f"{self.name}=={self.version}"

    @property
    def spelled(self) -> str:
        return self.url or self.version or ""


Pins = Mapping[str, Pin]
"""By name."""


@dataclass(frozen=True)
class Environments:
    good: Mapping[str, Pin]
    bad: Mapping[str, Pin]
    # The interpreter of every trial, and its version.
    python: str
    python_version: str
    # The lines of the freeze files that name an index, as uv's arguments.
    index: tuple[str, ...] = ()
    # Where editable and local packages are imported from, in every trial.
    folders: tuple[str, ...] = ()
    # What the search cannot cover, in sentences.
    gaps: tuple[str, ...] = ()

    @property
    def changed(self) -> list[str]:
        names = {*self.good, *self.bad}
        return sorted(name for name in names if self.good.get(name) != self.bad.get(name))
