"""Saves a whole placed PyTorch model with its optimizer, as a user's checkpoint would."""

from unittest import mock

import torch
from torch import nn

import bireme_worker


def train(model, optimizer, ids):
    """The outputs of three steps, which depend on the optimizer's state and on its clipping."""
    outputs = []
    for _ in range(3):
        optimizer.zero_grad()
        outputs.append(model(ids))
        (outputs[-1] - 1).square().sum().backward()
        optimizer.step()
    return torch.stack(outputs).detach()


def record_model(path):
    torch.manual_seed(0)
    # PyTorch's own classes only, so that the file needs nothing from these tests.
    table = nn.EmbeddingBag(9, 4, sparse=True)
    model = nn.Sequential(table, nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 1))
    # Layers are wrapped only where there is a GPU, so the CPU plays one.
    stand_in = {"gpu_count": lambda _: 1, "device": lambda *_: torch.device("cpu")}
    with mock.patch.multiple("bireme_worker._torch.Torch", make_current=mock.Mock(), **stand_in):
        bireme_worker.place(model, {"type:EmbeddingBag": "cpu"})
    optimizer = bireme_worker.mixed_optimizer(model, lr=0.05, max_grad_norm=0.1)
    ids = torch.randint(9, (5, 2))
    train(model, optimizer, ids)
    saved = {"model": model, "optimizer": optimizer, "state": optimizer.state_dict(), "ids": ids}
    torch.save(saved, path)
    torch.save(train(model, optimizer, ids), path.with_name("outputs.pt"))
