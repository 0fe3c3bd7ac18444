"""Which whole rows of a table an index picks."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch


class View(NamedTuple):
    """What an integer or a slice picks. As in PyTorch, writing to it changes the table."""

    ids: range
    one_row: bool


def picked(index: Any, ids: range) -> View | torch.Tensor | None:
    """A view of `ids`, or positions among them. None if the index does not pick whole rows."""
    if isinstance(index, tuple) and index and index[1:] in ((), (slice(None),), (...,)):
        index = index[0]
    # Also NumPy's integers, and a tensor with no dimensions.
    if hasattr(index, "__index__") and not getattr(index, "ndim", 0):
        return View(range(ids[index], ids[index] + 1), one_row=True)
    if isinstance(index, slice) and index.step in (None, 1):
        return View(ids[index], one_row=False)
    if isinstance(index, (tuple, slice, type(None), type(...))):
        return None
    positions = torch.as_tensor(index, device="cpu")
    if positions.dtype == torch.bool and positions.shape == (len(ids),):
        return positions.nonzero().view(-1)
    if positions.dtype not in (torch.int64, torch.int32):
        return None
    return torch.where(positions < 0, positions + len(ids), positions).long()
