import os
from pathlib import Path

import pytest

from bireme_bisect.git.checkouts import CheckoutPool
from bireme_bisect.git.overlay import take_overlay
from bireme_bisect.git.repository import open_repository


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Our own folder, and git settings that are not this machine's."""
    (tmp_path / "me").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    monkeypatch.setenv("BIREME_HOME", str(tmp_path / "state"))
    for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_LFS_SKIP_SMUDGE"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "state"


@pytest.fixture
def pool(tmp_path, home):
    def make(path, pins=(), patches=(), cwd=None):
        repository = open_repository(str(path), (), home)
        folder = tmp_path / f"overlay-{os.urandom(4).hex()}"
        cwd = str(cwd or repository.tree or tmp_path)
        overlay = take_overlay(repository, pins, cwd, folder, home, [str(p) for p in patches])
        return CheckoutPool(repository, overlay, home)

    return make


@pytest.fixture
def files_at(pool):
    """Each file's bytes at each of some commits, which one checkout visits in turn."""

    def visit(path, *commits, **options):
        with pool(path, **options).lease() as lease:
            return [
                {name: Path(lease.root, name).read_bytes() for name in lease.move(commit).files}
                for commit in commits
            ]

    return visit


@pytest.fixture
def state_of():
    """Everything in a folder, with every time that a write or a new link would change."""

    def look(folder):
        found = {path: path.lstat() for path in Path(folder).rglob("*")}
        return {path: (s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in found.items()}

    return look
