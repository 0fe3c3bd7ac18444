"""Makes PyTorch's GradScaler safe for gradients that are on the CPU and on a GPU.

It copies its scale to each gradient's device, and each device's overflow flag back, all with
`non_blocking=True`. A GPU's stream keeps such copies in order, but the CPU reads its copy at once,
perhaps before the number has arrived. Gradients are then scaled wrongly, or an overflow is missed.

Neither a model nor an optimizer gets a say in those copies, so the class itself is mended.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

import torch

from bireme_worker import _trainers
from bireme_worker._tables.trainer.remote import is_remote


@functools.lru_cache(maxsize=None)
def mend() -> None:
    # Before PyTorch 2.3 the scaler lived elsewhere, and took no gradients on the CPU.
    scaler: Any = getattr(sys.modules.get("torch.amp"), "GradScaler", None)
    stock = getattr(scaler, "_unscale_grads_", None)
    if stock is None:
        return

    @functools.wraps(stock)
    def unscale(
        self: Any,
        optimizer: torch.optim.Optimizer,
        inv_scale: torch.Tensor,
        found_inf: torch.Tensor,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        home = found_inf.device
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        served = any(is_remote(p) for p in parameters)
        if not served and all(p.device.type == home.type for p in parameters):
            return stock(self, optimizer, inv_scale, found_inf, *args, **kwargs)
        # These copies wait, and leave the scaler only copies to a GPU, which are safe.
        flags = stock(self, optimizer, inv_scale.cpu(), found_inf.cpu(), *args, **kwargs)
        if served and (group := _trainers.patient_group()) is not None:
            # Each trainer sees only its own gradient of a table, and all must skip the same steps.
            found = torch.tensor(float(any(map(bool, flags.values()))), device="cpu")
            torch.distributed.all_reduce(found, torch.distributed.ReduceOp.MAX, group)
            flags = {found.device: found}
        return {device: flag.to(home) for device, flag in flags.items()}

    scaler._unscale_grads_ = unscale
