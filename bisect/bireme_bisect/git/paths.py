"""Small questions about paths."""

import os
from collections.abc import Iterator


def inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def is_environment(path: str) -> bool:
    """Whether it is the top of a virtualenv or a conda environment."""
    return os.path.exists(f"{path}/pyvenv.cfg") or os.path.exists(f"{path}/conda-meta")


def in_environment(path: str, top: str) -> bool:
    """Whether a virtualenv or conda environment below `top` holds `path`."""
    while path != top and inside(path, top):
        if is_environment(path):
            return True
        path = os.path.dirname(path)
    return False


def folders_above(relative: str) -> Iterator[str]:
    """The nearest first, and without the top."""
    while relative := relative.rpartition("/")[0]:
        yield relative
