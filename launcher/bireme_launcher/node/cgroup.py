"""The limits that a container, Slurm or systemd puts on this process, in cgroups v1 and v2.

A cgroup is also bound by every one above it, so the tightest limit on the way up counts.
"""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

_SELF = Path("/proc/self")


def cpu_quota(process: Path = _SELF) -> float:
    """How many cores' worth of time it may use. Infinite if there is no quota."""
    quotas = (
        _numbers(folder, "cpu.max") or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for folder in _folders("cpu", process)
    )
    return min((time / period for time, period in filter(None, quotas)), default=math.inf)


def usable_cores(cores: int) -> int:
    """How many of `cores` can be kept busy. Threads beyond the quota get all of them paused."""
    return max(1, math.floor(min(cores, cpu_quota())))


def memory_limit(process: Path = _SELF) -> float:
    limits = (
        _numbers(folder, "memory.max") or _numbers(folder, "memory.limit_in_bytes")
        for folder in _folders("memory", process)
    )
    return min((limit for (limit,) in filter(None, limits)), default=math.inf)


def _numbers(folder: Path, *names: str) -> list[int]:
    """Empty for no limit, which v2 spells "max" and v1 spells -1."""
    with contextlib.suppress(OSError):
        words = [word for name in names for word in (folder / name).read_text().split()]
        if all(word.isdigit() for word in words):
            return [int(word) for word in words]
    return []


def _folders(controller: str, process: Path) -> Iterator[Path]:
    """The process's cgroup, and those above it as far as they are mounted."""
    try:
        groups, mounts = (_lines(process / name) for name in ("cgroup", "mountinfo"))
    except OSError:  # a kernel without cgroups
        return
    # v2 has one hierarchy, which lists no controllers.
    paths = {
        name: Path(path)
        for _, names, path in (line.split(":", 2) for line in groups)
        for name in names.split(",")
    }
    for mount in mounts:
        fields = mount.split(" ")
        kind, options = fields[-3], fields[-1].split(",")
        if kind == "cgroup2" or (kind == "cgroup" and controller in options):
            path = paths.get("" if kind == "cgroup2" else controller)
            # A container may have only its own part of the hierarchy mounted.
            root, point = (_unescaped(field) for field in fields[3:5])
            if (
                path
                and path.is_relative_to(root)
                and ".." not in (below := path.relative_to(root)).parts
            ):
                yield from (point / part for part in (below, *below.parents))


def _lines(path: Path) -> list[str]:
    return [os.fsdecode(line) for line in path.read_bytes().split(b"\n") if line]


def _unescaped(field: str) -> Path:
    """The kernel writes a space or a backslash in octal, and systemd's names have backslashes."""
    return Path(os.fsdecode(os.fsencode(field).decode("unicode_escape").encode("latin-1")))
