"""The distinct keys among a batch's. Finding them is the largest cost of a step on a trainer."""

from __future__ import annotations

import torch
from torch.nn import functional

# With FBGEMM, PyTorch sorts this many integers or more by radix. In 32 bits that takes as long
# as it takes to compare a quarter as many, so it pays to pad a shorter list.
_RADIX_FROM = 1 << 15
_HAS_RADIX = "fbgemm" in torch.backends.quantized.supported_engines


class Distinct:
    def __init__(self, keys: torch.Tensor, limit: int) -> None:
        """`keys` run from 0 to below `limit`."""
        in_order, self._order = _sorted(keys, limit)
        distinct, self._runs, self._counts = torch.unique_consecutive(
            in_order, return_inverse=True, return_counts=True
        )
        self.keys: torch.Tensor = distinct.long()

    def spread(self, numbers: torch.Tensor) -> torch.Tensor:
        """From a number for each distinct key to one for each of the keys that were given."""
        in_order = numbers.index_select(0, self._runs)
        return torch.empty_like(in_order).scatter_(0, self._order, in_order)

    def sums(self, rows: torch.Tensor) -> torch.Tensor:
        """From a row for each of the keys that were given to one for each distinct key."""
        starts = self._counts.cumsum(0).sub_(self._counts)
        return functional.embedding_bag(self._order, rows, starts, mode="sum")


def _sorted(keys: torch.Tensor, limit: int) -> tuple[torch.Tensor, torch.Tensor]:
    if not _HAS_RADIX or limit > 1 << 31 or 4 * len(keys) < _RADIX_FROM:
        return keys.sort(stable=True)
    padding = max(0, _RADIX_FROM - len(keys))
    padded = torch.zeros(padding + len(keys), dtype=torch.int32)
    padded[padding:] = keys
    in_order, order = padded.sort(stable=True)
    return in_order[padding:], order[padding:].sub_(padding)


def summed(keys: torch.Tensor, rows: torch.Tensor, limit: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Each key once, in order, with the sum of its rows."""
    if bool((keys[1:] > keys[:-1]).all()):
        return keys, rows
    distinct = Distinct(keys, limit)
    return distinct.keys, distinct.sums(rows)
