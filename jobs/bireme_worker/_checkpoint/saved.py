"""Reading a checkpoint's files."""

from __future__ import annotations

import io
import pickle
from pathlib import Path
from typing import Any, NamedTuple, Sequence

import torch
from torch.distributed.checkpoint import metadata as dcp
from torch.distributed.checkpoint import planner as plans
from torch.distributed.checkpoint.filesystem import FileSystemReader

from bireme_worker._checkpoint.folder import (
    DONE,
    FORMAT,
    INDEX,
    NOTES,
    check_not_a_file,
    hint_at_inner,
    is_vacant,
    read_index,
    rows_of,
)


class Stored(NamedTuple):
    shape: torch.Size
    dtype: torch.dtype
    # The rows of each piece. A single number has one piece, of one row.
    pieces: Sequence[range]


class Saved:
    """The checkpoint that is at `path` now. Raises if any of its files is missing or cut."""

    def __init__(self, path: Path) -> None:
        check_not_a_file(path)
        if is_vacant(path):
            raise FileNotFoundError(
                f"there is no checkpoint at {path}. {hint_at_inner(path)}".strip()
            )
        if (path / DONE).exists():
            raise ValueError(f"{path} is only a part of the checkpoint {path.parent}")
        if not (path / INDEX).exists():  # `cp PATH/*` leaves it behind.
            raise ValueError(f"the checkpoint {path} is damaged: {INDEX} is missing")
        self.path, self._index = path, read_index(path)
        for place in self._index.storage_data.values():
            file = path / place.relative_path
            if not file.is_file() or file.stat().st_size < place.offset + place.length:
                fault = "is cut short" if file.is_file() else "is missing"
                raise ValueError(f"the checkpoint {path} is damaged: {place.relative_path} {fault}")
        self.tensors = {
            name: Stored(its.size, its.properties.dtype, [rows_of(chunk) for chunk in its.chunks])
            for name, its in self._index.state_dict_metadata.items()
            if isinstance(its, dcp.TensorStorageMetadata)
        }

    def notes(self) -> dict[str, Any]:
        if NOTES not in self._index.state_dict_metadata:
            raise ValueError(f"the checkpoint {self.path} was not written by bireme_worker.save()")
        target = self._read(dcp.MetadataIndex(NOTES), None)
        notes: dict[str, Any] = torch.load(target.packed, "cpu", weights_only=False)
        if notes["format"] > FORMAT:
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
