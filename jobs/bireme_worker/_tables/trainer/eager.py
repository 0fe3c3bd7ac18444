"""Keeping `torch.compile` out of code that talks to pservers."""

from __future__ import annotations

from typing import Any, Callable, TypeVar, cast

import torch

_Function = TypeVar("_Function", bound=Callable[..., Any])


def eager(function: _Function) -> _Function:
    # `torch.compiler.disable` would import the compiler at once, for scripts with no such table.
    return cast(_Function, torch._disable_dynamo(function))  # type: ignore[attr-defined]
