"""A checkpoint's files, in the format of torch.distributed.checkpoint.

    PATH/.metadata            the index: which part of which tensor is in which file
    PATH/save-ID/*.distcp     the files of one save

A save writes a new `save-ID` and then replaces `.metadata`, so PATH is whole at every moment.
We call PyTorch's writer and reader piece by piece. Its own `save` overwrites files in place, and
keeps all the tensors of a file in memory until that is closed.
"""

from __future__ import annotations

import pickle
import re
from pathlib import Path
from typing import Any, Iterator, Tuple

from torch.distributed.checkpoint.filesystem import FileSystemReader

from bireme_worker._wording import some

# The parts of a name, as in ("model", "tower.0.weight").
Key = Tuple[str, ...]

INDEX = ".metadata"
# In a save's folder. It tells a checkpoint that lost its index from a first save that was cut.
DONE = ".save-done"
_SAVE = re.compile(r"save-[0-9a-f]{12}")
NOTES = "bireme"
FORMAT = 1


def name_of(key: Key) -> str:
    return ".".join(key)


def check_not_a_file(path: Path) -> None:
    if path.is_file():
        raise NotADirectoryError(f"a checkpoint is a folder, but {path} is a file.")


def rows_of(chunk: Any) -> range:
    return range(chunk.offsets[0], chunk.offsets[0] + chunk.sizes[0]) if chunk.sizes else range(1)


def is_vacant(path: Path) -> bool:
    """Whether no save to `path` has ever been finished."""
    signs = [path / INDEX, path / DONE, *(save / DONE for save in saves(path))]
    return not (path.is_file() or any(sign.exists() for sign in signs))


def hint_at_inner(path: Path) -> str:
    """For one who names the folder that their checkpoints are in. Empty if it has none."""
    names = sorted(done.parents[1].name for done in path.glob(f"*/save-*/{DONE}"))
    return f"There are checkpoints inside it: {some(names)}." if names else ""


def saves(path: Path) -> Iterator[Path]:
    return (folder for folder in path.glob("save-*") if _SAVE.fullmatch(folder.name))


def read_index(path: Path) -> Any:
    try:
        return FileSystemReader(path).read_metadata()
    except (pickle.UnpicklingError, EOFError, AttributeError, LookupError, ValueError) as error:
        raise ValueError(f"the checkpoint {path} is damaged: {INDEX}: {error}") from None
