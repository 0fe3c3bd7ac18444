"""How a forward pass makes its ids from its inputs, so that they can be known before it runs.

A model looks its tables up one after another, and each would cost an exchange. So one pass is
watched, and the operations that led from its inputs to its ids are repeated on later inputs. What
comes of that is only a guess: a lookup gets fetched rows only if its ids are the very same.
"""

from __future__ import annotations

from typing import Any, Callable, NamedTuple, Sequence

import torch
from torch.overrides import TorchFunctionMode

from bireme_worker._placement.nested import leaves, map_leaves
from bireme_worker._tables.trainer.eager import eager
from bireme_worker._tables.trainer.fetch import Lookup

# These are cheap, change nothing, and draw no random numbers.
_REPEATABLE = frozenset(
    """
    getitem select narrow index_select gather masked_select take split chunk unbind tensor_split
    split_with_sizes view reshape flatten unflatten ravel squeeze unsqueeze expand expand_as view_as
    t T transpose permute contiguous clone detach cat concat concatenate stack hstack column_stack
    repeat repeat_interleave tile flip roll pad add radd sub rsub mul rmul div truediv floordiv
    floor_divide mod remainder fmod neg abs floor round clamp clip clamp_min clamp_max minimum
    maximum and or xor invert lshift rshift eq ne lt le gt ge where masked_fill bucketize
    searchsorted unique cumsum sum long int
    """.split()  # noqa: SIM905
)
# A guess is made on the CPU, where a wrong one can do no harm to a GPU.
_CONVERSIONS = frozenset({"to", "type", "type_as", "cpu", "cuda"})


class _Value:
    """An input, or a result of an operation, by its number."""

    def __init__(self, number: int) -> None:
        self.number = number


class _Operation(NamedTuple):
    call: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    operands: Sequence[int]
    results: range
    # Whether `_Value`s stand only among `args` themselves, which is far quicker to fill in.
    flat: bool


class Recipe(NamedTuple):
    operations: Sequence[_Operation] = ()
    # Each with where its ids come from. None: they are the same every time.
    lookups: Sequence[tuple[Lookup, int | None]] = ()

    def guess(self, inputs: Sequence[torch.Tensor]) -> list[Lookup]:
        """Empty if these inputs do not fit the operations."""
        values = dict(enumerate(inputs))

        def filled(value: Any) -> Any:
            if type(value) is not _Value:
                return value
            values[value.number] = found = values[value.number].cpu()
            return found

        try:
            for call, args, kwargs, _, results, flat in self.operations:
                if flat:
                    made = call(*map(filled, args), **kwargs)
                else:
                    args, kwargs = map_leaves((args, kwargs), (_Value,), filled)
                    made = call(*args, **kwargs)
                values.update(zip(results, _results(made)))
            return [
                lookup if at is None else lookup._replace(ids=values[at].to("cpu", torch.int64))
                for lookup, at in self.lookups
            ]
        except (RuntimeError, LookupError, ValueError, TypeError):
            return []

    def without(self, unused: Sequence[bool]) -> Recipe:
        kept = [each for each, dropped in zip(self.lookups, unused) if not dropped]
        return _pruned(self.operations, kept)


class Recorder(TorchFunctionMode):
    """Watches one forward pass."""

    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()
        # They are kept, so that their identities stay their own.
        self._tensors = list(inputs)
        self._numbers = {id(tensor): number for number, tensor in enumerate(inputs)}
        self._operations: list[_Operation] = []
        self._lookups: list[tuple[Lookup, int | None]] = []

    @eager
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        # A property such as `T` comes as its getter.
        named = func.__self__ if getattr(func, "__name__", "") == "__get__" else func
        name = getattr(named, "__name__", "")
        name = name.strip("_") if name.startswith("__") else name
        with torch._C.DisableTorchFunction():
            if name in _CONVERSIONS and isinstance(result, torch.Tensor):
                self._note(torch.Tensor.to, (args[0], result.dtype), {}, result)
            elif name in _REPEATABLE and "out" not in (kwargs or {}):
                self._note(func, args, kwargs or {}, result)
        return result

    def _note(self, call: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        tensors, results = leaves((args, kwargs), (torch.Tensor,)), _results(result)
        operands = [self._numbers[id(it)] for it in tensors if id(it) in self._numbers]
        # What comes of weights changes with every step.
        if not operands or any(type(it) is not torch.Tensor or it.requires_grad for it in tensors):
            return

        def stand_in(tensor: torch.Tensor) -> Any:
            number = self._numbers.get(id(tensor))
            return tensor.cpu() if number is None else _Value(number)

        args, kwargs = map_leaves((args, kwargs), (torch.Tensor,), stand_in)
        numbers = range(len(self._tensors), len(self._tensors) + len(results))
        flat = not leaves(([arg for arg in args if type(arg) is not _Value], kwargs), (_Value,))
        self._operations.append(_Operation(call, args, kwargs, operands, numbers, flat))
        self._tensors += results
        self._numbers.update(zip(map(id, results), numbers))

    def saw(self, lookup: Lookup, given: torch.Tensor) -> None:
        number = self._numbers.get(id(given))
        if number is None:  # It may have been copied from a GPU where we do not see it.
            alike = (
                number
                for number, tensor in enumerate(self._tensors)
                if (tensor.shape, tensor.dtype) == (given.shape, given.dtype)
                and torch.equal(tensor.cpu(), given.cpu())
            )
            number = next(alike, None)
        self._lookups.append((lookup, number))

    def recipe(self) -> Recipe:
        return _pruned(self._operations, self._lookups)


def _results(result: Any) -> list[torch.Tensor]:
    return [result] if isinstance(result, torch.Tensor) else leaves(result, (torch.Tensor,))


def _pruned(
    operations: Sequence[_Operation], lookups: Sequence[tuple[Lookup, int | None]]
) -> Recipe:
    needed, kept = {number for _, number in lookups}, []
    for operation in reversed(operations):
        if not needed.isdisjoint(operation.results):
            kept.append(operation)
            needed.update(operation.operands)
    return Recipe(kept[::-1], lookups)
