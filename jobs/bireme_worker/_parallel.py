"""Data-parallel training of a model that spans devices, which DistributedDataParallel refuses."""

from __future__ import annotations

import socket
from typing import Any, Sequence

import torch
import torch.distributed as dist

from bireme_worker import _trainers
from bireme_worker._averager import Averager, direct_group
from bireme_worker._tables.trainer.remote import is_remote
from bireme_worker._wording import first_difference


def synchronize(model: Any, group: Any) -> None:
    _trainers.check_known("data_parallel")
    if not _trainers.meet() or dist.get_world_size(group) == 1:
        return
    # The pservers average the gradients of their own tables.
    parameters = {n: p for n, p in model.named_parameters() if not is_remote(p)}
    tensors = {**parameters, **dict(model.named_buffers())}
    if any(torch.nn.parameter.is_lazy(tensor) for tensor in tensors.values()):
        raise RuntimeError("data_parallel() needs every weight's shape: run one batch first.")

    host = _with_backend(group, "gloo")
    gpus = _gpus(model)
    mine = [f"{name} {tuple(tensor.shape)} {tensor.dtype}" for name, tensor in tensors.items()]
    everyone: list[Any] = [None] * dist.get_world_size(host)
    dist.all_gather_object(everyone, (mine, gpus, _devices(model)), group=host)
    _check_same([layout for layout, _, _ in everyone])

    # NCCL needs each rank on one GPU of its own, and the same parameters there on all of them.
    use_nccl = (
        dist.is_nccl_available()
        and all(len(held) == 1 and kinds == everyone[0][2] for _, held, kinds in everyone)
        and len({held[0] for _, held, _ in everyone}) == len(everyone)
    )
    first = dist.get_global_rank(host, 0)
    with torch.no_grad():
        for tensor in tensors.values():
            staged = tensor.detach().cpu().contiguous()
            dist.broadcast(staged, first, group=host)
            tensor.copy_(staged)
    nccl = _with_backend(group, "nccl") if use_nccl else None
    direct = direct_group(host) if group is None and not use_nccl else None
    Averager(list(model.parameters()), host, nccl, direct)


def _with_backend(group: Any, backend: str) -> Any:
    """A group of the same ranks that speaks `backend`."""
    if backend in str(dist.get_backend(group)):
        return dist.group.WORLD if group is None else group
    if group is None:
        return dist.new_group(backend=backend)
    ranks = dist.get_process_group_ranks(group)
    return dist.new_group(ranks, backend=backend, use_local_synchronization=True)


def _gpus(model: torch.nn.Module) -> list[str]:
    """Names for the model's GPUs, which are equal if two ranks share one."""
    devices = {parameter.device for parameter in model.parameters() if parameter.is_cuda}
    # Without a UUID, all of a host's GPUs pass for one, which errs towards gloo. So do all MIG
    # instances, which NCCL does not support.
    return [
        "MIG" if " MIG " in gpu.name else str(getattr(gpu, "uuid", socket.gethostname()))
        for gpu in map(torch.cuda.get_device_properties, devices)
    ]


def _devices(model: torch.nn.Module) -> list[bool]:
    return [parameter.is_cuda for parameter in model.parameters()]


def _check_same(layouts: Sequence[Sequence[str]]) -> None:
    for rank, layout in enumerate(layouts):
        if unlike := first_difference(layouts[0], layout):
            raise RuntimeError(
                "data_parallel() needs the same model on every trainer, "
                f"but rank 0 has {unlike[0]} where rank {rank} has {unlike[1]}."
            )
