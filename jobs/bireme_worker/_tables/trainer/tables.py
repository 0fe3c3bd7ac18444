"""A model's tables on the pservers: rows come for a forward pass, and gradients go for a step."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import threading
import weakref
from typing import Callable, Iterator, Mapping, Sequence

import torch

from bireme_worker._tables.layout import Layout, Pool, joined
from bireme_worker._tables.trainer.connection import Pending, Request
from bireme_worker._tables.trainer.distinct import summed
from bireme_worker._tables.trainer.fetch import Fetch, Lookup, Rows
from bireme_worker._tables.trainer.session import Session
from bireme_worker._tables.updates import Update

# A script may prefetch the next batch before or after it runs the current one.
_PREFETCHED = 2


@dataclasses.dataclass
class Pass:
    """A forward pass that is running."""

    # The rows that it was expected to look up.
    fetch: Fetch | None
    watch: Callable[[Lookup, torch.Tensor], None] | None
    missed: bool = False


class _Running(threading.local):
    now: Pass | None = None


class Tables:
    def __init__(self, session: Session) -> None:
        self.session = session
        # By table: the number of the optimizer whose state the pservers have.
        self.optimizers: dict[int, int] = {}
        self._prefetched: collections.deque[Fetch] = collections.deque(maxlen=_PREFETCHED)
        self._running = _Running()
        self._norms: Sequence[Pending] = ()
        # Also when the script ends.
        weakref.finalize(self, session.close)

    @property
    def in_a_pass(self) -> bool:
        return self._running.now is not None

    @contextlib.contextmanager
    def running(self, now: Pass) -> Iterator[None]:
        self._running.now = now
        try:
            yield
        finally:
            self._running.now = None

    def fetch(self, expected: Sequence[Lookup]) -> Fetch | None:
        with self.session.turn:
            for fetch in self._prefetched:
                if fetch.is_current and fetch.is_for(expected):
                    self._prefetched.remove(fetch)
                    return fetch
        return self._guessed(expected, steps_ahead=0)

    def prefetch(self, expected: Sequence[Lookup]) -> None:
        with self.session.turn:
            if fetch := self._guessed(expected, steps_ahead=1):
                self._prefetched.append(fetch)

    def _guessed(self, expected: Sequence[Lookup], steps_ahead: int) -> Fetch | None:
        # If a bad id is more than our guess, the lookup itself raises, from the script's own line.
        with contextlib.suppress(IndexError):
            return self._fetched(expected, steps_ahead) if expected else None
        return None

    def _fetched(self, lookups: Sequence[Lookup], steps_ahead: int = 0) -> Fetch:
        lag = max(0, self.session.staleness - steps_ahead)
        with self.session.turn:
            return Fetch(self.session, lookups, self.session.ledger.steps - lag)

    def look_up(self, table: int, weight: torch.Tensor, ids: torch.Tensor, for_bag: bool) -> Rows:
        lookup, now = Lookup(table, weight, ids.to("cpu", torch.int64), for_bag), self._running.now
        if now:
            if now.watch:
                now.watch(lookup, ids)
            if now.fetch and now.fetch.is_current and (rows := now.fetch.take(lookup)):
                return rows
            now.missed = True
        rows = self._fetched([lookup]).take(lookup)
        assert rows
        return rows

    def push(self, gradients: Mapping[int, tuple[torch.Tensor, Update]], *, clipped: bool) -> None:
        """Take a step. If it is `clipped`, `squared_norm` and `clip` must follow in one turn."""
        session, layout = self.session, self.session.layout
        by_server: list[list[torch.Tensor]] = [[] for _ in range(layout.servers)]
        for pool in layout.pools:
            its = {table: gradients[table][0] for table in pool.tables if table in gradients}
            keys, values = _pooled(its, layout, pool)
            for tensors, (positions, rows) in zip(by_server, layout.deal(keys)):
                tensors += [rows, values.index_select(0, positions)]
        updates: dict[Update, list[int]] = {}
        for table, (_, update) in gradients.items():
            updates.setdefault(update, []).append(table)
        session.ledger.steps = step = session.ledger.steps + 1
        arguments = {
            "step": step,
            "updates": [*updates.items()],
            "clipped": clipped,
            "edit": session.ledger.edit,
        }
        requests = [Request("push", arguments, tensors) for tensors in by_server]
        if clipped:
            session.tell(requests, at_once=False)
            self._norms = session.ask([Request("norm", {"step": step})] * layout.servers)
        else:
            self._finish(requests)

    def squared_norm(self) -> float:
        """Of the mean of all trainers' gradients, which only the pservers see."""
        return sum(answer.fields["squared_norm"] for answer in self.session.answers(self._norms))

    def clip(self, factor: float) -> None:
        arguments = {"step": self.session.ledger.steps, "factor": factor}
        servers = self.session.layout.servers
        self._finish([Request("clip", arguments)] * servers if self.session.rank == 0 else [])

    def _finish(self, requests: Sequence[Request]) -> None:
        """They wait for the next lookup, unless a prefetch has already made that."""
        session = self.session
        stale = next((fetch for fetch in reversed(self._prefetched) if fetch.lacks_one_step), None)
        session.tell(requests, at_once=bool(self._prefetched) and not stale)
        if stale:
            stale.refresh()
        session.waiting.stepped()


def _pooled(
    gradients: Mapping[int, torch.Tensor], layout: Layout, pool: Pool
) -> tuple[torch.Tensor, torch.Tensor]:
    """The keys and values of the tables' sparse gradients."""
    if not gradients:
        return torch.arange(0), torch.empty((0, pool.width), dtype=pool.dtype)
    keys = [gradient._indices()[0] + layout.base[table] for table, gradient in gradients.items()]
    values = [gradient._values() for gradient in gradients.values()]
    return summed(joined(keys), joined(values), layout.limit)
