"""The optimizers that pservers run. Each reads and writes only the rows that have a gradient."""

from __future__ import annotations

import math
from typing import Any, Callable, Iterable, Mapping, NamedTuple

import torch
from torch.optim import Optimizer

from bireme_worker._tables.layout import WEIGHT

# The one kind of state that has a number for each row, and not for each weight.
ROW_SUM = "row_sum"
_REFUSED = {"momentum": " If a scheduler set it, pass cycle_momentum=False.", "weight_decay": ""}


class Update(NamedTuple):
    """An optimizer, with its options as they are at one step."""

    optimizer: str
    lr: float
    maximize: bool = False
    eps: float = 0.0
    lr_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    beta1: float = 0.0
    beta2: float = 0.0

    @property
    def state(self) -> dict[str, float]:
        """The tensors that it keeps, by PyTorch's names for them, and their first values."""
        return dict.fromkeys(_KINDS[self.optimizer].state, self.initial_accumulator_value)


def update_of(optimizer: Optimizer, group: Mapping[str, Any]) -> Update:
    """What `optimizer` would do to the weights in `group`. Raises if a pserver cannot do that."""
    name = type(optimizer).__name__
    # A subclass may step in a way of its own.
    if name not in _KINDS or type(optimizer) is not _KINDS[name].local:
        raise ValueError(
            f"pservers cannot run the optimizer {name}. As `sparse`, give mixed_optimizer() "
            "torch.optim's SGD, Adagrad or SparseAdam, or bireme_worker.rowwise_adagrad."
        )
    for option, hint in _REFUSED.items():
        if group.get(option):
            raise ValueError(
                f"pservers cannot run {name} with {option}={group[option]}, "
                f"which also changes rows that were not looked up.{hint}"
            )
    beta1, beta2 = group["betas"] if name == "SparseAdam" else (0, 0)
    numbers = [group.get(key, 0) for key in ("eps", "lr_decay", "initial_accumulator_value")]
    return Update(
        name, float(group["lr"]), bool(group.get("maximize")), *map(float, (*numbers, beta1, beta2))
    )


def apply(
    update: Update,
    step: int,
    tensors: Mapping[str, torch.Tensor],
    rows: torch.Tensor,
    gradient: torch.Tensor,
) -> None:
    """`tensors` has the weights and the state. `rows` are distinct, and `step` counts from 1."""
    kind, weight = _KINDS[update.optimizer], tensors[WEIGHT]
    state = [tensors[name].index_select(0, rows) for name in kind.state]
    direction, squares, size = kind.advance(
        update, step, -gradient if update.maximize else gradient, *state
    )
    for name, values in zip(kind.state, state):
        tensors[name].index_copy_(0, rows, values)
    values = weight.index_select(0, rows)
    if squares is None:
        values.sub_(direction, alpha=size)
    else:
        values.addcdiv_(direction, squares.sqrt_().add_(update.eps), value=-size)
    weight.index_copy_(0, rows, values)


class _Move(NamedTuple):
    """The weights fall by `size` times `direction`, divided by the root of any `squares`."""

    direction: torch.Tensor
    squares: torch.Tensor | None
    size: float


def _sgd(update: Update, step: int, gradient: torch.Tensor) -> _Move:
    return _Move(gradient, None, update.lr)


def _adagrad(update: Update, step: int, gradient: torch.Tensor, total: torch.Tensor) -> _Move:
    size = update.lr / (1 + (step - 1) * update.lr_decay)
    return _Move(gradient, total.addcmul_(gradient, gradient), size)


def _rowwise_adagrad(
    update: Update, step: int, gradient: torch.Tensor, total: torch.Tensor
) -> _Move:
    return _Move(gradient, total.add_(gradient.square().mean(1))[:, None], update.lr)


def _sparse_adam(
    update: Update, step: int, gradient: torch.Tensor, mean: torch.Tensor, square: torch.Tensor
) -> _Move:
    mean.lerp_(gradient, 1 - update.beta1)
    square.mul_(update.beta2).addcmul_(gradient, gradient, value=1 - update.beta2)
    correction = math.sqrt(1 - update.beta2**step) / (1 - update.beta1**step)
    return _Move(mean, square, update.lr * correction)


class RowwiseAdagrad(Optimizer):
    """For tables that are not on pservers, so that a script works wherever they are."""

    def __init__(
        self, params: Iterable[Any], lr: float, eps: float, initial_accumulator_value: float
    ) -> None:
        options = {"lr": lr, "eps": eps, "initial_accumulator_value": initial_accumulator_value}
        for name, value in options.items():
            if not value >= 0:
                raise ValueError(f"{name} must be 0 or more, not {value!r}")
        super().__init__(params, options)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                for weight in group["params"]:
                    if weight.grad is not None:
                        self._step(weight, update_of(self, group))
        return loss

    def _step(self, weight: Any, update: Update) -> None:
        if weight.dim() != 2:
            raise ValueError(f"row-wise Adagrad is for tables, not shape {tuple(weight.shape)}")
        state = self.state[weight]
        if not state:
            state.update(step=0, row_sum=weight.new_full(weight.shape[:1], update.state[ROW_SUM]))
        state["step"] += 1
        gradient = (weight.grad if weight.grad.is_sparse else weight.grad.to_sparse(1)).coalesce()
        tensors = {WEIGHT: weight, ROW_SUM: state[ROW_SUM]}
        apply(update, state["step"], tensors, gradient.indices()[0], gradient.values())


class _Kind(NamedTuple):
    local: type[Optimizer]
    state: tuple[str, ...]
    # It changes the rows' state in place.
    advance: Callable[..., _Move]


_KINDS = {
    "SGD": _Kind(torch.optim.SGD, (), _sgd),
    "Adagrad": _Kind(torch.optim.Adagrad, ("sum",), _adagrad),
    "RowwiseAdagrad": _Kind(RowwiseAdagrad, (ROW_SUM,), _rowwise_adagrad),
    "SparseAdam": _Kind(torch.optim.SparseAdam, ("exp_avg", "exp_avg_sq"), _sparse_adam),
}
