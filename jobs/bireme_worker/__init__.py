"""What runs inside a trainer: placing a model's layers, training and saving it, and metrics.

A job can import this package in any Python from 3.8 on, with nothing installed. It loads PyTorch
or Paddle only when it is handed one of their models, and it works outside a launch too.

Users' saved models and optimizers name `_place.Carrier`, `_torch.Torch`, `_paddle.Paddle`,
`_optimizer.MixedOptimizer` and `_tables.updates.RowwiseAdagrad`, so those keep their modules,
names and attributes.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, ContextManager, Iterable, Mapping, TypeVar

from bireme_worker._checkpoint.undisturbed import undisturbed
from bireme_worker._placement.rules import PlacementError
from bireme_worker._report import log_metric

if TYPE_CHECKING:
    import torch

    from bireme_worker._paddle_static import LayerGuard
    from bireme_worker._placement.rules import Rules

__all__ = [
    "PlacementError",
    "data_parallel",
    "load",
    "log_metric",
    "mixed_optimizer",
    "no_sync",
    "place",
    "prefetch",
    "rowwise_adagrad",
    "save",
    "static_placement",
]

_Model = TypeVar("_Model")


def place(model: _Model, rules: Rules | None = None) -> _Model:
    """Move each layer of a PyTorch module or Paddle layer to its device, and return the model.

    From then on tensors are carried between the devices, in forward and backward, and the
    model's output comes back to where its input was. Call this in place of `model.to(device)`.
    The process's first GPU becomes the current CUDA device.

    The role's `placement` in the job file says what goes where. `rules` has the same form and
    applies where there is none. Layers that match no rule go to the first GPU, if there is one.

        model = place(ClickModel(), {"type:Embedding": "cpu", "tower_b": 1})

    A PyTorch embedding can also go to "pserver", which spreads its rows over the job's pservers.

    Raises PlacementError, before anything has moved, if the rules do not fit the model.
    """
    from bireme_worker._place import place_with

    if _is_instance(model, "torch.nn", "Module"):
        from bireme_worker._torch import Torch

        place_with(Torch(), model, rules)
    elif _is_instance(model, "paddle.nn", "Layer"):
        from bireme_worker._paddle import Paddle

        place_with(Paddle(), model, rules)
    else:
        raise TypeError(
            f"place() takes a torch.nn.Module or a paddle.nn.Layer, not {type(model).__name__}. "
            "For a Paddle static graph, use static_placement()."
        )
    return model


def static_placement(rules: Rules | None = None) -> ContextManager[LayerGuard]:
    """Place the parts of a Paddle static graph, which has no layer names of its own.

        with static_placement() as layer:
            with layer("embedding"):
                rows = paddle.nn.Embedding(1000, 8)(ids)
            with layer("tower"):
                logit = paddle.nn.Linear(8, 1)(rows)

    Nested guards get dotted names, and `layer(name, type="Embedding")` answers to `type:` rules.
    A rule that matched nothing raises PlacementError when the outer block ends.
    Paddle 3 needs FLAGS_enable_pir_api=0 in the environment to keep a layer off the GPU.
    """
    from bireme_worker._paddle_static import placing

    return placing(rules)


def data_parallel(model: _Model, group: torch.distributed.ProcessGroup | None = None) -> _Model:
    """Keep a PyTorch model the same on all trainers, whatever devices its layers are on.

    Every trainer gets the first one's weights now, and each `backward()` ends with the gradients,
    sparse ones too, averaged over the trainers. Call it after `place`. The model itself is
    returned, so its `state_dict` keeps its keys.

    `group` defaults to the whole world, which is set up from torchrun's variables if the script
    has not done so. With a single process, nothing happens.
    """
    _need_torch(model, "data_parallel")
    from bireme_worker._parallel import synchronize

    synchronize(model, group)
    return model


def no_sync() -> ContextManager[None]:
    """Let gradients pile up locally. The first `backward()` after the block averages them all."""
    from bireme_worker._averager import paused

    return paused()


def mixed_optimizer(
    model: torch.nn.Module,
    *,
    lr: float | None = None,
    dense: Callable[..., torch.optim.Optimizer] | None = None,
    sparse: Callable[..., torch.optim.Optimizer] | None = None,
    max_grad_norm: float | None = None,
) -> torch.optim.Optimizer:
    """One PyTorch optimizer over a model's sparse and dense parameters.

    `sparse` (SparseAdam) gets the weights of embeddings made with `sparse=True`, and `dense`
    (Adam) gets the rest. Each is called with its parameters, and with `lr` if that is given.
    `max_grad_norm` clips the norm of all gradients together, before each step.

        optimizer = mixed_optimizer(model, lr=0.01, dense=torch.optim.AdamW, max_grad_norm=1.0)
    """
    _need_torch(model, "mixed_optimizer")
    from bireme_worker._optimizer import build

    return build(model, lr, dense, sparse, max_grad_norm)


def rowwise_adagrad(
    params: Iterable[Any],
    lr: float = 0.01,
    eps: float = 1e-10,
    initial_accumulator_value: float = 0,
) -> torch.optim.Optimizer:
    """Adagrad with one accumulator for each row of a table, so that its state takes little memory.

    optimizer = mixed_optimizer(model, lr=0.05, sparse=rowwise_adagrad)
    """
    from bireme_worker._tables.updates import RowwiseAdagrad

    return RowwiseAdagrad(params, lr, eps, initial_accumulator_value)


def prefetch(model: torch.nn.Module, /, *args: Any, **kwargs: Any) -> None:
    """Start to fetch the rows that `model(*args, **kwargs)` will look up on the pservers.

    Call it with the next batch while the current one trains. The model is not run, and its
    results are the same with and without this. If no table is on pservers, nothing happens.
    """
    _need_torch(model, "prefetch")
    from bireme_worker._tables.trainer.lookahead import lookaheads

    for lookahead in lookaheads(_uncompiled(model)):
        lookahead.prefetch(args, kwargs)


def save(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer | None,
    path: str | os.PathLike[str],
    *,
    extra: Mapping[str, Any] | None = None,
) -> None:
    """Write a checkpoint of a PyTorch model and its optimizer, with any tables on pservers.

    `path` is a folder, which holds the earlier checkpoint until the new one is whole. `extra` is
    whatever else `load` should give back. Rank 0 does the work, and the others return at once.

        save(model, optimizer, f"{output}/checkpoint", extra={"step": step})
    """
    checked = _for_a_checkpoint("save", model, optimizer, path)
    if not isinstance(extra or {}, Mapping):
        raise TypeError(f"extra must be a dictionary, not {type(extra).__name__}")
    with undisturbed("save"):
        from bireme_worker._checkpoint import saving

        saving.save(*checked, extra or {})


def load(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer | None,
    path: str | os.PathLike[str],
    *,
    missing_ok: bool = False,
) -> dict[str, Any]:
    """Read what `save` wrote, with any placement or none, and return its `extra`.

    Every trainer must call this. With `missing_ok`, it returns {} if there is no checkpoint yet.

        done = load(model, optimizer, f"{output}/checkpoint", missing_ok=True).get("step", 0)
    """
    checked = _for_a_checkpoint("load", model, optimizer, path)
    with undisturbed("load"):
        from bireme_worker._checkpoint import loading

        return loading.load(*checked, missing_ok)


def _for_a_checkpoint(
    function: str, model: Any, optimizer: Any, path: Any
) -> tuple[Any, Any, Path]:
    _need_torch(model, function)
    if optimizer is not None and not _is_instance(optimizer, "torch.optim", "Optimizer"):
        raise TypeError(f"{function}() takes an optimizer or None, not {type(optimizer).__name__}")
    if "://" in os.fspath(path):
        raise ValueError(f"{function}() takes the path of a folder, not a URL: {path}")
    return _uncompiled(model), optimizer, Path(path).expanduser().resolve()


def _uncompiled(model: Any) -> Any:
    """`torch.compile` wraps a model in another, which changes its weights' names."""
    return getattr(model, "_orig_mod", model)


def _is_instance(value: Any, module: str, name: str) -> bool:
    # Whoever holds a framework's model has imported that framework already.
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _need_torch(model: Any, function: str) -> None:
    if not _is_instance(model, "torch.nn", "Module"):
        raise TypeError(f"{function}() takes a torch.nn.Module, not {type(model).__name__}")
