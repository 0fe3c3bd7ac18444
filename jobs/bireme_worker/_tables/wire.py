"""Messages between a trainer and a pserver, over torch.distributed.

Each link is a gloo group of those two alone, made from a store at the pserver's port. One group
of everybody could not take a member back after a restart.

A message is one tensor of bytes: JSON, and then raw tensors. Nothing is unpickled. Gloo lets a
message be shorter than the buffer that receives it, so none needs its length sent ahead.
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import json
import math
import os
import socket
import weakref
from datetime import timedelta
from typing import Any, Callable, Iterator, Mapping, NamedTuple, Sequence

import torch
import torch.distributed as dist

from bireme_worker._tables.layout import dtype_named, name_of
from bireme_worker._threads import unhurried

# Seconds that a trainer waits for another or for a pserver, as long as PyTorch's collectives do.
PATIENCE = 1800.0
# What a pserver can receive until it is told to make more room, and the most that JSON may take
# in an answer.
ROOM = 64 << 10

_HANDSHAKE = timedelta(seconds=60)
_FOR_EVER = timedelta(days=3650)
# A store counts milliseconds in 32 bits.
_A_DAY = timedelta(days=1)
_WORD = 8
_NOTHING = torch.empty(0, dtype=torch.uint8, device="cpu")


class LinkLost(ConnectionError):
    pass


class Message(NamedTuple):
    fields: Mapping[str, Any]
    tensors: Sequence[torch.Tensor] = ()


def pack(message: Message) -> torch.Tensor:
    tensors = [tensor.contiguous() for tensor in message.tensors]
    head = json.dumps([message.fields, [(name_of(t.dtype), t.shape) for t in tensors]]).encode()
    head = len(head).to_bytes(_WORD, "little") + head
    starts = [0, *itertools.accumulate(map(_padded, [len(head), *(t.nbytes for t in tensors)]))]
    packed = torch.empty(starts[-1], dtype=torch.uint8, device="cpu")
    ctypes.memmove(packed.data_ptr(), head, len(head))
    for start, tensor in zip(starts[1:], tensors):
        ctypes.memmove(packed.data_ptr() + start, tensor.data_ptr(), tensor.nbytes)
    return packed


def unpack(packed: torch.Tensor) -> Message:
    length = int.from_bytes(ctypes.string_at(packed.data_ptr(), _WORD), "little")
    head = ctypes.string_at(packed.data_ptr() + _WORD, min(length, packed.numel() - _WORD))
    fields, kinds = json.loads(head)
    start, tensors = _padded(_WORD + length), []
    for name, shape in kinds:
        dtype = dtype_named(name)
        size = math.prod(shape) * dtype.itemsize
        tensors.append(packed[start : start + size].view(dtype).view(shape))
        start += _padded(size)
    return Message(fields, tensors)


def _padded(size: int) -> int:
    return -(-size // _WORD) * _WORD


class Transfer(NamedTuple):
    """Bytes on their way. Gloo gives up a transfer that nobody holds."""

    packed: torch.Tensor
    body: Any
    # An empty message that follows it. When a link breaks, gloo fails the transfers that have not
    # begun, and leaves one that is half read to wait for ever.
    end: Any

    def wait(self, seconds: float | None = None) -> torch.Tensor:
        limit = _FOR_EVER if seconds is None else timedelta(seconds=seconds)
        _or_lost(self.end.wait, limit)
        _or_lost(self.body.wait, limit)
        return self.packed


class Link:
    """Transfers go on in the background, and arrive in order."""

    def __init__(self, store: Any, number: int, *, is_server: bool) -> None:
        self._peer = int(is_server)
        _links.add(self)
        own = dist.PrefixStore(f"group/{number}", store)
        with unhurried():
            self._group: Any = _or_lost(dist.ProcessGroupGloo, own, 1 - self._peer, 2, _HANDSHAKE)

    def send(self, packed: torch.Tensor) -> Transfer:
        return self._begin(self._group.send, packed)

    def receive(self, room: int) -> Transfer:
        return self._begin(self._group.recv, torch.empty(room, dtype=torch.uint8, device="cpu"))

    def _begin(self, call: Any, packed: torch.Tensor) -> Transfer:
        return Transfer(packed, *(_or_lost(call, [it], self._peer, 0) for it in (packed, _NOTHING)))


# A forked process must never free its parent's links, whose threads it does not have.
_links: weakref.WeakSet[Link] = weakref.WeakSet()
_inherited: list[Link] = []
os.register_at_fork(after_in_child=lambda: _inherited.extend(_links))


def _or_lost(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        return call(*args, **kwargs)
    except RuntimeError as error:
        raise LinkLost(str(error)) from None


def connect(host: str, port: int) -> Link:
    """Raises OSError if no pserver is there."""
    # The store itself would keep trying, and log each try.
    socket.create_connection((host, port), _HANDSHAKE.total_seconds()).close()
    store = _or_lost(dist.TCPStore, host, port, timeout=_HANDSHAKE)
    numbers = itertools.count(_or_lost(store.add, "accepted", 0))
    number = next(n for n in numbers if _or_lost(store.add, f"claimed/{n}", 1) == 1)
    return Link(store, number, is_server=False)


class Listener:
    def __init__(self, host: str, port: int) -> None:
        self._host, self._port = host, port
        # Left to itself, the store would listen on every address.
        family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        bound = socket.create_server((host, port), family=family).detach()
        self._store = dist.TCPStore(
            host,
            port,
            is_master=True,
            wait_for_workers=False,
            master_listen_fd=bound,
            # In PyTorch 2.4 only the older kind of store can be handed a socket.
            use_libuv=torch.__version__ >= "2.13",
        )

    def claims(self) -> Iterator[int]:
        """The number of each link that a trainer asks for."""
        number = 0
        while True:
            with contextlib.suppress(dist.DistStoreError):  # a day with no new trainer
                self._store.wait([f"claimed/{number}"], _A_DAY)
                yield number
                number = self._store.add("accepted", 1)

    def accept(self, number: int) -> Link:
        # A store serves one thread at a time, and ours is waiting for the next claim.
        store = _or_lost(dist.TCPStore, self._host, self._port, timeout=_HANDSHAKE)
        return Link(store, number, is_server=True)
