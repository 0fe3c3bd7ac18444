"""Placement for PyTorch."""

from __future__ import annotations

from typing import Any, ContextManager, Mapping, Sequence

import torch
from torch import nn
from torch.nn.parameter import is_lazy
from torch.nn.utils.rnn import PackedSequence

from bireme_worker import _scaler, _torch_ops
from bireme_worker._place import Slot
from bireme_worker._placement.nested import is_plain, leaves, map_leaves
from bireme_worker._tables.trainer import placing

# A packed sequence keeps one of its fields on the CPU, so it has to move itself.
_MOVABLE = (torch.Tensor, PackedSequence)

# On import, so that it also holds for a placed model that was unpickled.
_scaler.mend()


class Torch:
    name = f"PyTorch {torch.__version__}"

    def gpu_count(self) -> int:
        return torch.cuda.device_count() if torch.cuda.is_available() else 0

    def device(self, number: int | None) -> torch.device:
        return torch.device("cpu") if number is None else torch.device("cuda", number)

    def make_current(self, gpu: torch.device) -> None:
        torch.cuda.set_device(gpu)

    def children(self, layer: nn.Module) -> Mapping[str, Any]:
        return layer._modules

    def has_forward(self, layer: nn.Module) -> bool:
        if "forward" in vars(layer):
            return True
        if isinstance(layer, torch.jit.ScriptModule):
            return hasattr(layer, "forward")  # Which also puts it among the layer's own attributes.
        return type(layer).forward is not nn.Module.forward

    def is_table(self, layer: nn.Module) -> bool:
        return isinstance(layer, (nn.Embedding, nn.EmbeddingBag)) and "weight" in layer._parameters

    def place_tables(
        self, model: nn.Module, served: Mapping[str, Any], local: Mapping[str, Any]
    ) -> None:
        placing.place_tables(model, served, local, self.has_forward)

    def size(self, tensor: torch.Tensor) -> tuple[int, int]:
        elements = 0 if is_lazy(tensor) else tensor.numel()
        return elements, elements and elements * tensor.element_size()

    def move(self, slots: Sequence[tuple[Slot, torch.device]]) -> None:
        # Tensor by tensor, because `Module.to` would take a layer's children along. The old
        # tensor is kept beside the new one so that its id stays taken.
        moved: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        # What leaves a GPU goes first, to make room.
        for slot, device in sorted(slots, key=lambda pair: pair[1].type != "cpu"):
            old = slot.tensor
            if id(old) not in moved:
                moved[id(old)] = old, _moved(old, device)
            slot.table[slot.key] = new = moved[id(old)][1]
            if not slot.is_parameter:
                _torch_ops.mark_weight(new)
        for layer in {slot.layer for slot, _ in slots if isinstance(slot.layer, nn.RNNBase)}:
            layer.flatten_parameters()  # cuDNN wants the weights in one block.

    def origin(self, value: Any) -> torch.device | None:
        devices = (tensor.device for tensor in leaves(value, (torch.Tensor,)))
        return min(devices, key=lambda device: device.type == "cpu", default=None)

    def carry(self, value: Any, device: torch.device, leave_ids: bool = False) -> Any:
        def carry_one(item: Any) -> Any:
            if not isinstance(item, torch.Tensor):
                return item.to(device)
            if item.device == device or _torch_ops.is_table(item):
                return item
            if leave_ids and item.dtype in (torch.int64, torch.int32):
                return item
            return _torch_ops.transfer(item, device)

        with _torch_ops.unwatched():
            return map_leaves(value, _MOVABLE, carry_one)

    def running_on(self, device: torch.device) -> ContextManager[None]:
        return _torch_ops.running_on(device)

    def is_settled(self, device: torch.device, inputs: Sequence[Any]) -> bool:
        if _torch_ops.running_device() != device:
            return False
        with _torch_ops.unwatched():
            for item in inputs:
                if not (
                    item.device == device if isinstance(item, torch.Tensor) else is_plain(item)
                ):
                    return False
        return True


def _moved(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    if tensor.device == device or not isinstance(tensor, nn.Parameter):
        return tensor.to(device)
    data = tensor.data.to(device)
    gradient = None if tensor.grad is None else tensor.grad.to(device)
    if type(data) is torch.Tensor and torch._has_compatible_shallow_copy_type(tensor.data, data):
        # The same object as before, so an optimizer that holds it stays right.
        tensor.data = data
    else:
        tensor = nn.Parameter(data, tensor.requires_grad)
    if gradient is not None:
        tensor.grad = gradient
    return tensor
