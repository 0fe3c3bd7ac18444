"""Whether an incremental build has redone all that it should, judged by the files that it read."""

import contextlib
import os
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Lineage:
    """What went into the files that earlier builds have left in some place."""

    # As in `Checkout.files`.
    sources: Mapping[str, str] = field(default_factory=dict)
    # When the last of those builds ended, in nanoseconds.
    time: int = 0
    # Whether it put anything in its prefix or its layers, which every build starts without.
    filled: bool = False

    def changed(self, files: Mapping[str, str]) -> list[str]:
        return [path for path, token in self.sources.items() if files.get(path) != token]

    def missed(self, files: Mapping[str, str], read: Container[str], *, filled: bool) -> bool:
        """Whether a build of `files` may have kept a product that is out of date."""
        overlooked = any(path in files and path not in read for path in self.changed(files))
        return overlooked or (self.filled and not filled)


def tracked(paths: Iterable[str], files: Mapping[str, str]) -> dict[str, str]:
    """Those of `files` that are among `paths`, or are links on the way to one."""
    found = {}
    for path in paths:
        while path and path not in files:
            path = path.rpartition("/")[0]
        if path:
            found[path] = files[path]
    return found


def freshen(root: Path, paths: Iterable[str], time: int) -> None:
    """Make files look newer than what was built by then, since build tools go by that."""
    for path in paths:
        with contextlib.suppress(OSError):
            status = os.lstat(root / path)
            # A second name may be the user's.
            if status.st_mtime_ns <= time and status.st_nlink == 1:
                os.utime(root / path, follow_symlinks=False)
