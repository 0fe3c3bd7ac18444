"""What a checkpoint holds of a model and its optimizer, and under which names."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Iterator, Mapping, NamedTuple

import torch
from torch.optim import Optimizer

from bireme_worker._checkpoint.folder import Key, name_of
from bireme_worker._checkpoint.saved import Saved
from bireme_worker._tables.layout import WEIGHT
from bireme_worker._tables.trainer.editor import Editor
from bireme_worker._tables.trainer.keeper import Backup
from bireme_worker._tables.trainer.remote import Region, is_remote
from bireme_worker._tables.trainer.session import Session


class Contents(NamedTuple):
    """Optimizer state goes by the names of parameters, which are the same wherever they are."""

    tensors: dict[Key, torch.Tensor]
    # The rest, such as a number of steps.
    others: dict[Key, Any]
    # With names for `params`. None without an optimizer.
    groups: list[dict[str, Any]] | None
    optimizers: list[str]


def contents_of(model: torch.nn.Module, optimizer: Optimizer | None) -> Contents:
    values: dict[Key, Any] = {("model", name): its for name, its in model.state_dict().items()}
    groups, optimizers = None, []
    if optimizer is not None:
        names, state = parameter_names(model, optimizer), optimizer.state_dict()
        for number, its in state["state"].items():
            values.update({("optimizer", names[number], kind): it for kind, it in its.items()})
        groups = [{**g, "params": [names[n] for n in g["params"]]} for g in state["param_groups"]]
        parts = getattr(optimizer, "_parts", {"": optimizer}).values()
        optimizers = [type(part).__name__ for part in parts]
    tensors = {key: it for key, it in values.items() if _is_block(it)}
    others = {key: it for key, it in values.items() if key not in tensors}
    return Contents(tensors, others, groups, optimizers)


def _is_block(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_quantized
    )


def parameter_names(model: torch.nn.Module, optimizer: Optimizer) -> list[str]:
    """In the order of the optimizer's `state_dict`. It may also train a loss's own parameters."""
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    return [names.get(id(it), f"({number})") for number, it in enumerate(parameters)]


def regions(contents: Contents) -> Iterator[tuple[Key, Region]]:
    return ((k, it.region) for k, it in contents.tensors.items() if is_remote(it))


def sessions(contents: Contents) -> list[Session]:
    return list({region.tables.session: None for _, region in regions(contents)})


@contextlib.contextmanager
def between_steps(contents: Contents) -> Iterator[None]:
    """The time in here is no part of a step."""
    with contextlib.ExitStack() as stack:
        for session in sessions(contents):
            stack.enter_context(session.waiting.paused())
        yield


@contextlib.contextmanager
def no_restoring(contents: Contents) -> Iterator[None]:
    """No restarted pserver is filled in here, so the last backup's files may be deleted."""
    with contextlib.ExitStack() as stack:
        for session in sessions(contents):
            stack.enter_context(session.ledger.backups_lock)
        yield


def note_backups(contents: Contents, saved: Saved) -> None:
    """From now on a restarted pserver gets its rows from `saved`. Call it under `no_restoring`."""
    by_table: dict[tuple[Any, int], dict[str, Key]] = {}
    for key, region in regions(contents):
        if name_of(key) in saved.tensors:
            by_table.setdefault((region.tables, region.table), {})[region.tensor] = key
    for (tables, table), keys in by_table.items():
        if WEIGHT in keys:
            restore = functools.partial(_restore, saved, table, keys)
            ledger = tables.session.ledger
            ledger.backups[table] = Backup(str(saved.path), ledger.steps, len(keys) > 1, restore)


def _restore(saved: Saved, table: int, keys: Mapping[str, Key], editor: Editor) -> None:
    for tensor, key in keys.items():
        upload(saved, key, editor, table, tensor)
    if state := [key for tensor, key in keys.items() if tensor != WEIGHT]:
        step = (*state[0][:-1], "step")
        as_tensor = name_of(step) in saved.tensors
        steps = saved.read(name_of(step), range(1)) if as_tensor else saved.notes()["others"][step]
        editor.set_steps(table, int(steps))


def upload(saved: Saved, key: Key, editor: Editor, table: int, tensor: str) -> None:
    for rows in saved.tensors[name_of(key)].pieces:
        editor.write(table, tensor, rows, saved.read(name_of(key), rows))
