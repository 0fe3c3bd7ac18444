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
_TRIES_BEFORE_TELLING = 200
# How many messages may be on their way when none of them has an answer.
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
    # The most bytes of tensors in its answer.
    expects: int = 0


class Pending:
    """A request whose answer is on its way."""

    def __init__(self, channel: Channel, request: Request) -> None:
        self.channel, self.request = channel, request
        # The place of its message on the link, and the buffer for its answer.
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
        # Requests that need no answer. They leave in the same message as the next that does.
        self.held: list[Request] = []
        self._dial()

    def _dial(self) -> None:
        self._link = _link_to(self.address, self._cancelled)
        self._room, self._messages = ROOM, 0
        self._sent: collections.deque[_Sent] = collections.deque()

    def ask(self, request: Request) -> Pending:
        pending = Pending(self, request)
        self._guarded(self._post, pending)
        return pending

    def flush(self) -> None:
        if self.held:
            self._guarded(self._send, self._packed(None))

    def watch(self) -> Transfer:
        """To wait for it is to wait until the link breaks, or another thread calls `wake`."""
        return self._link.receive(ROOM)

    def wake(self) -> None:
        self._send(self._packed(Request("wake", {})))

    def take_answer(self, seconds: float | None) -> None:
        self._guarded(self._take, seconds)

    def _guarded(self, call: Callable[[Any], None], argument: Any) -> None:
        if self._cancelled.is_set():
            raise ConnectionAbortedError(f"the connection to {self.address.name} was closed")
        call(argument)

    def _post(self, pending: Pending) -> None:
        # First, so that a request that cannot be packed is owed no answer.
        packed = self._packed(pending.request)
        self._unanswered.append(pending)
        pending.number = self._messages
        pending.arriving = self._link.receive(ROOM + pending.request.expects)
        self._send(packed)

    def _packed(self, asked: Request | None) -> torch.Tensor:
        requests = [*self.held, *filter(None, [asked])]
        calls = [(it.do, it.arguments, len(it.tensors)) for it in requests]
        tensors = [tensor for request in requests for tensor in request.tensors]
        return wire.pack(Message({"calls": calls, "answer": asked is not None}, tensors))

    def _send(self, packed: torch.Tensor) -> None:
        messages, self.held = [packed], []
        if packed.numel() > self._room:
            self._room = 2 * packed.numel()
            messages.insert(0, wire.pack(Message({"room": self._room})))
        self._sent += [_Sent(self._messages, self._link.send(each)) for each in messages]
        self._messages += 1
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
        self, address: Address, cancelled: threading.Event, join: Callable[[bool], Request]
    ) -> None:
        """`join` makes the first request on a link, given whether an earlier link broke."""
        super().__init__(address, cancelled)
        self._join = join
        self.restarts = 0
        self._joining = self._joined()
        self._joining.result()

    def _guarded(self, call: Callable[[Any], None], argument: Any) -> None:
        self._joining.result()  # If we were refused, that is the answer to everything.
        try:
            call(argument)
        except LinkLost:
            # The call need not be repeated: `_joined` asks again for all that is owed.
            self.restarts += 1
            self._dial()
            self._joining = self._joined()

    def _joined(self) -> Pending:
        """Only what is owed an answer is sent again. The rest is lost with the pserver's rows."""
        owed, self.held = list(self._unanswered), []
        while True:
            joining = Pending(self, self._join(self.restarts > 0))
            self._unanswered.clear()
            try:
                self._post(joining)
                self._take(None)
                for pending in owed:
                    self._post(pending)
                return joining
            except LinkLost:
                self._dial()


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
