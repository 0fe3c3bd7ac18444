"""Placement for Paddle's dynamic graphs."""

from __future__ import annotations

import contextlib
import math
from typing import Any, Iterator, Mapping, Sequence

import paddle

from bireme_worker._place import Slot
from bireme_worker._placement.nested import is_plain, map_leaves
from bireme_worker._placement.rules import CPU, PlacementError
from bireme_worker._report import warn

# Host memory that a DataLoader hands out. Paddle takes it for a GPU's when it picks a kernel.
_PINNED = "pinned"


class Paddle:
    """A device is spelled as `paddle.set_device` takes it."""

    name = f"Paddle {paddle.__version__}"

    def __init__(self) -> None:
        if not paddle.in_dynamic_mode():
            raise PlacementError(
                "place() is for dynamic graphs. After paddle.enable_static(), "
                "use static_placement()."
            )

    def gpu_count(self) -> int:
        return gpu_count()

    def device(self, number: int | None) -> str:
        return CPU if number is None else f"gpu:{number}"

    def make_current(self, gpu: str) -> None:
        # Paddle's current device is also where it makes optimizer state, so the CPU stays.
        if paddle.get_device() not in (CPU, gpu):
            paddle.set_device(gpu)

    def children(self, layer: Any) -> Mapping[str, Any]:
        return dict(layer._sub_layers)

    def has_forward(self, layer: Any) -> bool:
        return "forward" in vars(layer) or type(layer).forward is not paddle.nn.Layer.forward

    def is_table(self, layer: Any) -> bool:
        return False

    def place_tables(self, model: Any, served: Mapping[str, Any], local: Mapping[str, Any]) -> None:
        """Paddle has parameter servers of its own."""

    def size(self, tensor: Any) -> tuple[int, int]:
        elements = math.prod(tensor.shape)
        return elements, elements * tensor.element_size()

    def move(self, slots: Sequence[tuple[Slot, str]]) -> None:
        devices = {device for _, device in slots}
        if CPU in devices and paddle.get_device() != CPU:
            warn(
                "Paddle makes new weights and optimizer state on its default device, which is a "
                'GPU. To keep CPU layers off it, call paddle.set_device("cpu") before building '
                "the model."
            )
        if len(devices - {CPU}) > 1:
            warn(
                "Paddle's dynamic mode expects one GPU a process, and its backward pass may fail "
                "on several. Prefer more replicas with one GPU each."
            )
        for slot, device in slots:
            if _device_of(slot.tensor) != device:
                # In place, as `Layer.to` does it, but without taking the layer's children along.
                moved = _copy(slot.tensor, device)
                slot.tensor.value().get_tensor()._share_data_with(moved.value().get_tensor())

    def origin(self, value: Any) -> str | None:
        devices: list[str] = []

        def note(tensor: Any) -> Any:
            device = _device_of(tensor)
            devices.append(CPU if device == _PINNED else device)
            return tensor

        map_leaves(value, (paddle.Tensor,), note)
        return min(devices, key=lambda device: device == CPU, default=None)

    def carry(self, value: Any, device: str, leave_ids: bool = False) -> Any:
        # Ids move like the rest: nothing here could fetch them later, when an operation needs them.
        def carry_one(tensor: Any) -> Any:
            if _device_of(tensor) == device:
                return tensor
            if tensor.stop_gradient:
                return _copy(tensor, device)
            return _Transfer.apply(tensor, device)

        return map_leaves(value, (paddle.Tensor,), carry_one)

    def is_settled(self, device: str, inputs: Sequence[Any]) -> bool:
        return paddle.get_device() == device and all(
            _device_of(item) == device if isinstance(item, paddle.Tensor) else is_plain(item)
            for item in inputs
        )

    @contextlib.contextmanager
    def running_on(self, device: str) -> Iterator[None]:
        # Paddle makes new tensors on its default device, and an operation with one operand on a
        # GPU copies all the others there, a table included.
        outer = paddle.get_device()
        if device == outer:
            yield
            return
        paddle.set_device(device)
        try:
            yield
        finally:
            paddle.set_device(outer)


def gpu_count() -> int:
    return int(paddle.device.cuda.device_count()) if paddle.is_compiled_with_cuda() else 0


class _Transfer(paddle.autograd.PyLayer):  # type: ignore[misc]
    """A copy that gradients pass through, which they do not with `Tensor.cpu` and `Tensor.cuda`."""

    @staticmethod
    def forward(context: Any, tensor: Any, device: str) -> Any:
        context.source = _device_of(tensor)
        return _copy(tensor, device)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return _copy(gradient, context.source)


def _device_of(tensor: Any) -> str:
    if tensor.place.is_cuda_pinned_place():
        return _PINNED
    return f"gpu:{tensor.place.gpu_device_id()}" if tensor.place.is_gpu_place() else CPU


def _copy(tensor: Any, device: str) -> Any:
    if device == _PINNED:
        place = paddle.CUDAPinnedPlace()
    else:
        place = paddle.CPUPlace() if device == CPU else paddle.CUDAPlace(int(device[len("gpu:") :]))
    return tensor._copy_to(place, True)
