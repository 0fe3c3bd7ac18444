"""Commits of our own, on top of one of the user's. Their objects go to our storage alone.

They are written without git, which would need an index of the whole tree, and would touch the
user's copy of any object that it was asked to write again.
"""

import hashlib
import os
import zlib
from collections.abc import Mapping
from pathlib import Path

from bireme_bisect.git.command import Git, quoted
from bireme_bisect.git.listing import Entry
from bireme_bisect.git.repository import Repository, plain_name
from bireme_launcher.store.files import write_bytes

_TREE = "40000"


class CommitMaker:
    """The same changes give the same hash, so builds are found again. Threads may share it."""

    def __init__(self, repository: Repository, parent: str, home: Path) -> None:
        self._repository, self._parent = repository, parent
        self._storage = repository.storage(home)
        self.git = git = repository.git_storing_in(self._storage)
        # A build may put the date in an archive, whose format need not reach back to 1970.
        self._date = git.run("rev-list", "-1", "--format=%ct", parent).split()[-1]
        self._folders: dict[str, dict[str, Entry]] = {}
        for row in git.run("ls-tree", "-r", "-t", "-z", "--full-tree", parent).split("\0")[:-1]:
            content, _, path = row.partition("\t")
            (mode, _, name), (folder, _, last) = content.split(), path.rpartition("/")
            self._folders.setdefault(folder, {})[last] = Entry(mode.lstrip("0"), name)

    def blob(self, content: bytes) -> str:
        return self._store("blob", content)

    def commit(self, changes: Mapping[str, Entry | None]) -> str:
        tree = self._tree("", changes) or self._store("tree", b"")
        who = f"Bireme <bireme@localhost> {self._date} +0000"
        heads = f"tree {tree}\nparent {self._parent}\nauthor {who}\ncommitter {who}"
        return self._store("commit", f"{heads}\n\nPart of a change\n".encode())

    def _tree(self, folder: str, changes: Mapping[str, Entry | None]) -> str | None:
        entries = dict(self._folders.get(folder, {}))
        below: dict[str, dict[str, Entry | None]] = {}
        for path, entry in changes.items():
            name, _, rest = path.partition("/")
            if rest:
                below.setdefault(name, {})[rest] = entry
            elif entry is None:
                entries.pop(name, None)
        for name, inner in below.items():
            tree = self._tree(f"{folder}/{name}" if folder else name, inner)
            entries.pop(name, None)
            entries.update({name: Entry(_TREE, tree)} if tree else {})
        entries.update(
            (path, entry) for path, entry in changes.items() if entry and "/" not in path
        )
        names = sorted(entries, key=lambda n: os.fsencode(n + "/" * (entries[n].mode == _TREE)))
        rows = (
            os.fsencode(f"{entries[n].mode} {n}\0") + bytes.fromhex(entries[n].object)
            for n in names
        )
        return self._store("tree", b"".join(rows)) if names else None

    def _store(self, kind: str, content: bytes) -> str:
        whole = f"{kind} {len(content)}\0".encode() + content
        name = hashlib.new(self._repository.config.object_format, whole).hexdigest()
        if not (path := self._storage.objects / name[:2] / name[2:]).exists():
            path.parent.mkdir(exist_ok=True)
            write_bytes(path, zlib.compress(whole))
        return name

    def served(self, commit: str) -> str:
        """A URL from which an installer on this machine can clone a commit of ours."""
        folder = self._storage.folder / "served" / commit / plain_name(self._repository.name)
        folder.mkdir(parents=True, exist_ok=True)
        git = Git(str(folder), (f"--git-dir={folder}",))
        object_format = f"--object-format={self._repository.config.object_format}"
        git.ask("init", "--quiet", "--bare", "--template=", "--initial-branch=main", object_format)
        alternates = quoted(str(self._storage.objects)) + "\n"
        write_bytes(folder / "objects/info/alternates", os.fsencode(alternates))
        # A package's version often comes from the tags.
        tags = self.git.run("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
        refs = [f"{commit} refs/heads/main", *tags.splitlines()]
        write_bytes(folder / "packed-refs", os.fsencode("".join(f"{ref}\n" for ref in refs)))
        return folder.as_uri()
