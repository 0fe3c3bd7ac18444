"""One pserver's rows of a model's tables, and their optimizer state."""

from __future__ import annotations

import itertools
from typing import Iterator, Mapping, NamedTuple, Sequence

import torch

from bireme_worker._report import ShardRow
from bireme_worker._tables import updates
from bireme_worker._tables.layout import WEIGHT, Layout
from bireme_worker._tables.updates import ROW_SUM, Update


class Gradient(NamedTuple):
    """Of one pool. The rows are distinct and in order."""

    rows: torch.Tensor
    values: torch.Tensor


class Shard:
    def __init__(self, layout: Layout, server: int) -> None:
        self.layout, self._server = layout, server
        # By pool. Memory is taken only once it is written, so a frozen table's state costs none.
        self._tensors = [
            {WEIGHT: torch.empty((pool.rows, pool.width), dtype=pool.dtype)}
            for pool in layout.pools
        ]
        # By table: the names of its state, and how many steps have changed it.
        self._state: list[tuple[str, ...]] = [() for _ in layout.tables]
        self.steps = [0] * len(layout.tables)
        self._changed: Sequence[torch.Tensor] = ()

    def share(self, ids: range) -> range:
        return self.layout.share(ids, self._server)

    def has(self, table: int, tensor: str) -> bool:
        return tensor == WEIGHT or tensor in self._state[table]

    def part(self, table: int, tensor: str, ids: range) -> torch.Tensor:
        """A view of our share of these rows."""
        kept_at = self.layout.kept_at(table, self.share(ids))
        return self._tensors[self.layout.pool_of[table]][tensor][kept_at]

    def scatter(self, table: int, rows: torch.Tensor, values: torch.Tensor) -> None:
        self._tensors[self.layout.pool_of[table]][WEIGHT].index_copy_(0, rows, values)

    def look_up(self, rows: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [held[WEIGHT].index_select(0, its) for held, its in zip(self._tensors, rows)]

    def changes(self, rows: Sequence[torch.Tensor]) -> Iterator[torch.Tensor]:
        """For each pool: which of `rows` the last step changed, and then their values."""
        for held, asked, changed in zip(self._tensors, rows, self._changed):
            if len(changed):
                nearest = torch.searchsorted(changed, asked).clamp_(max=len(changed) - 1)
                changed = (changed.index_select(0, nearest) == asked).nonzero().view(-1)
            yield changed
            yield held[WEIGHT].index_select(0, asked.index_select(0, changed))

    def reset(self, table: int, state: Mapping[str, float]) -> None:
        """Give a table fresh optimizer state."""
        held = self._tensors[self.layout.pool_of[table]]
        for name, value in state.items():
            if name not in held:
                weight = held[WEIGHT]
                held[name] = weight.new_empty(weight.shape[:1] if name == ROW_SUM else weight.shape)
            self.part(table, name, range(self.layout.tables[table].rows)).fill_(value)
        self._state[table], self.steps[table] = tuple(state), 0

    def apply(self, gradients: Sequence[Gradient], how: Mapping[int, Update]) -> None:
        """`how` has the tables for which some trainer had a gradient."""
        for table in how:
            self.steps[table] += 1
        for pool, held, gradient in zip(self.layout.pools, self._tensors, gradients):
            # Neighbours that are updated alike are updated together.
            tables = (table for table in pool.tables if table in how)
            runs = itertools.groupby(tables, lambda table: (how[table], self.steps[table]))
            firsts = {next(run): alike for alike, run in runs}
            starts = [self.layout.base[table] // self.layout.servers for table in firsts]
            cuts = torch.searchsorted(gradient.rows, torch.tensor([*starts, pool.rows])).tolist()
            for (update, step), start, stop in zip(firsts.values(), cuts, cuts[1:]):
                updates.apply(update, step, held, *(each[start:stop] for each in gradient))
        self._changed = [gradient.rows for gradient in gradients]

    def described(self, table: int) -> ShardRow:
        name, rows, _, _ = self.layout.tables[table]
        weights, *state = (
            self.part(table, it, range(rows)) for it in (WEIGHT, *self._state[table])
        )
        return ShardRow(name, len(weights), weights.nbytes, sum(it.nbytes for it in state))
