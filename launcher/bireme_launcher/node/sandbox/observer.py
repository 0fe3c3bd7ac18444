"""What each call on a path means for a trace, and whether the call may go ahead."""

import contextlib
import os
import stat
from collections.abc import Callable, Mapping
from typing import TypedDict

from bireme_launcher.node.sandbox.view import View, innermost

MOST_PATHS = 200_000


class Rules(TypedDict):
    """Each maps folders to what holds in them. The deepest folder decides."""

    # What to call it in the trace; None leaves it out. Other paths keep their names.
    names: Mapping[str, str | None]
    protected: Mapping[str, bool]
    # Folders of ours of which only the use is noted, under this word.
    watched: Mapping[str, str]


class Observer:
    """Paths are absolute, as they were spelled. A method that returns False refuses the call."""

    def __init__(self, view: View, rules: Rules, emit: Callable[[str, str], None]) -> None:
        self._view, self._rules, self._emit = view, rules, emit
        self._noted: set[tuple[str, str]] = set()
        # Spellings that were read before. Most calls end here.
        self._known: set[str] = set()
        self._full = False

    def note(self, kind: str, text: str) -> None:
        if (kind, text) not in self._noted:
            self._noted.add((kind, text))
            self._emit(kind, text)
            if len(self._noted) >= MOST_PATHS and not self._full:
                self._full = True
                self.note("gap", f"a process opened more than {MOST_PATHS:,} files")

    def open(self, path: str, flags: int) -> bool:
        if flags & os.O_PATH or flags & os.O_TMPFILE == os.O_TMPFILE:
            return True
        if not flags & (os.O_ACCMODE | os.O_CREAT | os.O_TRUNC):
            self.read(path)
            return True
        if flags & os.O_CREAT and flags & os.O_EXCL:
            return self.create(path)
        real, mode = self._view.resolve(path)
        if not mode and flags & os.O_CREAT:
            return self._add(path, real, appends=bool(flags & os.O_APPEND))
        if not mode or not (flags & os.O_ACCMODE == os.O_WRONLY or flags & os.O_TRUNC):
            self.read(path)
        if stat.S_ISREG(mode) and flags & (os.O_ACCMODE | os.O_TRUNC) and self._view.writable(real):
            return self._write([(path, real)], appends=bool(flags & os.O_APPEND))
        return True

    def read(self, path: str) -> None:
        if path in self._known or self._full:
            return
        real, mode = self._view.resolve(path)
        if not mode:
            self._record("missing", path, real)
        elif not stat.S_ISDIR(mode):
            if len(self._known) < MOST_PATHS:
                self._known.add(path)
            self._record("read", path, real)
            folder, cached, name = path.rpartition("/__pycache__/")
            # Python runs the bytecode in place of a source, which it then never opens.
            if cached and name.endswith(".pyc"):
                self.read(f"{folder}/{name.partition('.')[0]}.py")

    def look_up(self, path: str) -> None:
        if path not in self._known and not (found := self._view.resolve(path))[1]:
            self._record("missing", path, found[0])

    def execute(self, path: str, *, restricted: bool) -> None:
        self.read(path)
        real, mode = self._view.resolve(path)
        if stat.S_ISREG(mode):
            if restricted and mode & stat.S_ISUID:
                self.note("gap", f"{real} ran without its privileges, as it was traced")
            if interpreter := self._view.interpreter(real):
                self.read(interpreter)

    def create(self, path: str) -> bool:
        real, mode = self._view.resolve(path.rstrip("/"), follow=False)
        return bool(mode) or self._add(path, real)

    def change(self, path: str, *, follow: bool = True) -> bool:
        """Its size, mode or times. Those of a folder say nothing of what it holds."""
        real, mode = self._view.resolve(path, follow=follow)
        return not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)) or self._write([(path, real)])

    def delete(self, path: str, *, folder: bool) -> bool:
        real, mode = self._view.resolve(path.rstrip("/"), follow=False)
        if not mode or stat.S_ISDIR(mode) != folder or not self._in_writable_folder(real):
            return True
        # os.removedirs tries every folder above.
        with contextlib.suppress(OSError):
            if folder and not self._view.empty(real):
                return True
        allowed = self._write([(path, real)])
        self._outdate(mode)
        return allowed

    def rename(self, old: str, new: str) -> bool:
        source, mode = self._view.resolve(old.rstrip("/"), follow=False)
        target, replaced = self._view.resolve(new.rstrip("/"), follow=False)
        if not mode:
            self._record("missing", old, source)
        elif self._has_room(new, target) and self._in_writable_folder(source):
            allowed = self._write([(old, source), (new, target)])
            self._outdate(mode)
            self._outdate(replaced)
            return allowed
        return True

    def _outdate(self, mode: int) -> None:
        if stat.S_ISLNK(mode) or stat.S_ISDIR(mode):
            self._view.forget()
            self._known.clear()

    def _in_writable_folder(self, real: str) -> bool:
        return self._view.writable(real.rpartition("/")[0])

    def _has_room(self, path: str, real: str) -> bool:
        if stat.S_ISDIR(self._view.resolve(real.rpartition("/")[0])[1]):
            return self._in_writable_folder(real)
        self._record("missing", path, real)
        return False

    def _add(self, path: str, real: str, *, appends: bool = False) -> bool:
        self._known.discard(path)
        return not self._has_room(path, real) or self._write([(path, real)], appends=appends)

    def _write(self, paths: list[tuple[str, str]], *, appends: bool = False) -> bool:
        refused = [(path, real) for path, real in paths if self._protects(real)]
        for path, real in refused or paths:
            # What is only appended to is a log.
            if refused or not appends or _in_checkout(self._name(real)):
                self._record("refused" if refused else "written", path, real)
        return not refused

    def _protects(self, real: str) -> bool:
        found = innermost(self._rules["protected"], real)
        return found is not None and found[0] and "/__pycache__/" not in f"{real}/"

    def _name(self, path: str) -> str | None:
        if (found := innermost(self._rules["names"], path)) is None:
            return path
        return None if found[0] is None else os.path.normpath(found[0] + found[1])

    def _record(self, kind: str, path: str, real: str) -> None:
        if self._full and kind != "refused":
            return
        spellings = {real}
        if path != real:
            plain = "/" + os.path.normpath(path).lstrip("/")
            # After a link, ".." does not lead where the spelling suggests.
            if "/../" not in path or self._view.resolve(plain)[0] == real:
                spellings.add(plain)
        for name in map(self._name, spellings):
            if name and (kind != "missing" or name[0] != "/"):
                self.note(kind, name)
        if (ours := innermost(self._rules["watched"], real)) and "/__pycache__" not in real:
            self.note("used", f"{ours[0]} {kind}")


def _in_checkout(name: str | None) -> bool:
    return name is not None and not name.startswith(("/", "../"))
