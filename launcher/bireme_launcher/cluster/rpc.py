"""Calls between a command and the process that is its Ray driver, over a private socket.

A frame is an 8-byte length and a pickle: `(number, verb, arguments)` one way and `(number, answer)`
the other. That form is frozen, since commands and daemons of different releases meet.
"""

import contextlib
import io
import itertools
import pickle
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any

from bireme_jobs.errors import BiremeError, InternalError, NodeLost, classify
from bireme_launcher.protocol.calls import Call, Endpoint, R, Service
from bireme_launcher.protocol.cluster import Release, Reserve

_CALL = "call"


class _Unpickler(pickle.Unpickler):
    """The other end may be another Python."""

    def find_class(self, module: str, name: str) -> Any:
        # Python 3.13 alone keeps its paths there.
        return super().find_class("pathlib" if module == "pathlib._local" else module, name)


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._lock = threading.Lock()

    def send(self, message: object) -> None:
        self.write(pickle.dumps(message, protocol=5))

    def write(self, data: bytes) -> None:
        """If the other end has gone, the reader finds that out."""
        with self._lock, contextlib.suppress(OSError):
            self._connection.sendall(len(data).to_bytes(8, "big"), socket.MSG_NOSIGNAL)
            self._connection.sendall(data, socket.MSG_NOSIGNAL)

    def __iter__(self) -> Iterator[Any]:
        return (_Unpickler(io.BytesIO(frame)).load() for frame in self._frames())

    def _frames(self) -> Iterator[bytes]:
        with contextlib.suppress(OSError, ValueError), self._connection.makefile("rb") as file:
            while size := int.from_bytes(file.read(8), "big"):
                if len(data := file.read(size)) < size:
                    return
                yield data

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        self._connection.close()


class RpcClient(Endpoint):
    """The command's end."""

    def __init__(self, connection: socket.socket, why_gone: Callable[[], str]) -> None:
        self._channel = Channel(connection)
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._lock = threading.Lock()
        self._ending: BiremeError | None = None
        threading.Thread(target=self._listen, args=(why_gone,), daemon=True).start()

    @property
    def closed(self) -> bool:
        return self._ending is not None

    def fail(self, error: BiremeError) -> None:
        """Hang up. Every request that waits, and every later one, gets the first such error."""
        with self._lock:
            self._ending = self._ending or error
        self.close()

    def _listen(self, why_gone: Callable[[], str]) -> None:
        try:
            for number, value in self._channel:
                if number is None:  # the other end could not read a request
                    raise value
                _settle(self._waiting.pop(number), value)
            ending: BiremeError = NodeLost(why_gone())
        except Exception as error:
            ending = classify(error)
        self.fail(ending)
        for future in self._waiting.values():
            future.set_exception(self._ending)

    def submit(self, call: Call[R]) -> Future[R]:
        return self.request(_CALL, call)

    def request(self, verb: str, *arguments: object) -> Future[Any]:
        number, future = next(self._numbers), Future[Any]()
        try:
            frame = pickle.dumps((number, verb, arguments), protocol=5)
            with self._lock:
                if self._ending:
                    raise self._ending
                self._waiting[number] = future
        except Exception as error:
            future.set_exception(classify(error))
        else:
            self._channel.write(frame)
        return future

    def close(self) -> None:
        self._channel.close()


def _settle(future: Future[Any], value: object) -> None:
    if isinstance(value, BiremeError):
        future.set_exception(value)
    else:
        future.set_result(value)


def serve(
    connection: socket.socket,
    service: Service,
    handshake: Mapping[str, Callable[..., object]] | None = None,
    on_hangup: Callable[[], None] = lambda: None,
) -> None:
    """The driver's end. Returns when the command has gone, with its reservations released.

    `handshake` has the verbs that take and give plain values, for commands of other releases.
    """
    channel = Channel(connection)
    verbs: dict[str, Callable[..., object]] = {_CALL: service.serve, **(handshake or {})}
    reservations: set[str] = set()

    def answer(number: int, verb: str, arguments: tuple[Any, ...]) -> object:
        try:
            channel.send((number, value := verbs[verb](*arguments)))
        except Exception as error:  # or the command would wait for ever
            channel.send((number, value := InternalError.of(error)))
        return value

    try:
        for request in channel:
            match request[2]:
                case (Reserve(),):  # at once, so that it cannot be left out of the release below
                    if isinstance(name := answer(*request), str):
                        reservations.add(name)
                    continue
                case (Release() as release,):
                    reservations.discard(release.reservation)
            threading.Thread(target=answer, args=request, daemon=True).start()
    except Exception as error:
        channel.send((None, InternalError.of(error)))
    finally:
        channel.close()
        on_hangup()
        for reservation in reservations:
            service.serve(Release(reservation))
