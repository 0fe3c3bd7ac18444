"""Typed calls between processes: what a message is, and how a service answers one.

class Add(Call[int]):                      # the message, and the type of its answer
    amount: int

class Counter(Service):
    @Add.handler
    def _add(self, call: Add) -> int: ...

total = endpoint.ask(Add(2))               # from any process that can reach a Counter
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar, cast

from bireme_jobs.backports import Self, dataclass_transform
from bireme_jobs.errors import (
    BiremeError,
    NodeLost,
    classify,
)

R = TypeVar("R")
S = TypeVar("S")


@dataclass_transform(frozen_default=True, eq_default=False)
class Call(Generic[R]):
    """A request whose answer is an R. Each subclass is a frozen dataclass."""

    # How many seconds `ask` waits for the answer. None: as long as the other end lives.
    timeout: ClassVar[float | None] = None
    # One such object goes to many nodes and is serialised once, so nothing in it may change.
    broadcast: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # No repr, since a call may hold secrets. With no docstring it would spell out a signature.
        cls.__doc__ = cls.__doc__ or cls.__name__
        dataclass(frozen=True, eq=False, repr=False)(cls)

    @classmethod
    def handler(cls, method: Callable[[S, Self], R]) -> Callable[[S, Self], R]:
        """Mark the method of a `Service` that answers this call."""
        vars(method)["handles"] = cls
        return method


class Endpoint:
    """Somewhere to send calls. Any number of threads may do so at once."""

    def submit(self, call: Call[R]) -> Future[R]:
        """Every error comes through the future, as a BiremeError."""
        raise NotImplementedError

    def ask(self, call: Call[R]) -> R:
        return wait_for(self.submit(call), call.timeout)


class Relay(Endpoint):
    """An endpoint that lies beyond another, which passes each call on unread."""

    def __init__(self, via: Endpoint, wrap: Callable[[Call[Any]], Call[Any]]) -> None:
        self._via, self._wrap = via, wrap

    def submit(self, call: Call[R]) -> Future[R]:
        return self._via.submit(self._wrap(call))


class Service(Endpoint):
    """Answers calls with its own handlers, or else with those of its `parts`."""

    _handlers: ClassVar[Mapping[type, Callable[[Any, Any], Any]]] = {}

    def __init_subclass__(cls) -> None:
        own = {m.handles: m for m in vars(cls).values() if hasattr(m, "handles")}
        cls._handlers = {**cls._handlers, **own}

    def parts(self) -> Sequence["Service"]:
        return ()

    def submit(self, call: Call[R]) -> Future[R]:
        return in_thread(lambda: self._handle(call))

    def serve(self, call: Call[R]) -> R | BiremeError:
        """For sending back to another process, so an error is returned and not raised."""
        try:
            return self._handle(call)
        except Exception as error:
            return classify(error)

    def _handle(self, call: Call[R]) -> R:
        kind = type(call)
        for service in [self] if kind in self._handlers else self.parts():
            if handler := service._handlers.get(kind):
                return cast(R, handler(service, call))
        raise LookupError(f"{type(self).__name__} has no handler for {kind.__name__}")


def in_thread(work: Callable[[], R]) -> Future[R]:
    """Unlike a pool's, this thread does not hold up the process's exit if `work` hangs."""
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(classify(error))

    threading.Thread(target=run, daemon=True).start()
    return future


def failed(error: Exception) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_exception(error)
    return future


def wait_for(future: Future[R], timeout: float | None) -> R:
    try:
        return future.result(timeout)
    except futures.TimeoutError:
        raise NodeLost(f"the cluster has not answered for {timeout:.0f} s") from None
