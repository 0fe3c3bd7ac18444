"""Frozen types to JSON's plain values and back."""

import dataclasses
import functools
import math
import os
import types
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")

# The metadata of a field that `to_plain` leaves out. It must have a default.
NEVER_STORED = {"stored": False}


def to_plain(value: object) -> Any:
    """JSON has no NaN or infinity, so those become the strings "nan", "inf" and "-inf"."""
    if dataclasses.is_dataclass(value):
        stored = (f.name for f in dataclasses.fields(value) if f.metadata != NEVER_STORED)
        return {name: to_plain(getattr(value, name)) for name in stored}
    if isinstance(value, Mapping):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value


def from_plain(kind: type[T], value: object) -> T:
    """Rebuild what `to_plain` wrote.

    Unknown keys are ignored and missing ones take their defaults, so adding a field with a
    default needs no new format version.
    """
    return typing.cast(T, _build(kind, value))


_hints = functools.cache(typing.get_type_hints)


def _build(kind: Any, value: Any) -> Any:
    if value is None:
        return None
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return _build(_member(arguments, value), value)
    if origin is tuple:
        kinds = [arguments[0]] * len(value) if arguments[-1] is ... else arguments
        return tuple(_build(k, item) for k, item in zip(kinds, value, strict=True))
    if origin in (Mapping, dict):
        return {key: _build(arguments[1], item) for key, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = _hints(kind)
        return kind(**{k: _build(hints[k], item) for k, item in value.items() if k in hints})
    return float(value) if kind is float else value


def _member(members: tuple[Any, ...], value: object) -> Any:
    """The member of a union that has the value's shape."""
    if type(value) in members:
        return type(value)
    sequence = isinstance(value, list)
    return next(m for m in members if (typing.get_origin(m) is tuple) == sequence)
