"""The rows for any number of lookups, in one exchange with each pserver."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

import torch

from bireme_worker._tables.layout import Layout, joined, sparse
from bireme_worker._tables.trainer.connection import Pending, Request
from bireme_worker._tables.trainer.distinct import Distinct, summed
from bireme_worker._tables.trainer.session import Session

_INDEX_BYTES = 8


class Lookup(NamedTuple):
    table: int
    # What stands in for the table in the model, and gets its gradient.
    weight: torch.Tensor
    # On the CPU, as int64.
    ids: torch.Tensor
    # A bag may have far more ids than results, so it gets each row once, however often it is named.
    for_bag: bool


class Rows(NamedTuple):
    values: torch.Tensor
    # For a bag: the ids of `values`, in order, and where each of the lookup's ids is among them.
    ids: torch.Tensor | None
    positions: torch.Tensor | None


class _Part(NamedTuple):
    """A lookup as it is fetched."""

    # Its ids are a copy, since the caller may fill the same tensor with another batch.
    lookup: Lookup
    ids: torch.Tensor
    positions: torch.Tensor | None
    keys: torch.Tensor


class _Batch:
    """The lookups in one pool."""

    def __init__(self, layout: Layout, parts: Sequence[_Part]) -> None:
        self.parts, self.layout = parts, layout
        self.counts = [part.ids.numel() for part in parts]
        keys = joined([part.keys for part in parts] or [torch.arange(0)])
        self.distinct = Distinct(keys, layout.limit)
        self.dealt = layout.deal(self.distinct.keys)

    def gradients(self, given: Sequence[torch.Tensor | None]) -> list[torch.Tensor | None]:
        """From those of the lookups' results. A table's goes to the first of its lookups."""
        used = [(part, its) for part, its in zip(self.parts, given) if its is not None]
        values = joined([its.reshape(-1, its.shape[-1]) for _, its in used])
        if len(used) == len(given):
            keys, values = self.distinct.keys, self.distinct.sums(values)
        else:  # Adam moves a row even if its gradient is zero, so unused rows must be left out.
            keys, values = summed(
                joined([part.keys for part, _ in used]), values, self.layout.limit
            )
        weights = dict(sorted({part.lookup.table: part.lookup.weight for part, _ in used}.items()))
        bases = [self.layout.base[table] for table in weights]
        cuts = [*torch.searchsorted(keys, torch.tensor(bases)).tolist(), len(keys)]
        found = {
            table: sparse(keys[start:stop] - base, values[start:stop], weight.shape)
            for (table, weight), base, start, stop in zip(weights.items(), bases, cuts, cuts[1:])
        }
        return [found.pop(part.lookup.table, None) for part in self.parts]


class _Gather(torch.autograd.Function):
    """One node of the graph for a whole batch, so that its gradients are added up together."""

    @staticmethod
    def forward(
        context: Any, batch: _Batch, rows: torch.Tensor, *weights: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        context.batch = batch
        context.set_materialize_grads(False)
        # `rows` are server by server. It is cheaper to point at them than to put them in order.
        order = joined([positions for positions, _ in batch.dealt])
        arrived_at = torch.empty_like(order).scatter_(0, order, torch.arange(len(order)))
        places = zip(batch.parts, batch.distinct.spread(arrived_at).split(batch.counts))
        # Not `index_select` and `view`: a view that is made here may not be changed in place.
        return tuple(torch.embedding(rows, at.view(part.ids.shape)) for part, at in places)

    @staticmethod
    def backward(context: Any, *given: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        with torch._C.DisableTorchFunction():
            if all(gradient is None for gradient in given):
                return None, None, *given
            return None, None, *context.batch.gradients(given)


_gather: Any = _Gather.apply


class Fetch:
    """It is sent when it is made. Raises IndexError, before that, for an id out of range."""

    def __init__(self, session: Session, lookups: Sequence[Lookup], version: int) -> None:
        self._session, layout = session, session.layout
        # The rows will have had at least so many steps, and this edit.
        self.version, self._edit = version, session.ledger.edit
        self._parts = [_part(lookup, layout, session.name) for lookup in lookups]
        by_pool: list[list[_Part]] = [[] for _ in layout.pools]
        self._untaken: dict[int, list[_Part]] = {}
        for part in self._parts:
            by_pool[layout.pool_of[part.lookup.table]].append(part)
            self._untaken.setdefault(part.lookup.table, []).append(part)
        self._batches = [_Batch(layout, parts) for parts in by_pool]
        self._sent = self._ask("look_up")
        self._refreshes: Sequence[Pending] = ()
        self._results: dict[int, torch.Tensor] | None = None

    def _ask(self, do: str) -> list[Pending]:
        layout, requests = self._session.layout, []
        for server in range(layout.servers):
            rows = [batch.dealt[server][1] for batch in self._batches]
            sizes = (
                len(r) * (pool.row_bytes + _INDEX_BYTES) for r, pool in zip(rows, layout.pools)
            )
            arguments = {"after": self.version, "edit": self._edit}
            requests.append(Request(do, arguments, rows, sum(sizes)))
        return self._session.ask(requests)

    def refresh(self) -> None:
        """Ask for those of the rows that one more step changes."""
        self.version += 1
        self._refreshes = self._ask("refresh")

    @property
    def lacks_one_step(self) -> bool:
        """Whether it needs the rows that the last step changed, and no others."""
        session = self._session
        return (
            not (session.staleness or self._refreshes) and self.version == session.ledger.steps - 1
        )

    @property
    def is_current(self) -> bool:
        ledger = self._session.ledger
        return self._edit == ledger.edit and self.version >= ledger.steps - self._session.staleness

    def is_for(self, lookups: Sequence[Lookup]) -> bool:
        return len(lookups) == len(self._parts) and all(map(_serves, self._parts, lookups))

    def unused(self) -> list[bool]:
        """For each of the lookups."""
        left = {id(part) for parts in self._untaken.values() for part in parts}
        return [id(part) in left for part in self._parts]

    def take(self, lookup: Lookup) -> Rows | None:
        """None if it is not one of ours. Each is handed out once, and may be changed in place."""
        parts = self._untaken.get(lookup.table, [])
        at = next((at for at, part in enumerate(parts) if _serves(part, lookup)), None)
        if at is None:
            return None
        part = parts.pop(at)
        if self._results is None:
            self._results = self._gathered()
        values = self._results.pop(id(part))
        if not (lookup.weight.requires_grad and torch.is_grad_enabled()):
            values = values.detach()
        return Rows(values, part.ids if lookup.for_bag else None, part.positions)

    def _gathered(self) -> dict[int, torch.Tensor]:
        layout = self._session.layout
        results: dict[int, torch.Tensor] = {}
        answers = self._session.answers([*self._sent, *self._refreshes])
        for number, batch in enumerate(self._batches):
            if not batch.parts:
                continue
            parts = [answer.tensors[number] for answer in answers[: layout.servers]]
            for rows, answer in zip(parts, answers[layout.servers :]):
                if answer.tensors:
                    rows.index_copy_(0, *answer.tensors[2 * number : 2 * number + 2])
            rows = joined(parts)
            # A later lookup may want a gradient, even if this one does not.
            with torch.enable_grad():
                found = _gather(batch, rows, *(part.lookup.weight for part in batch.parts))
            results.update(zip(map(id, batch.parts), found))
        return results


def _part(lookup: Lookup, layout: Layout, asker: str) -> _Part:
    lookup = lookup._replace(ids=lookup.ids.clone(memory_format=torch.contiguous_format))
    ids, positions = (
        lookup.ids.unique(return_inverse=True) if lookup.for_bag else (lookup.ids, None)
    )
    table = layout.tables[lookup.table]
    for extreme in map(int, torch.aminmax(ids) if ids.numel() else ()):
        if not 0 <= extreme < table.rows:
            raise IndexError(
                f"{asker} looked up id {extreme} in the table {table.name}, "
                f"whose ids run from 0 to {table.rows - 1}"
            )
    return _Part(lookup, ids, positions, ids.view(-1) + layout.base[lookup.table])


def _serves(part: _Part, lookup: Lookup) -> bool:
    ours = part.lookup
    alike = ours.table == lookup.table and ours.for_bag == lookup.for_bag
    return alike and torch.equal(ours.ids, lookup.ids)
