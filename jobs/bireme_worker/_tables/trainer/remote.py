"""The tensor that stands in for a table on the pservers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, NamedTuple, NoReturn, Sequence

import torch
from torch.nn import functional

from bireme_worker._tables.layout import WEIGHT, dtype_named
from bireme_worker._tables.seeded import Fill, seed_for
from bireme_worker._tables.trainer import lookups
from bireme_worker._tables.trainer.eager import eager
from bireme_worker._tables.trainer.indexing import View, picked
from bireme_worker._tables.trainer.tables import Tables
from bireme_worker._tables.updates import ROW_SUM

if TYPE_CHECKING:
    from typing import TypeGuard


class Region(NamedTuple):
    """Some rows of a table's weights, or of its optimizer state."""

    tables: Tables
    table: int
    tensor: str
    ids: range
    # A trainer has held the whole table, and so can again.
    fits: bool

    @property
    def name(self) -> str:
        return self.tables.session.layout.tables[self.table].name


class RemoteTensor(torch.Tensor):
    """It has a shape, a type and a gradient, but no numbers.

    What is not done below raises an error. Otherwise a script could compute with a table that is
    not there, or save a checkpoint without it.
    """

    region: Region

    @staticmethod
    def __new__(cls, region: Region, *, one_row: bool = False) -> RemoteTensor:
        table = region.tables.session.layout.tables[region.table]
        shape = _shape(len(region.ids), region.tensor, table.width)[1 if one_row else 0 :]
        self: RemoteTensor = torch.Tensor._make_wrapper_subclass(
            cls, shape, dtype=dtype_named(table.dtype), device=torch.device("cpu")
        )
        self.region = region
        return self

    @classmethod
    @eager
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            if func in _LOOKUPS and isinstance(args[1], cls) and args[1]._is_whole:
                region = args[1].region
                return _LOOKUPS[func](region.tables, region.table, *args, **kwargs or {})
            if func is torch.Tensor.copy_ and not isinstance(args[0], cls):
                return args[0].copy_(args[1].clone())
            return func(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> NoReturn:
        groups = (each if isinstance(each, (list, tuple)) else [each] for each in args)
        operands = [*(item for group in groups for item in group), *(kwargs or {}).values()]
        self = next(operand for operand in operands if isinstance(operand, cls))
        raise self._refusal(f"`{func.overloadpacket.__name__}`")

    def _refusal(self, operation: str) -> RuntimeError:
        copied = "weight" if self.region.fits else "weight[start:stop]"
        return RuntimeError(
            f"the table {self.region.name} is on the pservers, so a trainer cannot use {operation} "
            f"on it. To read it, call the layer or take {copied}.clone(). To set rows, use "
            "assignment, copy_, fill_, normal_ or uniform_. Convert its type before place(). "
            "Train it with data_parallel() and mixed_optimizer(), not DDP or a plain optimizer."
        )

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<{tuple(self.shape)} of the table {self.region.name}, on the pservers>"

    @property
    def _is_whole(self) -> bool:
        tables, table, tensor, ids, _ = self.region
        return tensor == WEIGHT and len(ids) == tables.session.layout.tables[table].rows

    # Other names for the same rows.

    def detach(self) -> RemoteTensor:
        return RemoteTensor(self.region, one_row=self.dim() == 1 and self.region.tensor != ROW_SUM)

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        self.copy_(values)

    def __getitem__(self, index: Any) -> torch.Tensor:
        rows = self._picked(index)
        if isinstance(rows, RemoteTensor):
            if not (self.requires_grad and torch.is_grad_enabled()):
                return rows
            ids = rows.region.ids
            rows = torch.arange(ids.start, ids.start + len(ids), device="cpu").view(rows.shape[:-1])
        return functional.embedding(rows, self)

    def _picked(self, index: Any) -> torch.Tensor:
        """A view, or ids."""
        rows = picked(index, self.region.ids) if self.dim() == 2 else None
        if isinstance(rows, View):
            return RemoteTensor(self.region._replace(ids=rows.ids), one_row=rows.one_row)
        if rows is None or not self._is_whole:
            raise self._refusal("this kind of indexing")
        return rows

    # Changes. As in `data_parallel`, the first trainer's values are the ones that count.

    def __setitem__(self, index: Any, values: Any) -> None:
        rows, (count, width) = self._picked(index), self.shape
        if isinstance(rows, RemoteTensor):
            rows.copy_(values) if isinstance(values, torch.Tensor) else rows.fill_(values)
            return
        if rows.numel() and not 0 <= rows.min() <= rows.max() < count:
            raise IndexError(f"the ids of the table {self.region.name} run from 0 to {count - 1}")
        values = torch.as_tensor(values, dtype=self.dtype).detach().expand(*rows.shape, width)
        with self.region.tables.session.editing() as editor:
            editor.scatter(self.region.table, rows.reshape(-1), values.reshape(-1, width))

    def copy_(self, other: torch.Tensor, non_blocking: bool = False) -> RemoteTensor:
        tables, table, tensor, ids, _ = self.region
        if isinstance(other, RemoteTensor):
            if other.region == self.region:
                return self
            other = other.clone()
        values = other.detach().expand(self.shape)
        with tables.session.editing() as editor:
            editor.write(table, tensor, ids, values if self.dim() == 2 else self._as_rows(values))
        return self

    def _as_rows(self, values: torch.Tensor) -> torch.Tensor:
        return values if self.region.tensor == ROW_SUM else values.view(len(self.region.ids), -1)

    def _fill(self, how: Fill) -> RemoteTensor:
        tables, table, tensor, ids, _ = self.region
        with tables.session.editing() as editor:
            seed = seed_for(self.region.name, tables.session.ledger.edit)
            editor.fill(table, tensor, ids, how._replace(seed=seed))
        return self

    def normal_(self, mean: float = 0, std: float = 1, *, generator: Any = None) -> RemoteTensor:
        return self._fill(Fill(float(mean), float(std)))

    def uniform_(self, low: float = 0, to: float = 1, *, generator: Any = None) -> RemoteTensor:
        return self._fill(Fill((low + to) / 2, (to - low) / 2, normal=False))

    def fill_(self, value: Any) -> RemoteTensor:
        return self._fill(Fill(float(value)))

    def zero_(self) -> RemoteTensor:
        return self.fill_(0)

    # Plain copies.

    def read(self, rows: range) -> torch.Tensor:
        """Of a table of any size. The caller sees to it that `rows` are few enough."""
        tables, table, tensor, ids, _ = self.region
        with torch._C.DisableTorchFunction():
            values = torch.empty(_shape(len(rows), tensor, self.shape[-1]), dtype=self.dtype)
            tables.session.read(table, tensor, ids[rows.start : rows.stop], values)
        return values

    def clone(self, *, memory_format: Any = None) -> torch.Tensor:
        tables, table, _, ids, fits = self.region
        if not fits and len(ids) == tables.session.layout.tables[table].rows:
            raise RuntimeError(
                f"the table {self.region.name} was built on the meta device, so it is never "
                "copied whole to a trainer. Store it with bireme_worker.save(), and read rows "
                "by calling the layer."
            )
        if self.requires_grad and torch.is_grad_enabled():
            return functional.embedding(torch.arange(len(ids), device="cpu"), self)
        return self.read(range(len(ids))).view(self.shape)

    def _plain(self) -> torch.Tensor:
        values = self.detach().clone()
        is_parameter = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(values, self.requires_grad) if is_parameter else values

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self._plain()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain().__reduce_ex__(protocol)

    def numpy(self, *, force: bool = False) -> Any:
        raise self._refusal("`numpy`")

    def tolist(self) -> Any:
        return self.detach().clone().tolist()

    def share_memory_(self) -> NoReturn:
        raise self._refusal("`share_memory_`")


def is_remote(tensor: Any) -> TypeGuard[RemoteTensor]:
    return isinstance(tensor, RemoteTensor)


def _shape(rows: int, tensor: str, width: int) -> tuple[int, ...]:
    return (rows,) if tensor == ROW_SUM else (rows, width)


_LOOKUPS: dict[Any, Callable[..., torch.Tensor]] = {
    functional.embedding: lookups.embedding,
    functional.embedding_bag: lookups.embedding_bag,
}
