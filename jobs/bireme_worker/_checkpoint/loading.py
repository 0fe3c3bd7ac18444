"""Loading. The first trainer reads the files, and hands the rest on piece by piece."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Any, Mapping, NamedTuple

import torch
import torch.distributed as dist

from bireme_worker import _trainers
from bireme_worker._checkpoint import folder
from bireme_worker._checkpoint.contents import (
    Contents,
    between_steps,
    contents_of,
    no_restoring,
    note_backups,
    parameter_names,
    upload,
)
from bireme_worker._checkpoint.folder import Key, name_of
from bireme_worker._checkpoint.saved import Saved, Stored
from bireme_worker._optimizer import MixedOptimizer
from bireme_worker._report import warn
from bireme_worker._tables.trainer.placing import replace
from bireme_worker._tables.trainer.remote import is_remote
from bireme_worker._wording import some


class _Index(NamedTuple):
    """What every trainer is told of a checkpoint."""

    tensors: Mapping[Key, Stored]
    notes: Mapping[str, Any]


def load(model: torch.nn.Module, optimizer: Any, path: Path, missing_ok: bool) -> dict[str, Any]:
    # Without the optimizer, whose state costs an exchange.
    with between_steps(contents_of(model, None)):
        group = _trainers.patient_group()
        saved, index = _opened(path, missing_ok, group)
        if index is None:
            return {}
        _check(contents_of(model, optimizer), index, path)
        _make_room(model, optimizer, index)
        _restore(model, optimizer, index, saved, group)
    return dict(index.notes["extra"])


def _make_room(model: torch.nn.Module, optimizer: Any, index: _Index) -> None:
    for tensor in model.state_dict(keep_vars=True).values():
        if isinstance(tensor, torch.Tensor) and tensor.device == torch.device("meta"):
            empty = torch.empty_like(tensor, device="cpu", requires_grad=False)
            is_weight = isinstance(tensor, torch.nn.Parameter)
            replace(tensor, torch.nn.Parameter(empty, False) if is_weight else empty)
    if isinstance(optimizer, MixedOptimizer):
        names = {key[1] for key in index.tensors if key[0] == "optimizer"}
        optimizer._make_state_for({it for name, it in model.named_parameters() if name in names})


def _restore(
    model: torch.nn.Module, optimizer: Any, index: _Index, saved: Saved | None, group: Any
) -> None:
    ours = contents_of(model, optimizer)  # Anew, with what room was made for.
    if saved:
        with no_restoring(ours):
            note_backups(ours, saved)
    wanted = ("model",) if optimizer is None else ("model", "optimizer")
    values = {key: value for key, value in index.notes["others"].items() if key[0] in wanted}
    with torch.no_grad():
        for key, stored in index.tensors.items():
            if key[0] in wanted:
                values[key] = _filled(ours.tensors.get(key), key, stored, saved, group)
    # The tensors are in place, but layers may have hooks and other state.
    model.load_state_dict({key[1]: value for key, value in values.items() if key[0] == "model"})
    if optimizer is not None:
        _load_optimizer(model, optimizer, values, index)


def _opened(path: Path, missing_ok: bool, group: Any) -> tuple[Saved | None, _Index | None]:
    saved = None
    found: _Index | Exception | None = None
    try:
        if _trainers.rank() == 0 and missing_ok and folder.is_vacant(path):
            if hint := folder.hint_at_inner(path):
                warn(f"load() found no checkpoint at {path}, so nothing was loaded. {hint}")
        elif _trainers.rank() == 0:
            saved = Saved(path)
            notes = saved.notes()
            found = _Index({key: saved.tensors[name_of(key)] for key in notes["tensors"]}, notes)
    except (OSError, ValueError) as error:
        found = error
    if group is not None:
        # As a barrier too: no trainer is still looking rows up when the first overwrites them.
        told = [found]
        dist.barrier(group)
        dist.broadcast_object_list(told, 0, group, torch.device("cpu"))
        [found] = told
    if isinstance(found, Exception):
        raise found
    return saved, found


def _check(ours: Contents, index: _Index, path: Path) -> None:
    """Before anything is changed."""
    here = {key[1] for key in (*ours.tensors, *ours.others) if key[0] == "model"}
    there = {key[1] for key in (*index.tensors, *index.notes["others"]) if key[0] == "model"}
    faults = [f"it lacks {some(sorted(here - there))}"] if here - there else []
    faults += [f"the model has no {some(sorted(there - here))}"] if there - here else []
    faults += [
        f"{key[1]} is {tuple(index.tensors[key].shape)} there and {tuple(tensor.shape)} here"
        for key, tensor in ours.tensors.items()
        if key[0] == "model" and key in index.tensors and index.tensors[key].shape != tensor.shape
    ][:3]
    if faults:
        raise ValueError(f"the checkpoint {path} does not fit the model: {'; '.join(faults)}.")
    if ours.groups is not None and (fault := _unlike_optimizers(ours, index.notes)):
        raise ValueError(
            f"the checkpoint {path} {fault}. To load only the weights, pass None as the optimizer."
        )


def _unlike_optimizers(ours: Contents, notes: Mapping[str, Any]) -> str | None:
    if notes["groups"] is None:
        return "has no optimizer"
    if notes["optimizers"] != ours.optimizers:
        return f"is of {' and '.join(notes['optimizers'])}, not {' and '.join(ours.optimizers)}"
    pairs = itertools.zip_longest(notes["groups"], ours.groups or (), fillvalue={"params": ()})
    for theirs, own in pairs:
        if moved := sorted({*theirs["params"]} ^ {*own["params"]}):
            return f"has {some(moved)} in another of the optimizer's groups"
    return None


def _filled(
    tensor: torch.Tensor | None, key: Key, stored: Stored, saved: Saved | None, group: Any
) -> torch.Tensor:
    if is_remote(tensor):
        region = tensor.region
        with region.tables.session.editing() as editor:
            if saved:
                upload(saved, key, editor, region.table, region.tensor)
        return tensor
    if tensor is None:  # Most optimizers make their state at their first step.
        tensor = torch.empty(stored.shape, dtype=stored.dtype, device="cpu")
    for rows in stored.pieces:
        part = tensor[rows.start : rows.stop] if tensor.dim() else tensor
        if saved:
            values = saved.read(name_of(key), rows)
        else:
            values = torch.empty(part.shape, dtype=stored.dtype, device="cpu")
        if group is not None:
            dist.broadcast(values.view(-1).view(torch.uint8), 0, group)
        part.copy_(values)
    return tensor


def _load_optimizer(
    model: torch.nn.Module, optimizer: Any, values: Mapping[Key, Any], index: _Index
) -> None:
    numbers = {name: number for number, name in enumerate(parameter_names(model, optimizer))}
    state: dict[int, dict[str, Any]] = {}
    for key, value in values.items():
        if key[0] == "optimizer":
            state.setdefault(numbers[key[1]], {})[key[2]] = value
    groups = [
        {**group, "params": sorted(numbers[name] for name in group["params"])}
        for group in index.notes["groups"]
    ]
    optimizer.load_state_dict({"state": state, "param_groups": groups})
