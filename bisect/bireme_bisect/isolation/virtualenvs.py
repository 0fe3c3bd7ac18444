"""The Python environments that a job may install into, which a bisect must leave as they are."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping

from bireme_bisect.git.paths import inside, is_environment

_INSTALLER = re.compile(
    r"\b(pip[\d.]*|conda|mamba|poetry|pdm|flit|maturin|setup\.py)\b[^;&|]*\b(install|develop)\b"
)
# Words by which an installer is sent somewhere else.
_ELSEWHERE = re.compile(r"BIREME_(PREFIX|CACHE)|--(target|prefix|root)\b|\s-t\s|\b(virtual|v)env\s")
_TARGETS = (
    "import site, sysconfig as s; print(*map(s.get_path, ('purelib', 'platlib', 'scripts')), "
    "site.getusersitepackages(), site.getuserbase() + '/bin', sep='\\n')"
)


def installer_in(commands: Iterable[str]) -> str | None:
    """The first that plainly installs into the environment it runs in.

    This only saves a run: a write that it misses is seen, and refused, when it is tried.
    """
    return next((c for c in commands if _INSTALLER.search(c) and not _ELSEWHERE.search(c)), None)


def environments(
    paths: Iterable[str], environ: Mapping[str, str], ours: Iterable[str], *, installs: bool
) -> tuple[str, ...]:
    """The active ones, and those that hold one of `paths`. None of them holds a path of `ours`.

    With `installs`, also the package folders of a Python that is in no environment.
    """
    search = f"{environ.get('PATH', os.defpath)}:{os.path.dirname(sys.executable)}"
    active = [environ.get(name, "") for name in ("VIRTUAL_ENV", "CONDA_PREFIX")]
    roots = set(filter(None, map(_root, (*active, *search.split(":"), *paths))))
    pythons = {shutil.which(name, path=search) for name in ("python", "python3")}
    if installs:
        roots.update(f for python in pythons if python and not _root(python) for f in _of(python))
    ours = tuple(ours)
    folders = {
        os.path.realpath(folder)
        for root in roots
        for folder in (
            (f"{root}/lib", f"{root}/bin") if any(inside(o, root) for o in ours) else (root,)
        )
        if os.path.isdir(folder)
    }
    return tuple(sorted(f for f in folders if not any(inside(f, o) for o in folders - {f})))


def _root(path: str) -> str | None:
    while path.startswith("/") and path != (above := os.path.dirname(path)):
        if is_environment(path):
            return os.path.realpath(path)
        path = above
    return None


def _of(python: str) -> Iterator[str]:
    done = subprocess.run([python, "-c", _TARGETS], capture_output=True, check=False)
    yield from os.fsdecode(done.stdout).splitlines()
