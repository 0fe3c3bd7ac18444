"""Changing ranges of a table's rows, on all pservers or on some."""

from __future__ import annotations

from typing import Any, Mapping

import torch

from bireme_worker._tables.layout import Layout, dtype_named, pieces
from bireme_worker._tables.seeded import Fill
from bireme_worker._tables.trainer.connection import Channel, Request


class Editor:
    """`tensor` is a table's weights or some of its state. `after` steps are applied first."""

    def __init__(self, layout: Layout, channels: Mapping[int, Channel], after: int) -> None:
        self._layout, self._channels, self._after = layout, channels, after

    def write(self, table: int, tensor: str, ids: range, values: torch.Tensor) -> None:
        layout = self._layout
        dtype = dtype_named(layout.tables[table].dtype)
        for piece in pieces(ids, layout.pools[layout.pool_of[table]].row_bytes):
            arguments = self._arguments(table, tensor=tensor, ids=(piece.start, piece.stop))
            sent = []
            for server, channel in self._channels.items():
                share = layout.share(piece, server)
                rows = values[share.start - ids.start : piece.stop - ids.start : share.step]
                sent.append(channel.ask(Request("write", arguments, [rows.to("cpu", dtype)])))
            for pending in sent:
                pending.result()

    def scatter(self, table: int, ids: torch.Tensor, values: torch.Tensor) -> None:
        """Set the weights of these rows, which are in range."""
        layout = self._layout
        pool, arguments = layout.pools[layout.pool_of[table]], self._arguments(table)
        for piece in pieces(range(len(ids)), pool.row_bytes) if self._channels else ():
            dealt = layout.deal(ids[piece.start : piece.stop] + layout.base[table])
            part = values[piece.start : piece.stop].to("cpu", pool.dtype)
            for server, channel in self._channels.items():
                positions, rows = dealt[server]
                channel.ask(Request("scatter", arguments, [rows, part[positions]])).result()

    def fill(self, table: int, tensor: str, ids: range, how: Fill) -> None:
        self._ask_all("fill", table, tensor=tensor, ids=(ids.start, ids.stop), how=how)

    def reset(self, table: int, state: Mapping[str, float]) -> None:
        """Give it fresh optimizer state, with these names and values."""
        self._ask_all("reset", table, state=state)

    def set_steps(self, table: int, steps: int) -> None:
        self._ask_all("set_steps", table, steps=steps)

    def _arguments(self, table: int, **others: Any) -> dict[str, Any]:
        return {"after": self._after, "table": table, **others}

    def _ask_all(self, do: str, table: int, **others: Any) -> None:
        request = Request(do, self._arguments(table, **others))
        for pending in [channel.ask(request) for channel in self._channels.values()]:
            pending.result()
