"""Requests to one pserver, which outlive its restart."""

from __future__ import annotations

import collections
import itertools
import os
import sys
import threading
import time
from typing import Any, Callable, NamedTuple, Sequence

import torch

from bireme_worker._placement.rules import PlacementError
from bireme_worker._tables import wire
from bireme_worker._tables.wire import PATIENCE, ROOM, Link, LinkLost, Message, Transfer

ENDPOINTS = "BIREME_ENDPOINTS_PSERVER"
_RETRY_EVERY = 0.05
_TRIES_BEFORE_TELLING = 400
# How many requests may be on their way when none of them has an answer.
_AHEAD = 8


class Address(NamedTuple):
    name: str
    host: str
    port: int


def addresses() -> list[Address]:
    if not (listed := os.environ.get(ENDPOINTS)):
        raise PlacementError(
            "a table is placed on pserver, but this process is not in a job with that role. "
            "Add `pserver: {command: python -m bireme_worker.pserver}` to the job's roles."
        )
    found = []
    for index, endpoint in enumerate(listed.split(",")):
        host, _, port = endpoint.strip().rpartition(":")
        if not (host and port.isdigit()):
            raise PlacementError(f"{ENDPOINTS} must list host:port, not {endpoint!r}")
        found.append(Address(f"pserver.{index}", host.strip("[]"), int(port)))
    return found


class Request(NamedTuple):
    """A call of the pserver's method `on_<do>`."""

    do: str
    arguments: dict[str, Any]
    tensors: Sequence[torch.Tensor] = ()
    # The most bytes of tensors in its answer. None if it is to have no answer.
    expects: int | None = 0


class Pending:
    """A request whose answer is on its way."""

    def __init__(self, channel: Channel, request: Request) -> None:
        self.channel, self.request = channel, request
        # Its place among the requests on its link, and the buffer for its answer.
        self.number = 0
        self.arriving: Transfer | None = None
        self.answer: Message | None = None

    def result(self, seconds: float | None = None) -> Message:
        while self.answer is None:
            self.channel.take_answer(seconds)
        if "error" in self.answer.fields:
            raise RuntimeError(f"{self.channel.address.name}: {self.answer.fields['error']}")
        return self.answer


class _Sent(NamedTuple):
    number: int
    transfer: Transfer


class Channel:
    """One link to a pserver. Once that breaks, every call raises LinkLost."""

    def __init__(self, address: Address, cancelled: threading.Event) -> None:
        self.address, self._cancelled = address, cancelled
        self._unanswered: collections.deque[Pending] = collections.deque()
        self._dial()

    def _dial(self) -> None:
        self._link = _link_to(self.address, self._cancelled)
        self._room = ROOM
        self._sent: collections.deque[_Sent] = collections.deque()
        self._numbers = itertools.count()

    def send(self, request: Request) -> Pending:
        pending = Pending(self, request)
        if request.expects is not None:
            self._unanswered.append(pending)
        try:
            self._post(pending)
        except LinkLost:
            self._lost()
        return pending

    def take_answer(self, seconds: float | None) -> None:
        try:
            self._take(seconds)
        except LinkLost:
            self._lost()

    def _lost(self) -> None:
        raise LinkLost(f"lost the connection to {self.address.name}") from None

    def _post(self, pending: Pending) -> None:
        do, arguments, tensors, expects = pending.request
        fields = {"do": do, "with": arguments, "answer": expects is not None}
        packed = wire.pack(Message(fields, tensors))
        if expects is not None:
            pending.arriving = self._link.receive(ROOM + expects)
        pending.number, messages = next(self._numbers), [packed]
        if packed.numel() > self._room:
            self._room = 2 * packed.numel()
            messages.insert(0, wire.pack(Message({"room": self._room})))
        self._sent += [_Sent(pending.number, self._link.send(each)) for each in messages]
        while len(self._sent) > _AHEAD:
            self._sent.popleft().transfer.wait()

    def _take(self, seconds: float | None) -> None:
        pending = self._unanswered[0]
        assert pending.arriving
        pending.answer = wire.unpack(pending.arriving.wait(seconds))
        self._unanswered.popleft()
        # These have arrived, and may be large.
        while self._sent and self._sent[0].number <= pending.number:
            self._sent.popleft().transfer.wait()


class Connection(Channel):
    """A trainer's link. When that breaks, it joins the restarted pserver and asks again."""

    def __init__(
        self, address: Address, cancelled: threading.Event, join: Callable[[], Request]
    ) -> None:
        self._join = join
        self.restarts = 0
        super().__init__(address, cancelled)
        self._joined()

    def _lost(self) -> None:
        self.restarts += 1
        self._dial()
        self._joined()

    def _joined(self) -> None:
        """Only what is owed an answer is sent again. The rest is lost with the pserver's rows."""
        owed = list(self._unanswered)
        while True:
            joining = Pending(self, self._join())
            self._unanswered = collections.deque([joining, *owed])
            try:
                self._post(joining)
                self._take(None)
                for pending in owed:
                    self._post(pending)
                break
            except LinkLost:
                self._dial()
        joining.result()


def _link_to(address: Address, cancelled: threading.Event) -> Link:
    deadline, where = time.monotonic() + PATIENCE, f"{address.host}:{address.port}"
    for tries in itertools.count(1):
        if cancelled.is_set():
            break
        try:
            return wire.connect(address.host, address.port)
        except OSError as error:
            if time.monotonic() > deadline:
                raise ConnectionError(
                    f"no connection to {address.name} at {where} "
                    f"in {PATIENCE / 60:.0f} minutes: {error}"
                ) from None
        if tries == _TRIES_BEFORE_TELLING:
            print(
                f"Waiting for {address.name} at {where}, "
                "which should be running `python -m bireme_worker.pserver`.",
                file=sys.stderr,
            )
        cancelled.wait(_RETRY_EVERY)
    raise ConnectionAbortedError(f"the connection to {address.name} was closed")
