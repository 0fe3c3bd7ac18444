"""This PyTorch process's place among the job's trainers."""

from __future__ import annotations

import atexit
import functools
import os
import time
from datetime import timedelta
from typing import Any

import torch.distributed as dist


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else int(os.environ.get("RANK") or 0)


def count() -> int:
    if dist.is_initialized():
        return dist.get_world_size()
    return int(os.environ.get("WORLD_SIZE") or 1)


def name() -> str:
    """As the run shows it."""
    role, index = os.environ.get("BIREME_ROLE"), os.environ.get("BIREME_INDEX")
    if not role:
        return f"rank {rank()}"
    return f"{role}.{index}" + ("" if index == str(rank()) else f" (rank {rank()})")


def check_known(function: str) -> None:
    told = dist.is_initialized() or "WORLD_SIZE" in os.environ
    if not told and int(os.environ.get("BIREME_REPLICAS") or 1) > 1:
        raise RuntimeError(
            f"{function}() cannot find the other replicas, and each would train alone. "
            'Add "framework: torch" to the job file.'
        )


def meet() -> bool:
    """Whether there are other trainers. If so, the default process group now exists."""
    if count() == 1:
        return False
    if not dist.is_initialized():
        dist.init_process_group("gloo")
    atexit.unregister(_let_gloo_finish)
    atexit.register(_let_gloo_finish)
    return True


def _let_gloo_finish() -> None:
    """Its threads free a collective's tensors after it has returned, for which they need the GIL.

    PyTorch aborts if Python has begun to shut down by then, and offers no way to wait for them.
    """
    time.sleep(0.05)


def patient_group() -> Any:
    """All trainers, over gloo, or None for a lone one. Every trainer must make the first call."""
    return _patient(dist.group.WORLD) if meet() else None


@functools.lru_cache(maxsize=1)
def _patient(world: Any) -> Any:
    # The others wait here while the first reads a checkpoint, which may take hours.
    return dist.new_group(backend="gloo", timeout=timedelta(days=1))
