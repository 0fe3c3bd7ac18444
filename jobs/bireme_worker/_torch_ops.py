"""Single PyTorch operations whose operands are on different devices.

Carrying each layer's inputs and outputs is not enough to leave a model's code unchanged. A forward
may also read another layer's weight, as in `h @ self.table.weight.T`, or make a tensor without
naming a device. So while a placed model runs, each operation's operands are brought together:

- an operation that writes to a tensor runs where that tensor is;
- one that reads a CPU table runs on the CPU, and only its result travels;
- any other runs on the device of the layer that is running.
"""

from __future__ import annotations

import contextlib
import threading
from typing import Any, Callable, ContextManager, Iterator, Sequence

import torch
from torch.overrides import TorchFunctionMode

from bireme_worker._placement.nested import map_leaves

_CPU = torch.device("cpu")
_WEIGHT = "_bireme_weight"

# These mix devices on purpose, or take only a shape or a type from an operand.
_LEFT_ALONE = frozenset(
    {
        *("to", "cpu", "cuda", "copy_", "type", "type_as", "__set__", "backward", "grad"),
        *("expand_as", "view_as", "reshape_as", "resize_as_", "is_same_size", "is_set_to"),
        *("result_type", "new_tensor", "_has_compatible_shallow_copy_type"),
    }
)
# Their second argument may be lengths or offsets, which PyTorch wants on the CPU in any case.
_TAKE_LENGTHS = frozenset(
    {
        *(torch._pack_padded_sequence, torch._pad_packed_sequence),
        *(torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu),
        *(torch.tensor_split, torch.Tensor.tensor_split),
    }
)
_WRITING = frozenset(
    {
        *("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__"),
        *("__ifloordiv__", "__imod__", "__ipow__", "__iand__", "__ior__", "__ixor__"),
        *("__ilshift__", "__irshift__"),
    }
)


class _Running(threading.local):
    device: torch.device | None = None


_running = _Running()


def running_device() -> torch.device | None:
    return _running.device


@contextlib.contextmanager
def running_on(device: torch.device) -> Iterator[None]:
    outer = _running.device
    if device == outer:
        yield
        return
    with contextlib.ExitStack() as stack:
        if outer is None:
            stack.enter_context(_Gather())
        if device.type == "cuda":
            # For `.cuda()` with no index, and for custom kernels, which use the current device.
            stack.enter_context(torch.cuda.device(device))
        _running.device = device
        try:
            yield
        finally:
            _running.device = outer


def unwatched() -> ContextManager[None]:
    """For our own bookkeeping: even `tensor.device` would go through the mode below."""
    guard: ContextManager[None] = torch._C.DisableTorchFunction()
    return guard


def mark_weight(tensor: torch.Tensor) -> None:
    setattr(tensor, _WEIGHT, True)


def is_table(tensor: torch.Tensor) -> bool:
    """Whether this is a matrix of weights on the CPU, which may not fit on a GPU."""
    return (
        (isinstance(tensor, torch.nn.Parameter) or hasattr(tensor, _WEIGHT))
        and tensor.device == _CPU
        and not torch.nn.parameter.is_lazy(tensor)
        and tensor.dim() > 1
    )


def transfer(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Autograd records the copy, and sends the gradient back the same way."""
    if tensor.device == device:
        return tensor
    # Autocast covers GPUs only, so what it lowered would meet float32 weights on the CPU.
    if (
        device == _CPU
        and tensor.dtype in (torch.float16, torch.bfloat16)
        and torch.is_autocast_enabled()
    ):
        return tensor.to(device).float()
    return tensor.to(device)


class _Gather(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        here = _running.device
        # Autograd's threads inherit the mode, but run no layer.
        if here is None:
            return func(*args, **kwargs)
        operands = _tensors(args) + _tensors(kwargs.values()) if kwargs else _tensors(args)
        for operand in operands:
            if operand.device != here:
                return _gathered(func, args, kwargs, operands, here)
        if func in _TAKE_LENGTHS:
            return _gathered(func, args, kwargs, operands, here)
        return func(*args, **kwargs)


def _tensors(values: Any) -> list[torch.Tensor]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += _tensors(value)
    return found


def _gathered(
    func: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    operands: list[torch.Tensor],
    here: torch.device,
) -> Any:
    name = getattr(func, "__name__", "").partition(".")[0]  # As in "add_.Tensor".
    if name in _LEFT_ALONE:
        result = func(*args, **kwargs)
        if is_table(operands[0]):
            _mark_tables(result, operands[:1])
        return result
    written = _tensors([kwargs.get("out")])
    if name in _WRITING or (name.endswith("_") and not name.endswith("__")):
        written = operands[:1]
    tables = [operand for operand in operands if is_table(operand)]
    if written:
        device = written[0].device
    elif tables:
        device = _CPU
    elif len({operand.device for operand in operands}) == 1:
        device = operands[0].device
    else:
        device = here

    def to(value: Any, target: torch.device) -> Any:
        return map_leaves(value, (torch.Tensor,), lambda tensor: transfer(tensor, target))

    if func in _TAKE_LENGTHS and len(args) > 1 and getattr(args[1], "dtype", None) == torch.int64:
        first, rest, kwargs = to((args[0], args[2:], kwargs), device)
        args = (first, transfer(args[1], _CPU), *rest)
    else:
        args, kwargs = to((args, kwargs), device)
    result = func(*args, **kwargs)

    if written or not tables:
        return result
    if len(tables) == len(operands):
        _mark_tables(result, tables)
        return result
    return to(result, here)


def _mark_tables(result: Any, sources: Sequence[torch.Tensor]) -> None:
    """A table that was transposed, cast or normalised is as big as ever. One row of it is not."""
    largest = max(source.numel() for source in sources)
    for tensor in _tensors([result]):
        if 2 * tensor.numel() >= largest:
            mark_weight(tensor)
