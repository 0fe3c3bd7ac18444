"""Calls between a command and the process that is its Ray driver, over a private socket.

A command never imports Ray. That keeps it quick to start; lets it be suspended without losing its
lease; frees its reservations the moment it dies; and keeps Ray's exits, signal handlers and
endless retries out of it, and out of any program that imports Bireme.
"""

import contextlib
import itertools
import pickle
import queue
import socket
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bireme_jobs.errors import BiremeError, ClusterError
from bireme_jobs.plan import Node
from bireme_launcher.protocol.cluster import NodeLost, Request


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._lock = threading.Lock()

    def send(self, message: object) -> None:
        data = pickle.dumps(message, protocol=5)
        with self._lock:
            self._connection.sendall(len(data).to_bytes(8, "big"), socket.MSG_NOSIGNAL)
            self._connection.sendall(data, socket.MSG_NOSIGNAL)

    def __iter__(self) -> Iterator[Any]:
        with contextlib.suppress(OSError, ValueError), self._connection.makefile("rb") as file:
            while size := int.from_bytes(file.read(8), "big"):
                if len(data := file.read(size)) < size:
                    return
                yield pickle.loads(data)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        self._connection.close()


class RpcClient:
    """The command's end: a `Cluster`, which any number of threads may call at once."""

    def __init__(self, connection: socket.socket, epitaph: Callable[[], str]) -> None:
        """`epitaph` says why the other end went away."""
        self._channel = Channel(connection)
        self._epitaph = epitaph
        self._numbers = itertools.count()
        self._waiting: dict[int, queue.SimpleQueue[Any]] = {}
        self.closed = False
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        for number, value in self._channel:
            if waiting := self._waiting.get(number):
                waiting.put(value)
        self.closed = True
        for waiting in list(self._waiting.values()):
            waiting.put(NodeLost(self._epitaph()))

    def ask(self, method: str, *arguments: object, timeout: float | None = None) -> Any:
        number = next(self._numbers)
        waiting = self._waiting[number] = queue.SimpleQueue()
        try:
            if self.closed:
                raise BrokenPipeError
            self._channel.send((number, method, arguments))
            value = waiting.get(timeout=timeout)
        except OSError:
            raise NodeLost(self._epitaph()) from None
        except queue.Empty:
            raise NodeLost(f"the cluster has not answered for {timeout:.0f} s") from None
        finally:
            del self._waiting[number]
        if isinstance(value, BiremeError):
            raise value
        return value

    def nodes(self, visible_gpus: str | None = None) -> Sequence[Node]:
        nodes: Sequence[Node] = self.ask("nodes", visible_gpus, timeout=120)
        return nodes

    def reserve(self, request: Request) -> str:
        return str(self.ask("reserve", request, timeout=30))

    def granted(self, reservation: str, wait: float) -> bool:
        return bool(self.ask("granted", reservation, wait, timeout=120))

    def call(self, reservation: str, node: int, method: str, *arguments: object) -> Any:
        return self.ask("call", reservation, node, method, *arguments)

    def release(self, reservation: str) -> None:
        # Cut off from the cluster, Ray retries for minutes; it then frees all that was ours.
        with contextlib.suppress(NodeLost):
            self.ask("release", reservation, timeout=3)

    def close(self) -> None:
        self._channel.close()


def serve(
    connection: socket.socket, target: Any, on_hangup: Callable[[], None] = lambda: None
) -> None:
    """The driver's end. Returns when the command has gone, with its reservations released."""
    channel = Channel(connection)
    reservations: set[str] = set()

    def handle(number: int, method: str, arguments: tuple[Any, ...]) -> None:
        try:
            value = getattr(target, method)(*arguments)
        except BiremeError as error:
            value = error
        except Exception as error:
            traceback.print_exc()
            value = ClusterError(f"Ray failed: {type(error).__name__}: {error}")
        if method == "reserve" and isinstance(value, str):
            reservations.add(value)
        with contextlib.suppress(OSError):
            channel.send((number, value))

    for number, method, arguments in channel:
        if method == "reserve":  # at once, so that it cannot be left out of the release below
            handle(number, method, arguments)
            continue
        if method == "release":
            reservations.discard(arguments[0])
        threading.Thread(target=handle, args=(number, method, arguments), daemon=True).start()
    channel.close()
    on_hangup()
    for reservation in reservations:
        target.release(reservation)
