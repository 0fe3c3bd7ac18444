"""Where the objects go that we fetch or make for a repository, so that it gains none."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from bireme_bisect.git.command import Git, quoted
from bireme_launcher.store.files import remove
from bireme_launcher.store.private import private_folder


class Storage:
    """Shared by all checkouts of the repository whose git directory is `lender`."""

    def __init__(self, folder: Path, lender: str) -> None:
        self.folder = folder
        self.objects = folder / "objects"
        self.lfs_objects = folder / "lfs/objects"
        self._lender = lender

    def prepare(self) -> None:
        alternates = self.objects / "info/alternates"
        if not alternates.exists():
            private_folder(self.folder.parent)
            for folder in (alternates.parent, self.objects / "pack", self.lfs_objects):
                folder.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=alternates.parent, delete=False) as draft:
                draft.write(os.fsencode(quoted(f"{self._lender}/objects") + "\n"))
            os.replace(draft.name, alternates)
        os.utime(self.folder)

    def serving(self, git: Git) -> Git:
        """It reads the repository's objects and ours, and writes here."""
        self.prepare()
        return git.with_variables({"GIT_OBJECT_DIRECTORY": str(self.objects)})

    def fetching(self) -> FileLock:
        """Held while fetching, so that two checkouts do not both fetch a file."""
        return FileLock(self.folder / "fetch.lock")

    @contextmanager
    def apart(self, git: Git, needed: str = "") -> Iterator[Git]:
        """For commands that make objects. They see only those `needed`, which are one a line.

        Asked to write an object that it can see, git renews the time of its file instead, even in
        a repository that it only borrows from.
        """
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            os.mkdir(f"{folder}/pack")
            if needed:
                pack = ("pack-objects", "--quiet", "--window=0", f"{folder}/pack/pack")
                git.run(*pack, stdin=needed + "\n")
            yield git.with_variables({"GIT_OBJECT_DIRECTORY": folder})
            for made in Path(folder).glob("??/*"):
                (self.objects / made.parent.name).mkdir(exist_ok=True)
                made.replace(self.objects / made.parent.name / made.name)


def forget_storage(home: Path, unused_for: float) -> None:
    for folder in (home / "objects").glob("*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > unused_for:
                remove(folder)
