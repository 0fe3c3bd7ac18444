"""Writing a checkpoint's files."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import math
import os
import shutil
import uuid
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, NamedTuple

import torch
from torch.distributed.checkpoint import metadata as dcp
from torch.distributed.checkpoint import planner as plans
from torch.distributed.checkpoint.filesystem import FileSystemWriter

from bireme_worker._checkpoint.folder import (
    DONE,
    FORMAT,
    INDEX,
    NOTES,
    Key,
    check_not_a_file,
    name_of,
    read_index,
    rows_of,
    saves,
)
from bireme_worker._tables.layout import PIECE, pieces


class Source(NamedTuple):
    """A tensor to save."""

    shape: torch.Size
    dtype: torch.dtype
    read: Callable[[range], torch.Tensor]


class Draft:
    """A save that is being written. Nothing at `path` changes before `commit`."""

    def __init__(self, path: Path) -> None:
        check_not_a_file(path)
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
        torch.save({"format": FORMAT, **notes}, packed)
        index: dict[str, Any] = {NOTES: dcp.BytesStorageMetadata()}
        files = [[plans.WriteItem(dcp.MetadataIndex(NOTES), plans.WriteItemType.BYTE_IO)]]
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
            [self._from_root(result) for result in _written(writer, plan, planner)]
            for plan in writer.prepare_global_plan([plans.SavePlan(items) for items in files])
        ]
        nesting = {NOTES: (NOTES,), **{name_of(key): key for key in tensors}}
        writer.finish(dcp.Metadata(index, nesting), results)

    def _from_root(self, result: Any) -> Any:
        place = result.storage_data
        place = dataclasses.replace(
            place, relative_path=f"{self._folder.name}/{place.relative_path}"
        )
        return dataclasses.replace(result, storage_data=place)

    def commit(self) -> None:
        _sync(self._folder)
        os.replace(self._folder / INDEX, self._root / INDEX)
        _sync(self._root)
        (self._folder / DONE).touch()
        if self._root != self._path:
            self._root.rename(self._path)
            _sync(self._path.parent)
        _remove_unused(self._path)

    def discard(self) -> None:
        shutil.rmtree(self._folder if self._root == self._path else self._root, ignore_errors=True)


def _written(writer: Any, plan: Any, planner: _Sources) -> Any:
    try:
        return writer.write_data(plan, planner).wait()
    except RuntimeError as error:
        # `torch.save` hides a full disk behind a complaint about its position in the file.
        if isinstance(error.__context__, OSError) and error.__context__.errno:
            raise error.__context__ from None
        raise


def _items(name: str, source: Source) -> Iterator[Any]:
    shape = source.shape
    row_bytes = math.prod(shape[1:]) * source.dtype.itemsize
    for number, rows in enumerate(pieces(range(shape[0]), row_bytes) if shape else [range(1)]):
        offsets = torch.Size([rows.start, *[0] * len(shape)][: len(shape)])
        chunk = dcp.ChunkStorageMetadata(offsets, torch.Size([len(rows), *shape[1:]][: len(shape)]))
        data = plans.TensorWriteData(chunk, dcp.TensorProperties(source.dtype), shape)
        index = dcp.MetadataIndex(name, offsets, number)
        yield plans.WriteItem(index, plans.WriteItemType.SHARD, tensor_data=data)


class _Sources(NamedTuple):
    """As much of a SavePlanner as a writer uses."""

    tensors: Mapping[str, Source]
    notes: io.BytesIO

    def resolve_data(self, item: Any) -> Any:
        if item.tensor_data is None:
            return self.notes
        return self.tensors[item.index.fqn].read(rows_of(item.tensor_data.chunk))


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove_unused(root: Path) -> None:
    """The save before the last, and any that were cut short."""
    places = read_index(root).storage_data.values() if (root / INDEX).exists() else ()
    used = {place.relative_path.partition("/")[0] for place in places}
    for folder in list(saves(root)):
        if folder.name not in used:
            shutil.rmtree(folder, ignore_errors=True)
