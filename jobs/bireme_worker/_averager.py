"""Averaging a model's gradients over the trainers, at the end of each backward pass."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Iterator, Sequence

import torch
import torch.distributed as dist

from bireme_worker._optimizer import densified
from bireme_worker._tables.trainer.remote import is_remote
from bireme_worker._threads import unhurried

# Small gradients travel together, in messages of about this many bytes.
_BUCKET = 32 << 20

# Up to so many trainers send up to so many bytes straight to each other.
_FEW, _LITTLE = 4, 256 << 10
# What a parameter has for a gradient. The trainers go by the greatest among them.
_NONE, _SPARSE, _DENSE = range(3)

# Not per thread: autograd runs a GPU's hooks on a thread of its own.
_pauses: list[None] = []


@contextlib.contextmanager
def paused() -> Iterator[None]:
    _pauses.append(None)
    try:
        yield
    finally:
        _pauses.pop()


def direct_group(host: Any) -> Any:
    """A group for `_total`, which gives up on a trainer as soon as the script's own would."""
    if host.size() > _FEW:
        return None
    timeout = host._get_backend(torch.device("cpu")).options._timeout
    with unhurried():
        return dist.new_group(backend="gloo", timeout=timeout)


def _total(own: torch.Tensor, group: Any) -> torch.Tensor:
    """Gloo's ring takes several round trips. Few trainers with little to add do better in one."""
    size = group.size()
    peers = [rank for rank in range(size) if rank != group.rank()]
    parts = [torch.empty_like(own) if rank in peers else own for rank in range(size)]
    transfers = [group.recv([parts[peer]], peer, 0) for peer in peers]
    transfers += [group.send([own], peer, 0) for peer in peers]
    for transfer in transfers:
        transfer.wait()
    # In the same order everywhere, so that all get the same bits.
    return functools.reduce(torch.Tensor.add_, parts)


def _copy_back(flat: torch.Tensor, gradients: Sequence[torch.Tensor]) -> None:
    for gradient, piece in zip(gradients, torch.split(flat, [g.numel() for g in gradients])):
        gradient.copy_(piece.view(gradient.shape))


class Averager:
    """Averages the gradients when a backward pass ends. The parameters' hooks keep it alive.

    Averaging what is already averaged changes nothing, so gradients may pile up over passes.
    """

    def __init__(self, parameters: Sequence[Any], host: Any, nccl: Any, direct: Any) -> None:
        watched = [p for p in parameters if p.is_floating_point() or p.is_complex()]
        self._parameters = [p for p in watched if not is_remote(p)]
        self._host = host
        self._nccl = nccl
        self._direct = direct
        self._size = dist.get_world_size(host)
        self._due = False
        # The kinds of gradient that every trainer had last time, if one message could carry them.
        self._usual: list[int] | None = None
        # Also the tables on pservers: they may be all that one trainer's batch uses.
        for parameter in watched if self._parameters else ():
            # A frozen parameter takes no hook, but may be thawed later.
            trainable = parameter.requires_grad
            parameter.requires_grad_(True).register_post_accumulate_grad_hook(self._on_gradient)
            parameter.requires_grad_(trainable)

    def _on_gradient(self, _: torch.Tensor) -> None:
        if not _pauses:
            self._due = True
            # Queued every time: a flag for "already queued" would stick if this pass failed.
            torch.autograd.Variable._execution_engine.queue_callback(self._on_end)

    def _on_end(self) -> None:
        if self._due:
            self._due = False
            with torch.no_grad():
                self._average()

    def _average(self) -> None:
        own = [
            _NONE if p.grad is None else _SPARSE if p.grad.is_sparse else _DENSE
            for p in self._parameters
        ]
        if self._usual and self._average_as_usual(self._usual, own):
            return
        # A batch may leave a parameter unused on some trainers, so first agree on what exists.
        extremes = torch.tensor([own, [-kind for kind in own]], device="cpu")
        dist.all_reduce(extremes, dist.ReduceOp.MAX, group=self._host)
        kinds, least = extremes[0].tolist(), (-extremes[1]).tolist()
        self._usual = kinds if kinds == least and self._is_one_message(kinds) else None

        # Keyed by nothing that could differ between ranks, as the messages must line up.
        buckets: dict[tuple[bool, torch.dtype], list[torch.Tensor]] = {}
        filled: dict[tuple[bool, torch.dtype], int] = {}
        for parameter, kind in zip(self._parameters, kinds):
            if kind == _SPARSE:
                self._average_sparse(parameter)
            elif kind == _DENSE:
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
                elif parameter.grad.is_sparse:
                    parameter.grad = densified(parameter.grad)
                key = (self._nccl is not None and parameter.is_cuda, parameter.dtype)
                buckets.setdefault(key, []).append(parameter.grad)
                filled[key] = filled.get(key, 0) + parameter.numel() * parameter.element_size()
                if filled[key] >= _BUCKET:
                    del filled[key]
                    self._average_dense(buckets.pop(key), over_nccl=key[0])
        for (over_nccl, _), gradients in buckets.items():
            self._average_dense(gradients, over_nccl)

    def _of_kind(self, kind: int, kinds: Sequence[int]) -> list[Any]:
        return [parameter for parameter, its in zip(self._parameters, kinds) if its == kind]

    def _is_one_message(self, kinds: Sequence[int]) -> bool:
        dense = self._of_kind(_DENSE, kinds)
        size = sum(parameter.numel() * parameter.element_size() for parameter in dense)
        return self._nccl is None and len({p.dtype for p in dense}) == 1 and size < _BUCKET

    def _average_as_usual(self, usual: Sequence[int], own: Sequence[int]) -> bool:
        """Agreeing costs a small model as much as averaging, so both are tried in one message.

        Its last number says whether any trainer's gradients are unusual. If so, nothing changes.
        """
        dense = self._of_kind(_DENSE, usual)
        if own == usual:
            unusual = torch.zeros(1, dtype=dense[0].dtype, device="cpu")
            flat = torch.cat([*(p.grad.cpu().reshape(-1) for p in dense), unusual])
            flat /= self._size
        else:
            flat = torch.ones(sum(p.numel() for p in dense) + 1, dtype=dense[0].dtype, device="cpu")
        if self._direct is not None and flat.numel() * flat.element_size() <= _LITTLE:
            flat = _total(flat, self._direct)
        else:
            dist.all_reduce(flat, group=self._host)
        if flat[-1]:
            return False
        _copy_back(flat[:-1], [parameter.grad for parameter in dense])
        for parameter in self._of_kind(_SPARSE, usual):
            self._average_sparse(parameter)
        return True

    def _average_dense(self, gradients: Sequence[torch.Tensor], over_nccl: bool) -> None:
        flat = torch.cat([(g if over_nccl else g.cpu()).reshape(-1) for g in gradients])
        flat /= self._size  # Before the sum, which could overflow half precision.
        dist.all_reduce(flat, group=self._nccl if over_nccl else self._host)
        _copy_back(flat, gradients)

    def _average_sparse(self, parameter: torch.nn.Parameter) -> None:
        """Only the rows that some trainer looked up travel. NCCL cannot do this; gloo can."""
        if parameter.grad is None:
            gradient = torch.sparse_coo_tensor(
                torch.empty((1, 0), dtype=torch.int64, device="cpu"),
                torch.empty((0, *parameter.shape[1:]), dtype=parameter.dtype, device="cpu"),
                parameter.shape,
                check_invariants=False,
            )
        else:
            gradient = parameter.grad.coalesce().cpu() / self._size
        dist.all_reduce(gradient, group=self._host)
        parameter.grad = gradient.to(parameter.device)
