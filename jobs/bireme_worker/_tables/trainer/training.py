"""The part of a `mixed_optimizer` that the pservers carry out."""

from __future__ import annotations

import contextlib
import functools
import itertools
from typing import Any, Callable, Iterable, Iterator, Mapping, NamedTuple, Sequence

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from bireme_worker._tables.trainer.eager import eager
from bireme_worker._tables.trainer.remote import RemoteTensor, is_remote
from bireme_worker._tables.trainer.tables import Tables
from bireme_worker._tables.updates import Update, update_of

_numbers = itertools.count()


class Served(NamedTuple):
    """A table, with what its optimizer would do at this step."""

    weight: RemoteTensor
    update: Update


def make_optimizer(
    make: Callable[..., Optimizer], parameters: Sequence[Any], options: Mapping[str, Any]
) -> Optimizer:
    """Adagrad allocates its state when it is made, so it is shown one row in place of a table."""
    shown = [
        torch.nn.Parameter(torch.zeros(1, it.shape[1])) if is_remote(it) else it
        for it in parameters
    ]
    real = dict(zip(shown, parameters))
    optimizer = make(shown, **options)
    for group in optimizer.param_groups:
        group["params"] = [real.get(it, it) for it in group["params"]]
    for stand_in in (it for it in shown if real[it] is not it):
        optimizer.state.pop(stand_in, None)
    served([optimizer])  # A refusal should not wait for the first step.
    return optimizer


@functools.lru_cache(maxsize=None)
def refuse_plain_optimizers() -> None:
    """Their own errors would speak of sparse gradients, and advise what cannot work."""

    def check(optimizer: Optimizer, *_: Any) -> None:
        if not hasattr(optimizer, "_served"):
            for weight in (it for group in optimizer.param_groups for it in group["params"]):
                if is_remote(weight) and weight.grad is not None:
                    raise RuntimeError(
                        f"{type(optimizer).__name__} cannot train the table {weight.region.name}, "
                        "which is on the pservers. Use bireme_worker.mixed_optimizer()."
                    )

    register_optimizer_step_pre_hook(check)


def served(optimizers: Iterable[Optimizer]) -> list[Served]:
    found = []
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            if weights := [it for it in group["params"] if is_remote(it)]:
                update = update_of(optimizer, group)
                found += [Served(weight, update) for weight in weights]
    return found


def step_here(optimizer: Optimizer) -> None:
    """Step the parameters that are not on pservers."""
    everything = [group["params"] for group in optimizer.param_groups]
    local = [[it for it in its if not is_remote(it)] for its in everything]
    if any(local):
        try:
            for group, its in zip(optimizer.param_groups, local):
                group["params"] = its
            optimizer.step()
        finally:
            for group, its in zip(optimizer.param_groups, everything):
                group["params"] = its


class ServedOptimizer:
    """One optimizer's steps and state, for its tables that are on pservers."""

    def __init__(self) -> None:
        self._number = next(_numbers)

    @contextlib.contextmanager
    def stepping(self, tables: Sequence[Served], *, clipped: bool) -> Iterator[list[Tables]]:
        """Yields the models to clip. No other thread may ask for this step before it is sent."""
        with contextlib.ExitStack() as stack:
            for model in dict.fromkeys(weight.region.tables for weight, _ in tables):
                stack.enter_context(model.session.turn)
            yield self._push(tables, clipped)

    @eager
    def _push(self, tables: Sequence[Served], clipped: bool) -> list[Tables]:
        """Every model's pservers hear of the step, since other trainers may have gradients."""
        by_model: dict[Tables, dict[int, tuple[torch.Tensor, Update]]] = {}
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for weight, update in tables:
                gradients = by_model.setdefault(weight.region.tables, {})
                if weight.requires_grad or weight.grad is not None:
                    self.claim(weight, update)
                if (gradient := weight.grad) is not None:
                    sparse = gradient if gradient.is_sparse else gradient.to_sparse(1)
                    gradients[weight.region.table] = sparse, update
            for model, gradients in by_model.items():
                model.push(gradients, clipped=clipped)
        return list(by_model)

    def claim(self, weight: RemoteTensor, update: Update, *, afresh: bool = False) -> None:
        """The pservers keep one optimizer's state for a table, and a new one starts afresh."""
        tables, table = weight.region[:2]
        owner = tables.optimizers.get(table, -1)
        if owner > self._number and not afresh:
            raise RuntimeError(
                f"the table {weight.region.name} is on the pservers, which keep one optimizer's "
                "state for it, and a newer optimizer has replaced this one's."
            )
        if afresh or owner < self._number:
            tables.optimizers[table] = self._number
            tables.session.ledger.state[table] = update.state
            with tables.session.editing(counted=False) as editor:
                editor.reset(table, update.state)

    def states(self, tables: Sequence[Served]) -> Iterator[tuple[RemoteTensor, dict[str, Any]]]:
        """As PyTorch's optimizers keep them, but for where their tensors are."""
        for weight, update in tables:
            region = weight.region
            if update.state and (weight.requires_grad or region.table in region.tables.optimizers):
                self.claim(weight, update)
                steps = region.tables.session.steps_of(region.table)
                step = torch.tensor(float(steps)) if update.optimizer == "Adagrad" else steps
                tensors = {it: RemoteTensor(region._replace(tensor=it)) for it in update.state}
                yield weight, {"step": step, **tensors}

    def load(self, weight: RemoteTensor, update: Update, state: Mapping[str, Any]) -> None:
        region = weight.region
        if state and not update.state.keys() <= state.keys():
            raise ValueError(
                f"this state for the table {region.name} is not that of {update.optimizer}"
            )
        if state or region.table in region.tables.optimizers:
            owned = region.tables.optimizers.get(region.table) == self._number
            self.claim(weight, update, afresh=not (state and owned))
        if state and update.state:
            for name in update.state:
                RemoteTensor(region._replace(tensor=name)).copy_(state[name])
            with region.tables.session.editing(counted=False) as editor:
                editor.set_steps(region.table, int(state["step"]))
