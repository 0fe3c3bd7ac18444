"""Whether a build refers to a folder, and so is only right while that folder is as it was."""

import contextlib
import mmap
import os
import re
import stat
import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from bireme_launcher.builds.trees import walk

# These name their sources for the record, and are not what a run follows.
_RECORDS = re.compile(r"(\.(pyc|o|a|d|log)|direct_url\.json|RECORD|trace\.jsonl|pyvenv\.cfg)$")
_SOURCE_FILE = re.compile(rb"[\w./+-]*\.(c|cc|cpp|cxx|cu|cuh|h|hpp|inl|rs)\0")


def mentioned(built: Path, folders: Sequence[Path]) -> set[Path]:
    return {folder for _, folder in mentions(built, folders)}


def mentions(built: Path, folders: Sequence[Path]) -> Iterator[tuple[Path, Path]]:
    """Each file or link below `built`, with each of `folders` that it names."""
    for path, entry in walk(built):
        yield from ((built / path, folder) for folder in _named_by(entry.path, folders))


def mentioned_in(files: Iterable[str], folders: Sequence[Path]) -> set[Path]:
    return {folder for path in files for folder in _named_by(path, folders)}


def _named_by(path: str, folders: Sequence[Path]) -> list[Path]:
    with contextlib.suppress(OSError, ValueError):  # unreadable, or empty
        mode = os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            return [folder for folder in folders if os.readlink(path).startswith(str(folder))]
        if stat.S_ISREG(mode) and not _RECORDS.search(path):
            with (
                open(path, "rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
            ):
                return [folder for folder in folders if _names(data, os.fsencode(folder))]
    return []


def _names(data: mmap.mmap, folder: bytes) -> bool:
    if data[:6] != b"\x7fELF\x02\x01":
        return data.find(folder, 0) >= 0
    # Debug information is never loaded, and __FILE__ is only ever printed.
    for start, end in _loaded_parts(data):
        while (start := data.find(folder, start, end)) >= 0:
            start += len(folder)
            if not _SOURCE_FILE.match(data[start : start + 1024]):
                return True
    return False


def _loaded_parts(elf: mmap.mmap) -> list[tuple[int, int]]:
    try:
        (table,) = struct.unpack_from("<Q", elf, 32)
        width, count = struct.unpack_from("<HH", elf, 54)
        rows = [struct.unpack_from("<I4xQ16xQ", elf, table + n * width) for n in range(count)]
    except struct.error:
        return [(0, len(elf))]
    return [(start, start + size) for kind, start, size in rows if kind == 1]


def relocate(built: Path, old: Path, new: Path) -> bool:
    """Point scripts and links at `new`. False if a binary names `old`: that cannot be mended."""
    for path, _ in list(mentions(built, [old])):
        if path.is_symlink():
            target = os.readlink(path).replace(str(old), str(new), 1)
            path.unlink()
            path.symlink_to(target)
        elif b"\0" in (data := path.read_bytes()):
            return False
        else:
            path.write_bytes(data.replace(os.fsencode(old), os.fsencode(new)))
    return True
