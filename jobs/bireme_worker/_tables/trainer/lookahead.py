"""Fetching, when a forward pass begins or even earlier, all the rows that it will look up."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from typing import Any, Sequence

import torch

from bireme_worker._place import Carrier
from bireme_worker._placement.nested import leaves
from bireme_worker._tables.trainer.eager import eager
from bireme_worker._tables.trainer.recipe import Recipe, Recorder
from bireme_worker._tables.trainer.remote import is_remote
from bireme_worker._tables.trainer.tables import Pass, Tables

# Watching a pass slows it, and some models' ids can never be guessed.
_LONGEST_PAUSE = 256


@dataclasses.dataclass
class _Habit:
    """What is known of one way to call a layer."""

    recipe: Recipe = dataclasses.field(default_factory=Recipe)
    watch_next: bool = True
    # Passes in a row that had to fetch rows of their own.
    misses: int = 0

    @eager
    def learn(self, done: Pass, recorder: Recorder | None) -> None:
        if recorder:
            self.recipe = recorder.recipe()
        elif done.fetch and any(unused := done.fetch.unused()):
            self.recipe = self.recipe.without(unused)
        self.misses = self.misses + 1 if done.missed else 0
        pause = min(_LONGEST_PAUSE, 1 << max(0, self.misses.bit_length() - 1))
        self.watch_next = done.missed and not recorder and self.misses % pause == 0


@dataclasses.dataclass
class _Call:
    """One forward pass of the outermost layer."""

    tables: Tables
    habit: _Habit
    state: Pass
    recorder: Recorder | None

    def run(self, forward: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        with self.tables.running(self.state):
            result = (self._watch if self.recorder else _call)(forward, args, kwargs)
        self.habit.learn(self.state, self.recorder)
        return result

    @eager
    def _watch(self, forward: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        assert self.recorder
        with self.recorder:
            return forward(*args, **kwargs)


def _call(forward: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return forward(*args, **kwargs)


class Lookahead:
    """Stands in for the `forward` of a layer that has tables below it."""

    def __init__(self, tables: Tables, layer: torch.nn.Module, replaced: Any) -> None:
        self._tables, self._layer = tables, layer
        self.replaced = replaced or functools.partial(type(layer).forward, layer)
        weight = layer._parameters.get("weight")
        self._table = weight.region.name if is_remote(weight) else None
        self._habits: dict[tuple[bool, int], _Habit] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (begun := self._begin(args, kwargs)) is None:
            return self.replaced(*args, **kwargs)
        return begun.run(self.replaced, args, kwargs)

    @eager
    def _begin(self, args: Sequence[Any], kwargs: dict[str, Any]) -> _Call | None:
        """None if a layer above this one has done it."""
        if self._table and not is_remote(self._layer._parameters.get("weight")):
            raise RuntimeError(
                f"the weight of {self._table} was replaced after place() had put it on the "
                "pservers. Replace it before that, or write `layer.weight.data = values`."
            )
        if self._tables.in_a_pass or torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
            return None
        with torch._C.DisableTorchFunction():
            inputs = leaves((args, kwargs), (torch.Tensor,))
            habit = self._habit(inputs)
            fetch = self._tables.fetch(habit.recipe.guess(inputs))
        recorder = Recorder(inputs) if habit.watch_next else None
        return _Call(self._tables, habit, Pass(fetch, recorder.saw if recorder else None), recorder)

    @eager
    def prefetch(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        with torch._C.DisableTorchFunction():
            inputs = leaves((args, kwargs), (torch.Tensor,))
            self._tables.prefetch(self._habit(inputs).recipe.guess(inputs))

    def _habit(self, inputs: Sequence[torch.Tensor]) -> _Habit:
        return self._habits.setdefault((self._layer.training, len(inputs)), _Habit())

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.replaced)

    def __reduce__(self) -> Any:
        """A copy of the model has plain tables, and no need of us."""
        return functools.partial, (self.replaced,)


def look_ahead(tables: Tables, layer: torch.nn.Module) -> None:
    # A Carrier stays outermost, where a later `place` looks for it.
    forward = vars(layer).get("forward")
    if isinstance(forward, Carrier):
        forward.replaced = Lookahead(tables, layer, forward.replaced)
    else:
        vars(layer)["forward"] = Lookahead(tables, layer, forward)


def lookaheads(layer: torch.nn.Module) -> list[Lookahead]:
    """There are several if parts of the model were placed apart. A Carrier may be around them."""
    found, forward = [], vars(layer).get("forward")
    while forward is not None:
        if isinstance(forward, Lookahead):
            found.append(forward)
        forward = getattr(forward, "replaced", None)
    return found
