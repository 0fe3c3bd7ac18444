"""A table's first values. Each is a hash of the seed and its place, whoever computes it.

So a server makes only its own rows, and a table is the same on any number of servers.
"""

from __future__ import annotations

import hashlib
import math
from typing import NamedTuple

import torch

from bireme_worker._tables.layout import Edit

# Few enough numbers to stay in the processor's cache.
_BLOCK = 1 << 15
# The constants of the SplitMix64 generator, as signed numbers.
_STRIDE = 0x9E3779B97F4A7C15 - (1 << 64)
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - (1 << 64)), (27, 0x94D049BB133111EB - (1 << 64)))


class Fill(NamedTuple):
    """`centre` plus `spread` times a standard normal number, or a uniform one from -1 to 1."""

    centre: float
    spread: float = 0.0
    normal: bool = True
    seed: int = 0


def seed_for(table: str, edit: Edit = (0, 0)) -> int:
    """It follows `torch.manual_seed`, and takes nothing from the script's random numbers."""
    digest = hashlib.sha256(f"{torch.initial_seed()} {edit} {table}".encode()).digest()
    return int.from_bytes(digest[:8], "little", signed=True)


def fill(rows: torch.Tensor, ids: range, how: Fill) -> None:
    """`rows` are the table's rows with these ids."""
    if not how.spread:
        rows.fill_(how.centre)
        return
    width = math.prod(rows.shape[1:])
    columns, length = torch.arange(width, device="cpu"), max(1, _BLOCK // max(1, width))
    for start in range(0, len(ids), length):
        block = ids[start : start + length]
        firsts = torch.arange(block.start, block.stop, block.step, device="cpu").mul_(width)
        values = _uniform(firsts[:, None] + columns, how.seed)
        if how.normal:
            values.erfinv_().mul_(math.sqrt(2))
        target = rows[start : start + length]
        target.copy_(values.mul_(how.spread).add_(how.centre).view(target.shape))


def _uniform(places: torch.Tensor, seed: int) -> torch.Tensor:
    """Odd multiples of 2 ** -24, which float32 holds exactly and which are never -1 or 1."""
    state = places.mul_(_STRIDE).add_(seed)
    for shift, factor in _ROUNDS:
        # The mask undoes the sign that a shift drags in.
        state.bitwise_xor_((state >> shift).bitwise_and_((1 << (64 - shift)) - 1)).mul_(factor)
    return (state >> 39).bitwise_or_(1).float().mul_(2.0**-24)
