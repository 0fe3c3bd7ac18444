"""Answering trainers: a thread for each link, and a method for each kind of request."""

from __future__ import annotations

import contextlib
import itertools
import threading
import traceback
from typing import Any, Mapping, Sequence

import torch

from bireme_worker._report import report_shards
from bireme_worker._tables import seeded
from bireme_worker._tables.layout import Layout, Table
from bireme_worker._tables.server.cohort import Cohort, Member, Push, Refusal
from bireme_worker._tables.server.shard import Gradient, Shard
from bireme_worker._tables.updates import Update
from bireme_worker._tables.wire import (
    PATIENCE,
    ROOM,
    Link,
    LinkLost,
    Listener,
    Message,
    pack,
    unpack,
)
from bireme_worker._wording import first_difference

_Tensors = Sequence[torch.Tensor]
_DONE = Message({})
_LONGEST_ERROR = 4000


class Server:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.opened = threading.Condition(self.lock)
        # By the order in which a trainer places its models.
        self.cohorts: dict[int, Cohort] = {}

    def run(self, listener: Listener) -> None:
        for number in listener.claims():
            threading.Thread(target=self._serve, args=(listener, number), daemon=True).start()

    def _serve(self, listener: Listener, number: int) -> None:
        guest = _Guest(self)
        try:
            with contextlib.suppress(LinkLost):
                guest.listen(listener.accept(number))
        finally:
            with self.lock:
                guest.on_leave(crashed=True)


class _Guest:
    """What one link asks for. The fields of a request are the arguments of its `on_` method."""

    _cohort: Cohort

    def __init__(self, server: Server) -> None:
        self._server = server
        self._rank: int | None = None

    def listen(self, link: Link) -> None:
        room = ROOM
        arriving = link.receive(room)
        while True:
            fields, tensors = unpack(arriving.wait())
            room = fields.get("room", room)
            # Gloo sends nothing before there is a buffer for it.
            arriving = link.receive(room)
            if "calls" in fields and (answer := self._answer(fields, tensors)) is not None:
                link.send(answer).wait()

    def _answer(self, fields: Mapping[str, Any], tensors: _Tensors) -> torch.Tensor | None:
        """A message may hold several requests, of which only the last can have an answer."""
        answer, left = _DONE, iter(tensors)
        with self._server.lock:
            try:
                for do, arguments, count in fields["calls"]:
                    its = itertools.islice(left, count)
                    answer = getattr(self, f"on_{do}")(*its, **arguments) or _DONE
            except Refusal as refusal:
                answer = Message({"error": str(refusal)[:_LONGEST_ERROR]})
            except Exception as error:
                # The tables may be half changed. Other models, and restarted trainers, can go on.
                traceback.print_exc()
                answer = Message({"error": f"{type(error).__name__}: {error}"[:_LONGEST_ERROR]})
                if hasattr(self, "_cohort"):
                    self._cohort.end(answer.fields["error"])
                    self._server.opened.notify_all()
            # It may hold views of the tables, so it is copied before they can change.
            return pack(answer) if fields["answer"] else None

    # From rank 0, on a link of its own.

    def on_create(
        self, *, model: int, tables: list[Any], server: int, servers: int, trainers: int, edit: Any
    ) -> None:
        cohorts = self._server.cohorts
        if model in cohorts:
            cohorts[model].end("lost the connection to the first trainer, which was restarted")
        self._cohort = cohorts[model] = Cohort(trainers, tuple(edit), self._server.lock)
        self._cohort.hold(Shard(Layout([Table(*table) for table in tables], servers), server))

    def on_open(self, *, failure: str | None) -> None:
        cohort = self._cohort
        if failure:
            cohort.end(failure)
        else:
            report_shards(map(cohort.shard.described, range(len(cohort.shard.layout.tables))))
        cohort.open = True
        self._server.opened.notify_all()

    def on_wake(self) -> None:
        pass

    # From rank 0, on either link. `after` is how many steps the tables must have had.

    def on_write(
        self, values: torch.Tensor, *, after: int, table: int, tensor: str, ids: list[int]
    ) -> None:
        self._cohort.reach(after).part(table, tensor, range(*ids)).copy_(values)

    def on_scatter(
        self, rows: torch.Tensor, values: torch.Tensor, *, after: int, table: int
    ) -> None:
        self._cohort.reach(after).scatter(table, rows, values)

    def on_fill(self, *, after: int, table: int, tensor: str, ids: list[int], how: Any) -> None:
        shard, rows = self._cohort.reach(after), range(*ids)
        seeded.fill(shard.part(table, tensor, rows), shard.share(rows), seeded.Fill(*how))

    def on_reset(self, *, after: int, table: int, state: dict[str, float]) -> None:
        shard = self._cohort.reach(after)
        shard.reset(table, state)
        report_shards([shard.described(table)])

    def on_set_steps(self, *, after: int, table: int, steps: int) -> None:
        self._cohort.reach(after).steps[table] = steps

    def on_edited(self, *, edit: Any) -> None:
        self._cohort.edited(tuple(edit))

    def on_clip(self, *, step: int, factor: float) -> None:
        self._cohort.clip(step, factor)

    # From every trainer.

    def on_join(
        self, *, model: int, tables: list[Any], rank: int, member: list[Any], lead: int
    ) -> None:
        newcomer, cohorts = Member(*member), self._server.cohorts
        if not self._server.opened.wait_for(
            lambda: model in cohorts and cohorts[model].has_place_for(rank, newcomer), PATIENCE
        ):
            raise Refusal(
                f"deadline exceeded: waited {PATIENCE / 60:.0f} minutes for the first trainer to "
                "place its model. A trainer cannot be restarted without the others."
            )
        cohort = cohorts[model]
        if rank in cohort.members:
            raise Refusal(f"lost the connection to {newcomer.name}, and perhaps its gradients")
        cohort.join(rank, newcomer, lead)
        self._cohort, self._rank = cohort, rank
        if unlike := first_difference(cohort.shard.layout.tables, [Table(*it) for it in tables]):
            raise Refusal(
                f"every trainer must have the same tables, but the first has {unlike[0]} "
                f"where {newcomer.name} has {unlike[1]}."
            )

    def on_look_up(self, *rows: torch.Tensor, after: int, edit: list[int]) -> Message:
        return Message({}, self._cohort.reach(after, edit).look_up(rows))

    def on_refresh(self, *rows: torch.Tensor, after: int, edit: list[int]) -> Message:
        return Message({}, list(self._cohort.reach(after, edit).changes(rows)))

    def on_push(
        self, *tensors: torch.Tensor, step: int, updates: list[Any], clipped: bool, edit: Any
    ) -> None:
        """Rows and then their gradients, for each pool."""
        assert self._rank is not None
        gradients = list(map(Gradient, tensors[::2], tensors[1::2]))
        groups = ((Update(*how), tables) for how, tables in updates)
        by_table = {table: how for how, tables in groups for table in tables}
        self._cohort.push(self._rank, step, Push(gradients, by_table, clipped, tuple(edit)))

    def on_norm(self, *, step: int) -> Message:
        return Message({"squared_norm": self._cohort.squared_norm(step)})

    def on_read(
        self, *, after: int, edit: list[int], table: int, tensor: str, ids: list[int]
    ) -> Message:
        """No rows, if this is state that rank 0 has yet to set up."""
        shard = self._cohort.reach(after, edit)
        return Message(
            {}, [shard.part(table, tensor, range(*ids))] if shard.has(table, tensor) else []
        )

    def on_steps(self, *, after: int, edit: list[int], table: int) -> Message:
        return Message({"steps": self._cohort.reach(after, edit).steps[table]})

    def on_leave(self, *, crashed: bool) -> None:
        if self._rank is not None:
            self._cohort.leave(self._rank, crashed=crashed)
