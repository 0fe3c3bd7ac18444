"""A trainer's dealings with the pservers, for the tables of one model."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import threading
import time
import uuid
from typing import Any, Callable, Iterator, Sequence

import torch

from bireme_worker import _trainers
from bireme_worker._placement.rules import PlacementError
from bireme_worker._tables.layout import Layout, Table, pieces
from bireme_worker._tables.trainer.connection import Connection, Pending, Request, addresses
from bireme_worker._tables.trainer.editor import Editor
from bireme_worker._tables.trainer.keeper import Keeper, Ledger
from bireme_worker._tables.trainer.waiting import Waiting
from bireme_worker._tables.wire import Message

# Seconds for our last gradients to arrive, when the script ends.
_FAREWELL = 20.0
# Gradients wait for the next lookup for between one and two times this many seconds.
_LINGER = 0.05

# Every trainer places its models in the same order.
_models = itertools.count()


class Session:
    def __init__(self, tables: Sequence[Table], fill: Callable[[Editor], None]) -> None:
        """`fill` gives the tables their first values. Only rank 0's is called."""
        _trainers.check_known("place")
        servers = addresses()
        self.staleness = _staleness()
        self.layout = Layout(tables, len(servers))
        self.ledger = ledger = Ledger(next(_models), self.layout, _trainers.count())
        self.rank, self.name = _trainers.rank(), _trainers.name()
        self.waiting = Waiting()
        # A script may use its model from several threads.
        self._lock, self._pid = threading.RLock(), os.getpid()
        self._keepers = [Keeper(ledger, *each) for each in enumerate(servers) if self.rank == 0]
        self._flusher = threading.Thread(target=self._flush_what_lingers, daemon=True)
        self._connections: list[Connection] = []
        if channels := {server: keeper.create() for server, keeper in enumerate(self._keepers)}:
            fill(Editor(self.layout, channels, 0))
        for thread in (*self._keepers, self._flusher):
            thread.start()
        join = functools.partial(_join, ledger, self.rank, self.name, uuid.uuid4().hex)
        try:
            for address in servers:
                self._connections.append(Connection(address, ledger.closed, join))
        except Exception:
            self.close()
            raise

    @property
    def restarts(self) -> int:
        return sum(connection.restarts for connection in self._connections)

    def ask(self, requests: Sequence[Request]) -> list[Pending]:
        """One of each pserver."""
        with self._turn():
            return [each.ask(request) for each, request in zip(self._connections, requests)]

    def tell(self, requests: Sequence[Request], *, at_once: bool) -> None:
        """Unless `at_once`, they leave with what we ask next, which saves a message."""
        with self._turn():
            for connection, request in zip(self._connections, requests):
                connection.held.append(request)
                if at_once:
                    connection.flush()

    def _flush_what_lingers(self) -> None:
        """Others may need our gradients, to evaluate or to save, while we wait for them or load."""
        seen = None
        # The training loop meets these errors as well, and reports them.
        with contextlib.suppress(ConnectionError, RuntimeError):
            while not self.ledger.closed.wait(_LINGER):
                if seen == (seen := self.ledger.steps) and any(it.held for it in self._connections):
                    with self._lock:
                        for connection in self._connections:
                            connection.flush()

    def answers(self, sent: Sequence[Pending]) -> list[Message]:
        """The time that this takes counts as a step's wait."""
        with self._turn():
            began = time.perf_counter()
            answers = [pending.result() for pending in sent]
            self.waiting.exchanged(began)
            return answers

    @contextlib.contextmanager
    def editing(self, *, counted: bool = True) -> Iterator[Editor]:
        """On any rank but 0 the editor does nothing, and later lookups wait for rank 0's edit.

        An edit of state alone need not be `counted`: no step is applied without rank 0.
        """
        with self._turn(), self.waiting.paused():
            channels = dict(enumerate(self._connections if self.rank == 0 else ()))
            self.ledger.edits += counted
            try:
                yield Editor(self.layout, channels, self.ledger.steps)
            finally:
                if counted:
                    edited = Request("edited", {"edits": self.ledger.edits})
                    self.tell([edited] * len(channels), at_once=True)

    def read(self, table: int, tensor: str, ids: range, into: torch.Tensor) -> None:
        """Copy rows, as they are after all that this trainer has done."""
        layout = self.layout
        row_bytes = layout.pools[layout.pool_of[table]].row_bytes
        with self._turn(), self.waiting.paused():
            for piece in pieces(ids, row_bytes):
                arguments = self._now(table=table, tensor=tensor, ids=(piece.start, piece.stop))
                shares = [layout.share(piece, server) for server in range(layout.servers)]
                sent = self.ask(
                    [Request("read", arguments, (), len(s) * row_bytes) for s in shares]
                )
                for share, pending in zip(shares, sent):
                    [rows] = pending.result().tensors
                    into[share.start - ids.start : piece.stop - ids.start : share.step] = rows

    def steps_of(self, table: int) -> int:
        """How many steps have changed it. Another trainer may have used it when we did not."""
        with self._turn():
            sent = self.ask([Request("steps", self._now(table=table))] * self.layout.servers)
            return max(int(pending.result().fields["steps"]) for pending in sent)

    def _now(self, **others: Any) -> dict[str, Any]:
        return {"after": self.ledger.steps, "edits": self.ledger.edits, **others}

    def _turn(self) -> threading.RLock:
        if os.getpid() != self._pid:
            raise RuntimeError(
                "a table on pservers can be used only in the process that placed it, "
                "and not in a forked one such as a DataLoader's worker."
            )
        return self._lock

    def close(self) -> None:
        if os.getpid() != self._pid:
            return
        self.waiting.report()
        self.ledger.closed.set()
        with self._lock:
            for connection in self._connections:
                with contextlib.suppress(ConnectionError, RuntimeError):
                    connection.ask(Request("leave", {})).result(_FAREWELL)
        # A thread that wakes inside PyTorch while Python shuts down aborts the process.
        for keeper in self._keepers:
            keeper.wake()
        for thread in (*self._keepers, self._flusher):
            if thread is not threading.current_thread():
                thread.join(_FAREWELL)


def _join(ledger: Ledger, rank: int, name: str, process: str) -> Request:
    model = {"model": ledger.model, "tables": ledger.layout.tables}
    return Request("join", {**model, "rank": rank, "member": (name, process, ledger.steps)})


def _staleness() -> int:
    text = os.environ.get("BIREME_STALENESS") or "0"
    if not text.isdecimal():
        raise PlacementError(f"BIREME_STALENESS must be a number of steps, not {text!r}")
    return int(text)
