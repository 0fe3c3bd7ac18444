"""Taking a model's tables to the pservers, and making those that were built on `meta`."""

from __future__ import annotations

from typing import Any, Callable, Iterable, Mapping

import torch
from torch import nn

from bireme_worker._placement.rules import PlacementError
from bireme_worker._report import warn
from bireme_worker._tables import seeded
from bireme_worker._tables.layout import WEIGHT, Table, name_of
from bireme_worker._tables.trainer import lookups, training
from bireme_worker._tables.trainer.editor import Editor
from bireme_worker._tables.trainer.lookahead import look_ahead
from bireme_worker._tables.trainer.remote import Region, RemoteTensor, is_remote
from bireme_worker._tables.trainer.session import Session
from bireme_worker._tables.trainer.tables import Tables
from bireme_worker._wording import some

_OLDEST = "2.4"


def place_tables(
    model: nn.Module,
    served: Mapping[str, Any],
    local: Mapping[str, Any],
    has_forward: Callable[[nn.Module], bool],
) -> None:
    """`served` and `local` are the model's embeddings, by name."""
    for name, layer in local.items():
        if is_remote(layer.weight):
            raise PlacementError(
                f"{name} is on the pservers, and place() cannot bring it back. "
                "Use bireme_worker.save(), and load() into a new model."
            )
    tables = {**served, **local}
    weights = {id(layer.weight) for layer in tables.values()}
    if empty := [
        n for n, it in model.named_parameters() if _is_empty(it) and id(it) not in weights
    ]:
        raise PlacementError(
            f"the meta device holds no numbers for {some(empty)}, and place() can make them only "
            'for embedding tables. Give device="meta" to the tables alone.'
        )
    unmade = {name: layer for name, layer in tables.items() if _is_empty(layer.weight)}
    if served:
        _serve(served, filter(has_forward, model.modules()))
    for name, layer in unmade.items():
        if _is_empty(layer.weight):
            _make_here(name, layer)
        if _initialises_itself(layer):
            layer.reset_parameters()


def _is_empty(weight: Any) -> bool:
    return type(weight) is nn.Parameter and weight.device == torch.device("meta")


def _initialises_itself(layer: Any) -> bool:
    stock = (nn.Embedding.reset_parameters, nn.EmbeddingBag.reset_parameters)
    return type(layer).reset_parameters not in stock


def _serve(layers: Mapping[str, Any], callers: Iterable[nn.Module]) -> None:
    """Each layer keeps its `weight`, which becomes a RemoteTensor. `callers` may look them up."""
    if torch.__version__ < _OLDEST:
        raise PlacementError(f"pservers need PyTorch {_OLDEST} or later, not {torch.__version__}.")
    for name, layer in layers.items():
        if reason := lookups.unsupported(vars(layer)):
            raise PlacementError(f"{name} cannot go to the pservers: it has {reason}.")
    # A weight that layers share is one table, under the first of their names.
    distinct: dict[int, tuple[str, Any]] = {}
    for name, layer in layers.items():
        distinct.setdefault(id(layer.weight), (name, layer))
    named = [(name, layer) for name, layer in distinct.values() if not is_remote(layer.weight)]
    if not named:
        return

    def fill(editor: Editor) -> None:
        for number, (name, layer) in enumerate(named):
            if layer.weight.is_meta:
                for ids, how in _first_values(name, layer):
                    editor.fill(number, WEIGHT, ids, how)
            else:
                editor.write(number, WEIGHT, range(len(layer.weight)), layer.weight.detach())

    weights = [(name, layer.weight) for name, layer in named]
    specs = [Table(name, len(it), it.shape[1], name_of(it.dtype)) for name, it in weights]
    tables = Tables(Session(specs, fill))
    for number, (_, layer) in enumerate(named):
        weight = layer.weight
        region = Region(tables, number, WEIGHT, range(len(weight)), fits=not weight.is_meta)
        replace(weight, RemoteTensor(region))
    training.refuse_plain_optimizers()
    ours = {id(layer.weight) for _, layer in named}
    for caller in callers:
        if any(id(weight) in ours for weight in caller.parameters()):
            look_ahead(tables, caller)


def _make_here(name: str, layer: Any) -> None:
    """Give a table on the meta device the values that it would have on the pservers."""
    values = torch.empty_like(layer.weight, device="cpu", requires_grad=False)
    for ids, how in _first_values(name, layer):
        seeded.fill(values[ids.start : ids.stop], ids, how)
    replace(layer.weight, nn.Parameter(values))


def _first_values(name: str, layer: Any) -> list[tuple[range, seeded.Fill]]:
    """Those that the layer's constructor would have written."""
    fills = [(range(len(layer.weight)), seeded.Fill(0, 1, seed=seeded.seed_for(name)))]
    if layer.padding_idx is not None:
        fills.append((range(layer.padding_idx, layer.padding_idx + 1), seeded.Fill(0)))
    if layer.weight._version > len(fills) and not _initialises_itself(layer):
        warn(
            f"{name} was initialised on the meta device, which keeps no numbers, so it has "
            "PyTorch's default of normal(0, 1). Initialise it after place() instead."
        )
    return fills


def replace(old: torch.Tensor, new: torch.Tensor) -> None:
    """Make `old` become `new`, for whoever holds it: a tied layer, or an optimizer."""
    vars(new).update(vars(old))
    if isinstance(old, nn.Parameter):
        new._is_param = True
    old.grad = None
    torch.utils.swap_tensors(old, new.requires_grad_(old.requires_grad))
