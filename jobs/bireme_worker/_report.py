"""Messages to the launcher: JSON lines, appended to the file that BIREME_REPORT names."""

from __future__ import annotations

import json
import math
import operator
import os
import warnings
from typing import Any, Iterable, NamedTuple, SupportsFloat, SupportsIndex


class Row(NamedTuple):
    """Where one layer landed."""

    name: str
    type: str
    device: str
    parameters: int
    bytes: int


class ShardRow(NamedTuple):
    """What one pserver has of one table."""

    table: str
    rows: int
    bytes: int
    state_bytes: int


class WaitRow(NamedTuple):
    """A trainer's steps so far, how long they took, and how much of that it waited for pservers."""

    steps: int
    exchanges: int
    seconds: float
    waited: float


def log_metric(name: str, value: SupportsFloat, step: SupportsIndex | None = None) -> None:
    """Report a number to the run, as a pattern under `metrics` would. Outside a launch, print it.

    `value` may be a tensor or an array with one element.

        log_metric("loss", loss, step=100)
    """
    if not isinstance(name, str) or not name:
        raise TypeError(f"a metric's name must be a non-empty string, not {name!r}")
    number = _number(name, value)
    try:
        at = None if step is None else operator.index(step)
    except TypeError:
        raise TypeError(f"the step of {name} must be a whole number, not {step!r}") from None
    # JSON has no spelling for NaN or infinity.
    spelled = number if math.isfinite(number) else str(number)
    if not _send({"metric": name, "value": spelled, "step": at}):
        print(("" if at is None else f"step {at} ") + f"{name} {number:.6g}", flush=True)


def _number(name: str, value: Any) -> float:
    if not isinstance(value, (str, bytes)):
        try:
            return float(value.item() if hasattr(value, "item") else value)
        except (TypeError, ValueError, RuntimeError) as error:
            # A fault of the device surfaces at the first read, and must keep its own message.
            if math.prod(getattr(value, "shape", (0,))) == 1 and isinstance(error, RuntimeError):
                raise
    shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
    raise TypeError(f"the metric {name} must be one number, not a {type(value).__name__}{shape}")


def report_layers(rows: Iterable[Row]) -> None:
    _send({"layers": [row._asdict() for row in rows]})


def report_shards(rows: Iterable[ShardRow]) -> None:
    _send({"shards": [row._asdict() for row in rows]})


def report_wait(row: WaitRow) -> None:
    _send({"pserver_wait": row._asdict()})


def warn(text: str) -> None:
    if not _send({"warning": text}):
        warnings.warn(text, stacklevel=2)


def _send(message: dict[str, Any]) -> bool:
    """Whether the launcher got the message."""
    path = os.environ.get("BIREME_REPORT")
    if not path:
        return False
    line = (json.dumps(message) + "\n").encode()
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        try:
            # One write, so that lines from a replica's threads and children never interleave.
            return os.write(descriptor, line) == len(line)
        finally:
            os.close(descriptor)
    except OSError as error:  # Not worth the training run.
        warnings.warn(f"cannot report to the launcher: {error}", stacklevel=2)
        return False
