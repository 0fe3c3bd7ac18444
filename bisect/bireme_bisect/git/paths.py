"""Small questions about paths."""

import os
import shutil
from pathlib import Path


def inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def in_environment(path: str, top: str) -> bool:
    """Whether a virtualenv or conda environment below `top` holds `path`."""
    while path != top and inside(path, top):
        if os.path.exists(f"{path}/pyvenv.cfg") or os.path.exists(f"{path}/conda-meta"):
            return True
        path = os.path.dirname(path)
    return False


def remove(path: Path) -> None:
    """Whatever is there, also where a job took away the right to write."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    path.chmod(0o700)
    for folder, folders, _ in os.walk(path):
        for name in folders:
            if not os.path.islink(below := os.path.join(folder, name)):
                os.chmod(below, 0o700)
    shutil.rmtree(path)
