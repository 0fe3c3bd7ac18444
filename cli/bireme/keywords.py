"""Declared options as the keyword arguments of a function."""

import datetime
import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar, cast

from bireme_jobs.errors import InputError
from bireme_jobs.options import Kind, Option, options_of

F = TypeVar("F", bound=Callable[..., Any])
Path = str | os.PathLike[str]

# The other kinds are text.
TYPES: dict[Kind, Any] = {"switch": bool, "count": int, "number": float, "confidence": float}
_IN_PYTHON: dict[Kind, Any] = {**TYPES, "repository": Path, "path": Path, "duration": float | str}


def keyword(option: Option) -> inspect.Parameter:
    kind = _IN_PYTHON.get(option.kind, str)
    if option.several:
        kind |= Sequence[kind]  # type: ignore[valid-type]
    elif option.default is None:
        kind |= None
    only = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(option.name, only, default=option.default, annotation=kind)


def with_keywords(parameters: Iterable[inspect.Parameter]) -> Callable[[F], F]:
    """Spell out a function's `**options`: `help` and typer see these, and no other is taken."""

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        signature = signature.replace(parameters=[*own, *parameters])

        @functools.wraps(function)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            for name in keywords.keys() - signature.parameters.keys():
                raise TypeError(
                    f"{function.__name__}() got an unexpected keyword argument {name!r}"
                )
            return function(*arguments, **keywords)

        hints = {name: parameter.annotation for name, parameter in signature.parameters.items()}
        checked.__annotations__ = hints | {"return": signature.return_annotation}
        checked.__signature__ = signature  # type: ignore[attr-defined]
        return cast(F, checked)

    return decorate


def fields_for(kind: type, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the keywords that a dataclass declares, in the form of its fields."""
    given = (option for name, option in options_of(kind).items() if keywords.get(name) is not None)
    return {option.name: _field(option, keywords[option.name]) for option in given}


def several(value: Path | Sequence[Path]) -> tuple[str, ...]:
    items = (value,) if isinstance(value, str | os.PathLike) else value
    return tuple(os.fspath(item) for item in items)


def _field(option: Option, value: Any) -> object:
    from bireme_jobs.units import parse_duration

    if isinstance(value, datetime.date):
        value = str(value.replace(microsecond=0) if isinstance(value, datetime.datetime) else value)
    if option.several:
        return several(value)
    if option.kind == "duration" and isinstance(value, str):
        try:
            return parse_duration(value)
        except InputError as error:
            raise InputError(f"{option.flag}: {error.message}", error.hint) from None
    return os.fspath(value) if isinstance(value, os.PathLike) else value
