"""PyTorch's `embedding` and `embedding_bag`, for a table on the pservers."""

from __future__ import annotations

from typing import Any, Mapping

import torch
from torch.nn import functional

from bireme_worker._tables.trainer.fetch import Rows
from bireme_worker._tables.trainer.tables import Tables

_WHY_NOT = {
    "max_norm": "changes rows while they are read",
    "scale_grad_by_freq": "needs a dense gradient",
}


def unsupported(options: Mapping[str, Any]) -> str | None:
    """Why a lookup with these options cannot be done."""
    reasons = (f"{name}, which {why}" for name, why in _WHY_NOT.items() if options.get(name))
    return next(reasons, None)


def embedding(
    tables: Tables, table: int, ids: torch.Tensor, weight: torch.Tensor, **options: Any
) -> torch.Tensor:
    values = _look_up(tables, table, ids, weight, options, for_bag=False).values
    if (padding := _padding(weight, options)) is not None and values.requires_grad:
        return torch.where((ids.cpu() == padding)[..., None], values.detach(), values)
    return values


def embedding_bag(
    tables: Tables, table: int, ids: torch.Tensor, weight: torch.Tensor, **options: Any
) -> torch.Tensor:
    values, distinct, positions = _look_up(tables, table, ids, weight, options, for_bag=True)
    assert distinct is not None and positions is not None
    if (padding := _padding(weight, options)) is not None:
        found = (distinct == padding).nonzero()
        options["padding_idx"] = int(found) if len(found) else None
    for name in ("offsets", "per_sample_weights"):
        options[name] = None if options.get(name) is None else options[name].cpu()
    options["sparse"] = False
    return functional.embedding_bag(positions.to(ids.dtype), values, **options)


def _look_up(
    tables: Tables,
    table: int,
    ids: torch.Tensor,
    weight: torch.Tensor,
    options: Mapping[str, Any],
    *,
    for_bag: bool,
) -> Rows:
    name = tables.session.layout.tables[table].name
    if reason := unsupported(options):
        raise ValueError(f"the table {name} is on the pservers, and cannot have {reason}.")
    if torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
        raise RuntimeError(
            f"the table {name} is on the pservers, so it cannot be traced. Trace a plain model, "
            "made with copy.deepcopy or bireme_worker.load()."
        )
    if ids.dtype not in (torch.int64, torch.int32):
        raise TypeError(f"the ids for the table {name} must be int64 or int32, not {ids.dtype}")
    # No mode of the script's, such as a default device, is meant for what we do here.
    with torch._C.DisableTorchFunction():
        return tables.look_up(table, weight, ids, for_bag)


def _padding(weight: torch.Tensor, options: Mapping[str, Any]) -> int | None:
    padding: int | None = options.get("padding_idx")
    return None if padding is None else padding % len(weight)
