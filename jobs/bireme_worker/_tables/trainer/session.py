"""A trainer's dealings with the pservers, for the tables of one model."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import sys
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
from bireme_worker._tables.trainer.turn import Turn
from bireme_worker._tables.trainer.waiting import Waiting
from bireme_worker._tables.wire import PATIENCE, Message

# Seconds that the end of a script waits for what does not matter any more.
_BRIEFLY = 10.0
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
        # Hold it from reading or changing the ledger until the requests for that are out.
        self.turn = Turn()
        self._keepers = [Keeper(ledger, *each) for each in enumerate(servers) if self.rank == 0]
        self._flusher = threading.Thread(target=self._flush_what_lingers, daemon=True)
        self._connections: list[Connection] = []
        if channels := {server: keeper.create() for server, keeper in enumerate(self._keepers)}:
            fill(Editor(self.layout, channels, 0))
        for thread in (*self._keepers, self._flusher):
            thread.start()
        # How many steps another trainer can be ahead of us.
        lead = 0 if ledger.trainers == 1 else 1 + self.staleness
        join = functools.partial(_join, ledger, self.rank, self.name, uuid.uuid4().hex, lead)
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
        with self.turn:
            return [each.ask(request) for each, request in zip(self._connections, requests)]

    def tell(self, requests: Sequence[Request], *, at_once: bool) -> None:
        """Unless `at_once`, they leave with what we ask next, which saves a message."""
        with self.turn:
            for connection, request in zip(self._connections, requests):
                connection.held.append(request)
                if at_once:
                    connection.flush()

    def _flush_what_lingers(self) -> None:
        """Others may need our gradients, to evaluate or to save, while we wait for them or load."""
        steps = None
        # The training loop meets these errors as well, and reports them.
        with contextlib.suppress(ConnectionError, RuntimeError):
            while not self.ledger.closed.wait(_LINGER):
                earlier, steps = steps, self.ledger.steps
                if steps == earlier and any(it.held for it in self._connections):
                    self._flush()

    def _flush(self) -> None:
        with self.turn:
            for connection in self._connections:
                connection.flush()

    @contextlib.contextmanager
    def standing_still(self) -> Iterator[None]:
        """No thread of ours takes a step meanwhile, so the pservers apply none."""
        with self.turn:
            self._flush()  # The thread that would do it needs the turn.
            yield

    def answers(self, sent: Sequence[Pending]) -> list[Message]:
        """The time that this takes counts as a step's wait."""
        with self.turn:
            began = time.perf_counter()
            answers = [pending.result() for pending in sent]
            self.waiting.exchanged(began)
            return answers

    @contextlib.contextmanager
    def editing(self, *, counted: bool = True) -> Iterator[Editor]:
        """On any rank but 0 the editor does nothing, and later lookups wait for rank 0's edit.

        An edit of state alone need not be `counted`: no step is applied without rank 0.
        """
        with self.turn, self.waiting.paused():
            channels = dict(enumerate(self._connections if self.rank == 0 else ()))
            if counted:
                steps, number = max(self.ledger.edit, (self.ledger.steps, 0))
                self.ledger.edit = steps, number + 1
            try:
                yield Editor(self.layout, channels, self.ledger.steps)
            finally:
                if counted:
                    edited = Request("edited", {"edit": self.ledger.edit})
                    self.tell([edited] * len(channels), at_once=True)

    def read(self, table: int, tensor: str, ids: range, into: torch.Tensor) -> None:
        """Copy rows, as they are after all that this trainer has done."""
        layout = self.layout
        row_bytes = layout.pools[layout.pool_of[table]].row_bytes
        with self.turn, self.waiting.paused():
            for piece in pieces(ids, row_bytes):
                arguments = self._now(table=table, tensor=tensor, ids=(piece.start, piece.stop))
                shares = [layout.share(piece, server) for server in range(layout.servers)]
                sent = self.ask(
                    [Request("read", arguments, (), len(s) * row_bytes) for s in shares]
                )
                for share, pending in zip(shares, sent):
                    target = into[share.start - ids.start : piece.stop - ids.start : share.step]
                    if found := pending.result().tensors:
                        target.copy_(found[0])
                    else:
                        target.fill_(self.ledger.state[table][tensor])

    def steps_of(self, table: int) -> int:
        """How many steps have changed it. Another trainer may have used it when we did not."""
        with self.turn:
            sent = self.ask([Request("steps", self._now(table=table))] * self.layout.servers)
            return max(int(pending.result().fields["steps"]) for pending in sent)

    def _now(self, **others: Any) -> dict[str, Any]:
        return {"after": self.ledger.steps, "edit": self.ledger.edit, **others}

    def close(self) -> None:
        if self.turn.is_inherited:
            return
        # Python sets this for an exception that nothing caught.
        crashed = hasattr(sys, "last_value")
        self.waiting.report()
        self.ledger.closed.set()
        with self.turn:
            for connection in self._connections:
                with contextlib.suppress(ConnectionError, RuntimeError):
                    leaving = connection.ask(Request("leave", {"crashed": crashed}))
                    leaving.result(_BRIEFLY if crashed else PATIENCE)
        # A thread that wakes inside PyTorch while Python shuts down aborts the process.
        for keeper in self._keepers:
            keeper.wake()
        for thread in (*self._keepers, self._flusher):
            if thread is not threading.current_thread():
                thread.join(_BRIEFLY)


def _join(ledger: Ledger, rank: int, name: str, process: str, lead: int, again: bool) -> Request:
    model = {"model": ledger.model, "tables": ledger.layout.tables, "lead": lead if again else 0}
    return Request("join", {**model, "rank": rank, "member": (name, process, ledger.steps)})


def _staleness() -> int:
    text = os.environ.get("BIREME_STALENESS") or "0"
    if not text.isdecimal():
        raise PlacementError(f"BIREME_STALENESS must be a number of steps, not {text!r}")
    return int(text)
