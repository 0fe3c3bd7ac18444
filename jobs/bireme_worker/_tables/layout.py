"""Which pserver has which row, and where it keeps it.

Tables of one width and type lie end to end in a *pool*, so that a step takes a few operations
however many tables there are. A row's *key* is its number in its pool. Key k is row k // servers
on server k % servers: frequent ids are often the small ones, and ranges would crowd them together.
"""

from __future__ import annotations

from typing import Iterator, NamedTuple, Sequence, Tuple

import torch

WEIGHT = "weight"
# Whole tables travel and are stored in pieces of this many bytes.
PIECE = 32 << 20

# For each server: the positions of its keys among those that were dealt, and their rows there.
Dealt = Sequence[Tuple[torch.Tensor, torch.Tensor]]
# Changes to the tables other than steps are *edits*. One is known by how many steps came before
# it, and by its number since the last of those.
Edit = Tuple[int, int]


class Table(NamedTuple):
    name: str
    rows: int
    width: int
    dtype: str

    def __str__(self) -> str:
        return f"{self.name} ({self.rows:,} x {self.width}, {self.dtype})"


class Pool(NamedTuple):
    width: int
    dtype: torch.dtype
    tables: tuple[int, ...]
    # On each server.
    rows: int

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize


class Layout:
    def __init__(self, tables: Sequence[Table], servers: int) -> None:
        self.tables, self.servers = tuple(tables), servers
        self.pools: list[Pool] = []
        # By table: its pool, and the key of its row 0. That is on server 0.
        self.pool_of, self.base = [0] * len(tables), [0] * len(tables)
        self._dealt: tuple[torch.Tensor, Dealt] = (torch.tensor([-1], device="cpu"), [])
        alike: dict[tuple[int, str], list[int]] = {}
        for number, table in enumerate(tables):
            alike.setdefault((table.width, table.dtype), []).append(number)
        for (width, dtype), members in alike.items():
            rows = 0
            for number in members:
                self.pool_of[number], self.base[number] = len(self.pools), rows * servers
                rows += -(-tables[number].rows // servers)
            self.pools.append(Pool(width, dtype_named(dtype), tuple(members), rows))

        # No key is as large.
        self.limit = servers * max(pool.rows for pool in self.pools)

    def share(self, ids: range, server: int) -> range:
        """Those of `ids` that this server has."""
        return ids[(server - ids.start) % self.servers :: self.servers]

    def kept_at(self, table: int, share: range) -> slice:
        """Where a server keeps its share of a range, in the table's pool."""
        first = (self.base[table] + share.start) // self.servers
        return slice(first, first + len(share))

    def deal(self, keys: torch.Tensor) -> Dealt:
        # A step's gradients are mostly for the very keys that it looked up.
        last, dealt = self._dealt
        if not torch.equal(keys, last):
            rows = torch.div(keys, self.servers, rounding_mode="trunc")
            owners = keys.sub(rows, alpha=self.servers)
            positions = ((owners == server).nonzero().view(-1) for server in range(self.servers))
            dealt = [(its, rows.index_select(0, its)) for its in positions]
            self._dealt = keys, dealt
        return dealt


def dtype_named(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).rpartition(".")[2]


def pieces(rows: range, row_bytes: int) -> Iterator[range]:
    length = max(1, PIECE // max(1, row_bytes))
    return (rows[start : start + length] for start in range(0, len(rows), length))


def joined(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """`torch.cat`, which would copy a lone tensor."""
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors))


def sparse(rows: torch.Tensor, values: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """`rows` are distinct and in order."""
    return torch.sparse_coo_tensor(
        rows[None], values, shape, check_invariants=False, is_coalesced=True
    )
