"""Makes any Python that a job starts import the checkout's code, never the user's own tree.

This folder leads PYTHONPATH, so Python loads this file after the `.pth` files by which editable
installs work. It runs in the job's Python: standard library only, 3.7 and later.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec

# Importing `typing` would slow every start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType


def _inside(path: str, folder: str) -> bool:
    return bool(folder) and (path == folder or path.startswith(folder.rstrip("/") + "/"))


class CheckoutFinder:
    """Asks the other finders, and turns an answer from the user's tree to the checkout."""

    def __init__(self, checkout: str, tree: str, kept: Sequence[str], leads: Sequence[str]) -> None:
        """`leads` has each installed copy, followed by its place in the checkout."""
        self.leads = [(leads[n - 1], f"{checkout}/{leads[n]}") for n in range(1, len(leads), 2)]
        self.checkout = checkout
        self.tree = tree
        self.kept = kept
        self.pool = os.path.dirname(os.path.dirname(checkout))
        self.asking: set[str] = set()

    def counterpart(self, path: str) -> str:
        """The path itself if the checkout is mounted there: test runners compare spellings."""
        turned = self._in_checkout(path)
        try:
            return path if turned == path or os.path.samefile(path, turned) else turned
        except OSError:
            return turned

    def _in_checkout(self, path: str) -> str:
        real = os.path.realpath(path)
        if _inside(real, self.checkout):
            return path
        for copy, place in self.leads:
            if _inside(real, copy) and os.path.exists(place):
                return place + real[len(copy) :]
        # A setup that ran `pip install -e .` leaves a pointer to whichever checkout came last.
        if _inside(real, self.pool):
            return os.path.join(self.checkout, *os.path.relpath(real, self.pool).split("/")[2:])
        if not _inside(real, self.tree) or any(_inside(real, kept) for kept in self.kept):
            return path
        folder = real
        while folder != self.tree:
            if os.path.exists(folder + "/pyvenv.cfg") or os.path.exists(folder + "/conda-meta"):
                return path
            folder = os.path.dirname(folder)
        return self.checkout + real[len(self.tree) :]

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Another finder may delegate in the same way.
        if name in self.asking:
            return None
        self.asking.add(name)
        try:
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
                if not hasattr(finder, "find_spec"):
                    return None
                spec = finder.find_spec(name, path, target)
                if spec is not None:
                    return self._turned(name, spec)
            return None
        finally:
            self.asking.discard(name)

    def _turned(self, name: str, spec: ModuleSpec) -> ModuleSpec | None:
        folders = list(spec.submodule_search_locations or ())
        if not spec.has_location or spec.origin is None:
            turned = [self.counterpart(folder) for folder in folders]
            if turned != folders:
                spec.submodule_search_locations = turned
            return spec
        origin = self.counterpart(spec.origin)
        if origin == spec.origin:
            return spec
        from importlib.util import spec_from_file_location

        # The commit may have a module where the tree has a package, or the reverse.
        stem = os.path.dirname(origin) if folders else os.path.splitext(origin)[0]
        for candidate in (origin, stem + "/__init__.py", stem + ".py"):
            if os.path.exists(candidate):
                return spec_from_file_location(name, candidate)
        raise ModuleNotFoundError(
            f"No module named {name!r} in this commit; your own {spec.origin} is not used. "
            "If it is built, build it with --setup; if it is the test's, --pin it",
            name=name,
        )


def _install() -> None:
    checkout = os.environ.get("BIREME_GUARD_CHECKOUT")
    if not checkout:
        return
    kept, leads = (os.environ.get(f"BIREME_GUARD_{n}", "").split("\n") for n in ("KEPT", "LEADS"))
    finder = CheckoutFinder(checkout, os.environ.get("BIREME_GUARD_TREE", ""), kept, leads)
    # Setuptools' strict mode installs a folder of links, which `find_spec` sees through.
    sys.path[:] = [p if "__editable__." in p else finder.counterpart(p) for p in sys.path]
    sys.meta_path.insert(0, finder)
    # A wrapper may have entered the user's tree, where a test runner would find their tests.
    try:
        here = os.getcwd()
        if _inside(here, finder.tree):
            os.chdir(finder.counterpart(here))
    except OSError:  # the commit has no such folder
        return


def _run_the_one_we_hide() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != here]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    _install()
    _run_the_one_we_hide()
