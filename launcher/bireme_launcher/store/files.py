"""Files and locks, handled so that a crash or a full disk loses nothing already stored."""

import contextlib
import fcntl
import itertools
import json
import os
import shutil
import stat
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from bireme_jobs.errors import NO_DESCRIPTORS, DiskError, InputError, classify
from bireme_jobs.plain import to_plain

# Size and time of last change. A list, as JSON gives it back.
Stamp = list[int]
FOLDER: Stamp = [-1, -1]
_BLOCK = 4096


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in NO_DESCRIPTORS:
            raise classify(error) from error
        raise DiskError(
            f"cannot write {path}: {error.strerror or error}.",
            "Free some space (`bireme rm` deletes old runs), or point BIREME_HOME elsewhere.",
        ) from error


def write_json(path: Path, value: object) -> None:
    write_bytes(path, (json.dumps(to_plain(value), indent=1) + "\n").encode())


def write_bytes(path: Path, content: bytes) -> None:
    """Readers see the old content or the new, never a part."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}")
    with writing(path):
        try:
            draft.write_bytes(content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def read_json(path: Path) -> Any:
    """None if there is no such file."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError as error:
        raise InputError(
            f"{path} is damaged: {error}.", f"If it is of no use, delete {path.parent}."
        ) from error


def read_note(path: Path) -> Any:
    """For what can be made again, where a file that a power cut damaged is as good as none."""
    try:
        return read_json(path)
    except InputError:
        return None


class Journal:
    """An append-only file of JSON objects, one a line."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, record: object, *, durable: bool = False) -> None:
        """`durable` also outlasts a power cut, at the price of a wait for the disk."""
        self.extend([record], durable=durable)

    def extend(self, records: Iterable[object], *, durable: bool = False) -> None:
        texts = (json.dumps(to_plain(record), separators=(",", ":")) for record in records)
        line = "".join(f"{text}\n" for text in texts).encode()
        with writing(self.path), self.path.open("a+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            size = file.seek(0, os.SEEK_END)
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                file.truncate(self.whole(size))
            while line:
                line = line[file.write(line) :]
            if durable:
                os.fsync(file.fileno())

    def whole(self, size: int) -> int:
        """How many of its first `size` bytes are finished lines."""
        with self.path.open("rb") as file:
            for end in range(size, 0, -_BLOCK):
                start = max(0, end - _BLOCK)
                if (found := os.pread(file.fileno(), end - start, start).rfind(b"\n")) >= 0:
                    return start + found + 1
        return 0

    def lines(self, offset: int = 0) -> Iterator[bytes]:
        """A last line that its writer did not finish is left out."""
        with contextlib.suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(offset)
            yield from itertools.takewhile(lambda line: line.endswith(b"\n"), file)

    def records(self) -> Iterator[Any]:
        for number, line in enumerate(self.lines(), 1):
            try:
                yield json.loads(line)
            except ValueError as error:
                raise InputError(f"{self.path}:{number} is damaged: {error}.") from error

    def read(self) -> list[Any]:
        return list(self.records())


def tail(path: Path | str, size: int) -> str:
    """The end of a log, which may start within a line. Nothing, if it cannot be read."""
    try:
        with open(path, "rb") as file:
            file.seek(max(os.fstat(file.fileno()).st_size - size, 0))
            return file.read(size).decode(errors="replace")
    except OSError:
        return ""


def try_lock(path: Path, *, shared: bool = False) -> int | None:
    """A descriptor that holds the lock until it is closed or its process dies; None if taken."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def remove(path: Path | str) -> None:
    """Delete a file, link or folder if it exists. Some builds leave folders read-only."""
    try:
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
            return
    except (FileNotFoundError, NotADirectoryError):
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        os.chmod(path, 0o700)
        for folder, children, _ in os.walk(path):
            for child in (os.path.join(folder, name) for name in children):
                if not os.path.islink(child):
                    os.chmod(child, 0o700)
        shutil.rmtree(path)


def stamp(path: Path | str) -> Stamp | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return FOLDER if status.st_mode >> 12 == 4 else [status.st_size, status.st_mtime_ns]


def make_room(path: Path) -> None:
    """Clear `path`, and anything that is no folder where one of its parents should be."""
    if not path.parent.is_dir():
        make_room(path.parent)
        path.parent.mkdir(exist_ok=True)
    remove(path)
