"""Saving. The first trainer does it all, so pservers need no disk and hosts need share none."""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path
from typing import Any, Mapping

import torch

from bireme_worker import _trainers
from bireme_worker._checkpoint.contents import (
    between_steps,
    contents_of,
    no_restoring,
    note_backups,
    sessions,
)
from bireme_worker._checkpoint.draft import Draft, Source
from bireme_worker._checkpoint.saved import Saved
from bireme_worker._tables.trainer.remote import is_remote


def save(model: torch.nn.Module, optimizer: Any, path: Path, extra: Mapping[str, Any]) -> None:
    if _trainers.rank() != 0:
        return
    weights = contents_of(model, None)
    with between_steps(weights), contextlib.ExitStack() as stack:
        for session in sessions(weights):
            stack.enter_context(session.standing_still())
        while not _saved(model, optimizer, path, extra):
            continue


def _saved(model: torch.nn.Module, optimizer: Any, path: Path, extra: Mapping[str, Any]) -> bool:
    """False if a pserver was restarted meanwhile, so that we have its rows from two moments."""
    contents = contents_of(model, optimizer)
    involved = sessions(contents)
    restarts = [session.restarts for session in involved]
    sources = {
        key: Source(tensor.shape, tensor.dtype, functools.partial(_read, tensor))
        for key, tensor in contents.tensors.items()
    }
    notes = {**contents._asdict(), "tensors": list(sources), "extra": dict(extra)}
    draft = Draft(path)
    with contextlib.ExitStack() as unless_whole:
        unless_whole.callback(draft.discard)
        draft.write(sources, notes)
        if restarts != [session.restarts for session in involved]:
            return False
        unless_whole.pop_all()
    with no_restoring(contents):
        draft.commit()
        if involved:
            note_backups(contents, Saved(path))
    return True


def _read(tensor: torch.Tensor, rows: range) -> torch.Tensor:
    if is_remote(tensor):
        return tensor.read(rows)
    part = tensor[rows.start : rows.stop] if tensor.dim() else tensor
    # A view would be stored with all that it is a view of.
    return part.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
