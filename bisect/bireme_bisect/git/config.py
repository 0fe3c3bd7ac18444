"""A repository's configuration, as git itself works it out there."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from bireme_bisect.git.command import Git, quoted

Setting = tuple[str, str]


@dataclass(frozen=True)
class Config:
    """Its values may be credentials."""

    # In git's order, with includes resolved.
    settings: tuple[Setting, ...] = field(repr=False)
    # How many of them, from the first on, are the system's and the user's for every repository.
    general: int

    @cached_property
    def _last(self) -> dict[str, str]:
        return dict(self.settings)

    def get(self, key: str) -> str | None:
        return self._last.get(key)

    def enabled(self, key: str) -> bool:
        return (self.get(key) or "").lower() not in ("", "false", "no", "off", "0")

    def names(self, section: str) -> list[str]:
        """Of its subsections, such as the remotes."""
        keys = (key.partition(".")[2] for key in self._last if key.startswith(f"{section}."))
        return list(dict.fromkeys(key.rpartition(".")[0] for key in keys if "." in key))

    @property
    def object_format(self) -> str:
        return self.get("extensions.objectformat") or "sha1"

    @cached_property
    def promisors(self) -> list[str]:
        """The remotes from which a partial clone gets what it lacks."""
        return [
            name
            for name in self.names("remote")
            if self.enabled(f"remote.{name}.promisor")
            or self.get(f"remote.{name}.partialclonefilter")
            or name == self.get("extensions.partialclone")
        ]

    def without_filters(self, but: str | None = None) -> dict[str, str]:
        """The settings that turn the filters off."""
        off = {"clean": "", "smudge": "", "process": "", "required": "false"}
        # `git -c` ends a key at its first equals sign.
        names = [name for name in self.names("filter") if name != but and "=" not in name]
        return {f"filter.{name}.{key}": value for name in names for key, value in off.items()}


def read_config(git: Git, common_dir: str, added: Sequence[Setting] = ()) -> Config:
    words = git.run("config", "--list", "-z", "--show-origin").split("\0")[:-1]
    settings: list[Setting] = []
    general, own = None, os.path.realpath(f"{common_dir}/config")
    for origin, row in zip(words[::2], words[1::2], strict=True):
        key, has_value, value = row.partition("\n")
        if general is None and origin.startswith("file:"):
            if key.startswith("includeif."):
                # What the system's and the user's files say then depends on the repository.
                general = 0
            elif os.path.realpath(os.path.join(git.folder, origin.removeprefix("file:"))) == own:
                general = len(settings)
        if not (origin.startswith("command line") and key in dict(added)):
            settings.append((key, value if has_value else "true"))
    return Config((*settings, *added), general or 0)


def config_text(settings: Iterable[Setting]) -> str:
    lines = []
    for key, value in settings:
        section, _, rest = key.partition(".")
        middle, dotted, name = rest.rpartition(".")
        header = f"{section} {quoted(middle)}" if dotted else section
        lines.append(f"[{header}]\n\t{name} = {quoted(value)}\n")
    return "".join(lines)
