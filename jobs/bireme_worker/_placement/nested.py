"""Reaching the tensors inside arguments and results."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping, MutableMapping
from types import SimpleNamespace
from typing import Any, Callable

_PLAIN = frozenset({type(None), bool, int, float, str, bytes, slice})


def is_plain(value: Any) -> bool:
    """Whether `value` is of a type that cannot hold a tensor."""
    return type(value) in _PLAIN


def map_leaves(value: Any, kinds: tuple[type, ...], change: Callable[[Any], Any]) -> Any:
    """`value` with `change` applied to each instance of `kinds` in it.

    Containers keep their types. One in which nothing changed is not copied, so a layer can
    still fill a list or a cache that it was handed.
    """
    if isinstance(value, kinds):
        return change(value)
    # What appears twice stays one object: attention layers ask whether `query is key`.
    seen: dict[int, tuple[Any, Any]] = {}

    def visit(item: Any) -> Any:
        if is_plain(item):
            return item
        if id(item) not in seen:
            seen[id(item)] = (item, item)  # Ends a cycle, and keeps the id from being reused.
            seen[id(item)] = (item, change(item) if isinstance(item, kinds) else _in(item, visit))
        return seen[id(item)][1]

    try:
        return visit(value)
    finally:
        # `visit` refers to itself, so without this the tensors would wait for the cycle collector.
        seen.clear()


def leaves(value: Any, kinds: tuple[type, ...]) -> list[Any]:
    """Each instance of `kinds` in `value`, once."""
    found = []

    def note(leaf: Any) -> Any:
        found.append(leaf)
        return leaf

    map_leaves(value, kinds, note)
    return found


def _in(value: Any, visit: Callable[[Any], Any]) -> Any:
    if isinstance(value, (list, tuple)):
        items = [visit(item) for item in value]
        if all(new is old for new, old in zip(items, value)):
            return value
        return value._make(items) if hasattr(value, "_make") else type(value)(items)

    if isinstance(value, Mapping):
        changed = _changed(value, visit)
        if not changed:
            return value
        if not isinstance(value, MutableMapping):
            return {**value, **changed}
        result = copy.copy(value)
        for key, item in changed.items():
            result[key] = item
        return result

    if isinstance(value, SimpleNamespace):
        changed = _changed(vars(value), visit)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
        changed = _changed({name: getattr(value, name, None) for name in names}, visit)
    else:
        return value
    if changed:
        value = copy.copy(value)
        for name, item in changed.items():
            object.__setattr__(value, name, item)  # It may be frozen.
    return value


def _changed(items: Mapping[Any, Any], visit: Callable[[Any], Any]) -> dict[Any, Any]:
    return {key: new for key, old in items.items() if (new := visit(old)) is not old}
