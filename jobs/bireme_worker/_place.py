"""Placing a model, in the terms that PyTorch and Paddle have in common."""

from __future__ import annotations

import inspect
from typing import Any, ContextManager, Iterator, Mapping, NamedTuple, Protocol, Sequence

from bireme_worker._placement.assign import Part, assign
from bireme_worker._placement.gpus import Gpus
from bireme_worker._placement.rules import CPU, PSERVER, Name, Rules, read_rules
from bireme_worker._report import Row, report_layers, warn


class Framework(Protocol):
    """Layers, tensors and devices are the framework's own objects."""

    name: str

    def gpu_count(self) -> int: ...

    def device(self, number: int | None) -> Any:
        """The GPU with this CUDA number, or the CPU."""

    def make_current(self, gpu: Any) -> None:
        """Make it the GPU that is meant where none is named."""

    def children(self, layer: Any) -> Mapping[str, Any]: ...

    def has_forward(self, layer: Any) -> bool: ...

    def is_table(self, layer: Any) -> bool:
        """Whether its `weight` can go to the pservers."""

    def place_tables(self, model: Any, served: Mapping[str, Any], local: Mapping[str, Any]) -> None:
        """Send the `served` tables to the pservers, and make the `local` ones ready to move."""

    def size(self, tensor: Any) -> tuple[int, int]:
        """Elements and bytes."""

    def move(self, slots: Sequence[tuple[Slot, Any]]) -> None:
        """Move each parameter or buffer to its device, for good."""

    def origin(self, value: Any) -> Any:
        """Where the tensors in `value` are, a GPU before the CPU; None if there are none."""

    def carry(self, value: Any, device: Any, leave_ids: bool = False) -> Any:
        """`value` with its tensors on `device`, such that gradients find their way back."""

    def running_on(self, device: Any) -> ContextManager[None]: ...

    def is_settled(self, device: Any, inputs: Sequence[Any]) -> bool:
        """Whether a layer on `device` is running, and a glance shows `inputs` to be there too."""


class Slot(NamedTuple):
    """Where a layer keeps a parameter or a buffer."""

    layer: Any
    table: dict[str, Any]
    key: str

    @property
    def tensor(self) -> Any:
        return self.table[self.key]

    @property
    def is_parameter(self) -> bool:
        return self.table is self.layer._parameters


class _Node(NamedTuple):
    lineage: tuple[Name, ...]
    slots: tuple[Slot, ...]
    # None for a loose tensor.
    layer: Any
    # The path of the nearest ancestor that has a forward, and so presumably calls this layer.
    caller: str | None

    @property
    def path(self) -> str:
        return self.lineage[-1].path

    @property
    def name(self) -> str:
        return self.path or "(model)"


class Carrier:
    """Stands in for a layer's `forward`: brings the inputs there and the outputs back.

    Hooks would not do: they miss `layer.forward(x)`, Paddle's miss keyword arguments, and neither
    framework's can be relied on to clean up after an interrupt.
    """

    def __init__(
        self, framework: Framework, layer: Any, device: Any, back: Any, leave_ids: bool
    ) -> None:
        self.framework = framework
        self.layer = layer
        self.device = device
        # None: to wherever the inputs came from.
        self.back = back
        self.stays = back == device
        self.leave_ids = leave_ids
        self.replaced = vars(layer).get("forward")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # Most calls stay on one device, and should cost next to nothing.
        if self.stays and self.framework.is_settled(self.device, (*args, *kwargs.values())):
            return self.forward(*args, **kwargs)
        back = self.framework.origin((args, kwargs)) if self.back is None else self.back
        args, kwargs = self.bring((args, kwargs))
        with self.framework.running_on(self.device):
            result = self.forward(*args, **kwargs)
        return result if back is None else self.send_back(result, back)

    def bring(self, inputs: Any) -> Any:
        return self.framework.carry(inputs, self.device, self.leave_ids)

    def send_back(self, outputs: Any, device: Any) -> Any:
        return self.framework.carry(outputs, device)

    @property
    def forward(self) -> Any:
        # Looked up afresh, because a lazy layer changes its class at its first call.
        return self.replaced or type(self.layer).forward.__get__(self.layer)

    @property
    def __signature__(self) -> inspect.Signature:
        """Training libraries read it to decide which columns of a batch to pass."""
        return inspect.signature(self.forward)

    def remove(self) -> None:
        del vars(self.layer)["forward"]
        if self.replaced is not None:
            vars(self.layer)["forward"] = self.replaced


def place_with(framework: Framework, model: Any, given: Rules | None) -> None:
    rules = read_rules(given)
    gpus = Gpus.find(framework.gpu_count())
    gpus.check(rules)
    nodes = list(_walk(framework, model, (), "", None))
    parts = [Part(node.lineage, tuple(id(slot.tensor) for slot in node.slots)) for node in nodes]
    wanted, warnings = assign(parts, rules, gpus.default)

    for text in warnings:
        warn(text)
    gpus.warn_of_missing(wanted, framework.name)
    landed = {node.path: gpus.landing(device) for node, device in zip(nodes, wanted)}
    devices = {path: framework.device(gpus.number(device)) for path, device in landed.items()}

    rows = list(_rows(framework, nodes, landed))
    has_gpu = gpus.landing(gpus.default) != CPU
    if has_gpu:
        # Otherwise a bare "cuda" and NCCL take the first visible GPU, which may be a peer's.
        framework.make_current(framework.device(gpus.number(gpus.default)))
    served: dict[str, Any] = {}
    local: dict[str, Any] = {}
    for node in (node for node in nodes if node.lineage[-1].is_table):
        (served if landed[node.path] == PSERVER else local)[node.name] = node.slots[0].layer
    framework.place_tables(model, served, local)
    framework.move([(slot, devices[node.path]) for node in nodes for slot in node.slots])
    for node in nodes:
        if node.layer is not None and isinstance(vars(node.layer).get("forward"), Carrier):
            node.layer.forward.remove()
    if has_gpu:
        # A pserver's rows arrive on the CPU.
        running = {path: CPU if device == PSERVER else device for path, device in landed.items()}
        _add_carriers(framework, nodes, running, devices)
    report_layers(rows)


def _walk(
    framework: Framework, layer: Any, above: tuple[Name, ...], path: str, caller: str | None
) -> Iterator[_Node]:
    prefix = f"{path}." if path else ""
    slots = tuple(
        Slot(layer, table, key)
        for table in (layer._parameters, layer._buffers)
        for key, tensor in table.items()
        if tensor is not None
    )
    children = {key: child for key, child in framework.children(layer).items() if child is not None}
    types = tuple(kind.__name__ for kind in type(layer).__mro__[:-1])
    is_table = framework.is_table(layer)
    lineage = (*above, Name(path, types, is_table and not children))
    yield _Node(lineage, () if children else slots, layer, caller)
    if not children:
        return
    for slot in slots:
        kind = "Parameter" if slot.is_parameter else "Buffer"
        name = Name(prefix + slot.key, (kind,), is_table and slot.key == "weight")
        yield _Node((*lineage, name), (slot,), None, None)
    caller = path if framework.has_forward(layer) else caller
    for key, child in children.items():
        yield from _walk(framework, child, lineage, prefix + key, caller)


def _rows(framework: Framework, nodes: Sequence[_Node], landed: Mapping[str, str]) -> Iterator[Row]:
    counted: set[int] = set()
    for node in nodes:
        parameters = size = 0
        for slot in node.slots:
            # A shared weight counts once, so that the rows add up to the model.
            if id(slot.tensor) not in counted:
                counted.add(id(slot.tensor))
                elements, taken = framework.size(slot.tensor)
                parameters += elements if slot.is_parameter else 0
                size += taken
        if node.slots:
            kind = node.lineage[-1].types[0]
            yield Row(node.name, kind, landed[node.path], parameters, size)


def _add_carriers(
    framework: Framework,
    nodes: Sequence[_Node],
    landed: Mapping[str, str],
    devices: Mapping[str, Any],
) -> None:
    holding = {name.path for node in nodes if node.slots for name in node.lineage}
    above_cpu = {
        name.path
        for node in nodes
        if node.slots and landed[node.path] == CPU
        for name in node.lineage
    }
    for node in nodes:
        layer, path = node.layer, node.path
        if layer is None or not framework.has_forward(layer):
            continue
        if isinstance(vars(layer).get("forward"), Carrier):  # It has two names.
            continue
        if path not in holding and node.caller is not None and landed[node.caller] == landed[path]:
            continue
        back = None if node.caller is None else devices[node.caller]
        # Ids that are bound for a CPU table should not go there by way of a GPU.
        leave_ids = path in above_cpu and landed[path] != CPU
        vars(layer)["forward"] = Carrier(framework, layer, devices[path], back, leave_ids)
