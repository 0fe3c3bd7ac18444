"""One optimizer over sparse and dense parameters. Most of PyTorch's own take only one kind."""

from __future__ import annotations

import copy
from typing import Any, Callable, Container, Iterable, Sequence

import torch
from torch.optim import Optimizer

from bireme_worker import _scaler
from bireme_worker._report import warn
from bireme_worker._tables.trainer import training
from bireme_worker._tables.trainer.remote import is_remote
from bireme_worker._tables.trainer.tables import Tables
from bireme_worker._wording import some

# The model may have been spread over devices by hand, without `place`.
_scaler.mend()


def build(
    model: torch.nn.Module,
    lr: float | None,
    dense: Callable[..., Optimizer] | None,
    sparse: Callable[..., Optimizer] | None,
    max_grad_norm: float | None,
) -> MixedOptimizer:
    if max_grad_norm is not None and not max_grad_norm > 0:
        raise ValueError(f"max_grad_norm must be above 0, not {max_grad_norm!r}")
    # A table that is tied to a dense layer gets a dense gradient.
    used_densely = {
        parameter
        for layer in model.modules()
        if getattr(layer, "sparse", False) is not True
        for parameter in layer.parameters(recurse=False)
    }
    if names := [n for n, p in model.named_parameters() if is_remote(p) and p in used_densely]:
        used_densely = {parameter for parameter in used_densely if not is_remote(parameter)}
        warn(
            f"on the pservers, the sparse optimizer trains {some(names)}, where elsewhere the "
            "dense one would. Build the layer with sparse=True for the same training everywhere. "
            "clip_grad_norm_ fails on its sparse gradient, so use max_grad_norm."
        )
    options: dict[str, Any] = {} if lr is None else {"lr": lr}
    parts = {}
    for kind, make in (
        ("dense", dense or torch.optim.Adam),
        ("sparse", sparse or torch.optim.SparseAdam),
    ):
        if not callable(make):
            raise TypeError(
                f"{kind} must make an optimizer from parameters, as torch.optim.SGD or "
                f"functools.partial(torch.optim.SGD, momentum=0.9) does; got {type(make).__name__}"
            )
        chosen = [p for p in model.parameters() if (p in used_densely) == (kind == "dense")]
        if chosen:
            parts[kind] = training.make_optimizer(make, chosen, options)
    if not parts:
        raise ValueError("the model has no parameters to optimize")
    return MixedOptimizer(parts, max_grad_norm)


class MixedOptimizer(Optimizer):
    """Shares its groups and its state with the optimizers inside it.

    So schedulers, GradScaler and `state_dict` see one ordinary optimizer.
    """

    def __init__(self, parts: dict[str, Optimizer], max_grad_norm: float | None) -> None:
        self._parts = parts
        self._max_grad_norm = max_grad_norm
        self._served = training.ServedOptimizer()
        groups = []
        for kind, part in parts.items():
            for group in part.param_groups:
                group["gradients"] = kind
                groups.append(group)
        # Schedulers read these to learn what they may vary, so only what all parts have.
        first, *others = (part.defaults for part in parts.values())
        shared = {key: value for key, value in first.items() if all(key in o for o in others)}
        super().__init__(groups, shared)
        for part in parts.values():
            self.state.update(part.state)  # Adagrad fills its state when it is made.
        self._link()

    def _link(self) -> None:
        for kind, part in self._parts.items():
            part.param_groups = [g for g in self.param_groups if g["gradients"] == kind]
            part.state = self.state

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add dense parameters, or sparse ones if the group has `"gradients": "sparse"`."""
        kind = param_group.setdefault("gradients", "dense")
        if kind not in self._parts:
            raise ValueError(f"this optimizer was made for a model with no {kind} parameters")
        for key, value in self._parts[kind].defaults.items():
            param_group.setdefault(key, value)
        super().add_param_group(param_group)
        if not any(group is param_group for group in self._parts[kind].param_groups):
            self._parts[kind].param_groups.append(param_group)

    def __getstate__(self) -> dict[str, Any]:
        own = {"_parts": self._parts, "_max_grad_norm": self._max_grad_norm}
        return {**super().__getstate__(), **own, "state": self._whole_state()}

    def _whole_state(self) -> Any:
        """With that of the tables on pservers."""
        state = copy.copy(self.state)
        state.update(self._served.states(training.served(self._parts.values())))
        return state

    def _make_state_for(self, parameters: Container[Any]) -> None:
        """On the pservers, where a frozen table has none."""
        for weight, update in training.served(self._parts.values()):
            if weight in parameters:
                self._served.claim(weight, update)

    def state_dict(self) -> dict[str, Any]:
        own, self.state = self.state, self._whole_state()
        try:
            return super().state_dict()
        finally:
            self.state = own

    def __setstate__(self, state: dict[str, Any]) -> None:
        """`load_state_dict` comes through here too, with new groups and a new state."""
        if not all("gradients" in group for group in state["param_groups"]):
            raise ValueError("this state was not saved from a mixed_optimizer()")
        super().__setstate__(state)
        vars(self).setdefault("_served", training.ServedOptimizer())
        self._link()
        for weight, update in training.served(self._parts.values()):
            self._served.load(weight, update, self.state.pop(weight, {}))

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        tables, clipped = training.served(self._parts.values()), self._max_grad_norm is not None
        # With our own weights' step inside, so that no save sees the tables a step ahead of them.
        with self._served.stepping(tables, clipped=clipped) as models:
            with torch.no_grad():
                gradients = [
                    _conformed(parameter, group["gradients"] == "sparse")
                    for group in self.param_groups
                    for parameter in group["params"]
                    if not is_remote(parameter) and parameter.grad is not None
                ]
                if self._max_grad_norm is not None and (gradients or models):
                    _clip(gradients, models, self._max_grad_norm)
            for part in self._parts.values():
                if tables:
                    training.step_here(part)
                else:
                    part.step()
        return loss


def densified(gradient: torch.Tensor) -> torch.Tensor:
    # `to_dense` drops a lone value whose stride is 0, as the backward of `sum` leaves it.
    return (gradient * 1).to_dense()


def _conformed(parameter: Any, sparse: bool) -> Any:
    """Give the gradient the layout that its optimizer takes, and return its numbers."""
    if not sparse:
        if parameter.grad.is_sparse:
            parameter.grad = densified(parameter.grad)
        return parameter.grad
    # A penalty on the whole table makes its gradient dense. And until it is coalesced, a row that
    # was looked up twice is listed twice, which would give the wrong norm.
    gradient = parameter.grad if parameter.grad.is_sparse else parameter.grad.to_sparse(1)
    parameter.grad = gradient.coalesce()
    return parameter.grad.values()


def _clip(gradients: Iterable[torch.Tensor], models: Sequence[Tables], max_norm: float) -> None:
    """As `clip_grad_norm_` does, with one transfer a device and not one a parameter."""
    by_device: dict[torch.device, list[torch.Tensor]] = {}
    for gradient in gradients:
        by_device.setdefault(gradient.device, []).append(gradient)
    norms = [_norm(_norm(gradient) for gradient in held).cpu() for held in by_device.values()]
    norms += [torch.tensor(tables.squared_norm() ** 0.5, device="cpu") for tables in models]
    scale = (max_norm / (_norm(norms) + 1e-6)).clamp(max=1.0)
    for tables in models:
        tables.clip(float(scale))
    for device, held in by_device.items():
        factor = scale.to(device)
        for gradient in held:
            gradient.mul_(factor)


def _norm(values: Any) -> torch.Tensor:
    tensor = values if isinstance(values, torch.Tensor) else torch.stack(list(values))
    # Half precision overflows at 65504.
    wide = torch.promote_types(tensor.dtype, torch.float32)
    norm: torch.Tensor = torch.linalg.vector_norm(tensor, dtype=wide)
    return norm
