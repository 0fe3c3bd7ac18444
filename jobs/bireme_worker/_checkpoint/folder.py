"""A checkpoint's files, in the format of torch.distributed.checkpoint.

    PATH/.metadata            the index: which part of which tensor is in which file
    PATH/save-ID/*.distcp     the files of one save

A save writes a new `save-ID` and then replaces `.metadata`, so PATH is whole at every moment.
We call PyTorch's writer and reader piece by piece. Its own `save` overwrites files in place, and
keeps all the tensors of a file in memory until that is closed.
"""

from __future__ import annotations

import contextlib
import dataclasses
import io
import math
import os
import pickle
import re
import shutil
import uuid
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, NamedTuple, Sequence, Tuple

import torch
from torch.distributed.checkpoint import metadata as dcp
from torch.distributed.checkpoint import planner as plans
from torch.distributed.checkpoint.filesystem import FileSystemReader, FileSystemWriter

from bireme_worker._tables.layout import PIECE, pieces

# The parts of a name, as in ("model", "tower.0.weight").
Key = Tuple[str, ...]

_INDEX = ".metadata"
# In a save's folder. It tells a checkpoint that lost its index from a first save that was cut.
_DONE = ".save-done"
_SAVE = re.compile(r"save-[0-9a-f]{12}")
_NOTES = "bireme"
_FORMAT = 1


class Stored(NamedTuple):
    shape: torch.Size
    dtype: torch.dtype
    # The rows of each piece. A single number has one piece, of one row.
    pieces: Sequence[range]


class Source(NamedTuple):
    """A tensor to save."""

    shape: torch.Size
    dtype: torch.dtype
    read: Callable[[range], torch.Tensor]


def name_of(key: Key) -> str:
    return ".".join(key)


class Draft:
    """A save that is being written. Nothing at `path` changes before `commit`."""

    def __init__(self, path: Path) -> None:
        _check_not_a_file(path)
        self._path = path
        # So that `path` exists only once it holds a checkpoint.
        self._root = path if path.exists() else path.with_name(f".{path.name}.draft")
        self._folder = self._root / f"save-{uuid.uuid4().hex[:12]}"
        self._folder.parent.mkdir(parents=True, exist_ok=True)
        # Of an index that we cannot read, we cannot tell what it needs.
        with contextlib.suppress(ValueError):
            _remove_unused(self._root)
        self._folder.mkdir()

    def write(self, tensors: Mapping[Key, Source], notes: Mapping[str, Any]) -> None:
        packed = io.BytesIO()
        torch.save({"format": _FORMAT, **notes}, packed)
        index: dict[str, Any] = {_NOTES: dcp.BytesStorageMetadata()}
        files = [[plans.WriteItem(dcp.MetadataIndex(_NOTES), plans.WriteItemType.BYTE_IO)]]
        filled = 0
        for key, source in tensors.items():
            items = list(_items(name_of(key), source))
            chunks = [item.tensor_data.chunk for item in items]
            properties = dcp.TensorProperties(source.dtype)
            index[name_of(key)] = dcp.TensorStorageMetadata(properties, source.shape, chunks)
            for item, chunk in zip(items, chunks):
                size = chunk.sizes.numel() * source.dtype.itemsize
                if filled + size > PIECE:
                    files.append([])
                    filled = 0
                files[-1].append(item)
                filled += size
        planner = _Sources({name_of(key): source for key, source in tensors.items()}, packed)
        writer: Any = FileSystemWriter(self._folder)
        writer.set_up_storage_writer(True)
        results = [
            [self._from_root(result) for result in writer.write_data(plan, planner).wait()]
            for plan in writer.prepare_global_plan([plans.SavePlan(items) for items in files])
        ]
        nesting = {_NOTES: (_NOTES,), **{name_of(key): key for key in tensors}}
        writer.finish(dcp.Metadata(index, nesting), results)

    def _from_root(self, result: Any) -> Any:
        place = result.storage_data
        place = dataclasses.replace(
            place, relative_path=f"{self._folder.name}/{place.relative_path}"
        )
        return dataclasses.replace(result, storage_data=place)

    def commit(self) -> None:
        _sync(self._folder)
        os.replace(self._folder / _INDEX, self._root / _INDEX)
        _sync(self._root)
        (self._folder / _DONE).touch()
        if self._root != self._path:
            self._root.rename(self._path)
            _sync(self._path.parent)
        _remove_unused(self._path)

    def discard(self) -> None:
        shutil.rmtree(self._folder if self._root == self._path else self._root, ignore_errors=True)


def _check_not_a_file(path: Path) -> None:
    if path.is_file():
        raise NotADirectoryError(f"a checkpoint is a folder, but {path} is a file.")


def _items(name: str, source: Source) -> Iterator[Any]:
    shape = source.shape
    row_bytes = math.prod(shape[1:]) * source.dtype.itemsize
    for number, rows in enumerate(pieces(range(shape[0]), row_bytes) if shape else [range(1)]):
        offsets = torch.Size([rows.start, *[0] * len(shape)][: len(shape)])
        chunk = dcp.ChunkStorageMetadata(offsets, torch.Size([len(rows), *shape[1:]][: len(shape)]))
        data = plans.TensorWriteData(chunk, dcp.TensorProperties(source.dtype), shape)
        index = dcp.MetadataIndex(name, offsets, number)
        yield plans.WriteItem(index, plans.WriteItemType.SHARD, tensor_data=data)


def _rows(chunk: Any) -> range:
    return range(chunk.offsets[0], chunk.offsets[0] + chunk.sizes[0]) if chunk.sizes else range(1)


class _Sources(NamedTuple):
    """As much of a SavePlanner as a writer uses."""

    tensors: Mapping[str, Source]
    notes: io.BytesIO

    def resolve_data(self, item: Any) -> Any:
        if item.tensor_data is None:
            return self.notes
        return self.tensors[item.index.fqn].read(_rows(item.tensor_data.chunk))


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove_unused(root: Path) -> None:
    """The save before the last, and any that were cut short."""
    places = _read_index(root).storage_data.values() if (root / _INDEX).exists() else ()
    used = {place.relative_path.partition("/")[0] for place in places}
    for folder in list(_saves(root)):
        if folder.name not in used:
            shutil.rmtree(folder, ignore_errors=True)


def is_vacant(path: Path) -> bool:
    """Whether no save to `path` has ever been finished."""
    signs = [path / _INDEX, path / _DONE, *(save / _DONE for save in _saves(path))]
    return not (path.is_file() or any(sign.exists() for sign in signs))


def _saves(path: Path) -> Iterator[Path]:
    return (folder for folder in path.glob("save-*") if _SAVE.fullmatch(folder.name))


def _read_index(path: Path) -> Any:
    try:
        return FileSystemReader(path).read_metadata()
    except (pickle.UnpicklingError, EOFError, AttributeError, LookupError, ValueError) as error:
        raise ValueError(f"the checkpoint {path} is damaged: {_INDEX}: {error}") from None


class Saved:
    """The checkpoint that is at `path` now. Raises if any of its files is missing or cut."""

    def __init__(self, path: Path) -> None:
        _check_not_a_file(path)
        if is_vacant(path):
            raise FileNotFoundError(f"there is no checkpoint at {path}")
        if (path / _DONE).exists():
            raise ValueError(f"{path} is only a part of the checkpoint {path.parent}")
        if not (path / _INDEX).exists():  # `cp PATH/*` leaves it behind.
            raise ValueError(f"the checkpoint {path} is damaged: {_INDEX} is missing")
        self.path, self._index = path, _read_index(path)
        for place in self._index.storage_data.values():
            file = path / place.relative_path
            if not file.is_file() or file.stat().st_size < place.offset + place.length:
                fault = "is cut short" if file.is_file() else "is missing"
                raise ValueError(f"the checkpoint {path} is damaged: {place.relative_path} {fault}")
        self.tensors = {
            name: Stored(its.size, its.properties.dtype, [_rows(chunk) for chunk in its.chunks])
            for name, its in self._index.state_dict_metadata.items()
            if isinstance(its, dcp.TensorStorageMetadata)
        }

    def notes(self) -> dict[str, Any]:
        if _NOTES not in self._index.state_dict_metadata:
            raise ValueError(f"the checkpoint {self.path} was not written by bireme_worker.save()")
        target = self._read(dcp.MetadataIndex(_NOTES), None)
        notes: dict[str, Any] = torch.load(target.packed, "cpu", weights_only=False)
        if notes["format"] > _FORMAT:
            raise ValueError(f"the checkpoint {self.path} was written by a later Bireme")
        return notes

    def read(self, name: str, rows: range) -> torch.Tensor:
        """One of the tensor's `pieces`."""
        shape, dtype, _ = self.tensors[name]
        values = torch.empty([len(rows), *shape[1:]][: len(shape)], dtype=dtype, device="cpu")
        self._read(dcp.MetadataIndex(name, [rows.start, *[0] * len(shape)][: len(shape)]), values)
        return values

    def _read(self, index: Any, values: torch.Tensor | None) -> _Target:
        kind = plans.LoadItemType.BYTE_IO if values is None else plans.LoadItemType.TENSOR
        lengths = torch.Size([0]) if values is None else values.shape
        origin, target = torch.Size([0] * len(lengths)), _Target(values)
        item = plans.ReadItem(kind, index, origin, index, origin, lengths)
        reader: Any = FileSystemReader(self.path)
        reader.set_up_storage_reader(self._index, True)
        try:
            reader.read_data(plans.LoadPlan([item]), target).wait()
        except (RuntimeError, pickle.UnpicklingError) as error:
            raise ValueError(
                f"the checkpoint {self.path} is damaged: {index.fqn}: {error}"
            ) from None
        return target


class _Target:
    """As much of a LoadPlanner as a reader uses."""

    def __init__(self, values: torch.Tensor | None) -> None:
        self._values, self.packed = values, io.BytesIO()

    def load_bytes(self, item: Any, packed: io.BytesIO) -> None:
        self.packed = packed

    def resolve_tensor(self, item: Any) -> torch.Tensor | None:
        return self._values

    def commit_tensor(self, item: Any, tensor: torch.Tensor) -> None:
        pass
