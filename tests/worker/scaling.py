"""One step under a GradScaler, with one weight on the CPU and one on a GPU."""

import math
from unittest import mock

import torch
from torch import nn

from bireme_worker import place


def scaled_step(scale, loss_on, overflow_on=None, hold_up=lambda: None):
    """The two weights and the scale afterwards. Each weight starts at 0 with a gradient of 1.

    `hold_up` is called before each of the scaler's steps, to keep the GPU behind the CPU.
    """
    model = nn.ModuleList(nn.Linear(1, 1, bias=False) for _ in range(2))
    for layer in model:
        nn.init.zeros_(layer.weight)
    place(model, {"0": "cpu"})
    weights = {"cpu": model[0].weight, "gpu": model[1].weight}
    optimizer = torch.optim.SGD(weights.values(), lr=1)
    scaler = torch.amp.GradScaler("cuda" if torch.cuda.is_available() else "cpu", init_scale=scale)
    loss = sum(weight.sum().to(weights[loss_on].device) for weight in weights.values())
    scaler.scale(loss).backward()
    if overflow_on:
        weights[overflow_on].grad.fill_(math.inf)
    hold_up()
    scaler.step(optimizer)
    hold_up()
    scaler.update()
    return weights["cpu"].item(), weights["gpu"].item(), scaler.get_scale()


def expected(scale, overflow_on=None):
    return (0, 0, scale / 2) if overflow_on else (-1, -1, scale)


def stock_scaler():
    place(nn.Linear(1, 1))
    scaler = torch.amp.GradScaler
    return mock.patch.object(scaler, "_unscale_grads_", scaler._unscale_grads_.__wrapped__)
