"""Small questions about paths."""

import os


def inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def in_environment(path: str, top: str) -> bool:
    """Whether a virtualenv or conda environment below `top` holds `path`."""
    while path != top and inside(path, top):
        if os.path.exists(f"{path}/pyvenv.cfg") or os.path.exists(f"{path}/conda-meta"):
            return True
        path = os.path.dirname(path)
    return False
