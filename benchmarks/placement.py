"""What `bireme_worker.place` adds to a training step, against a model that moves its own tensors.

    python benchmarks/placement.py

The tables are on the CPU and the other layers on a GPU. Without a GPU the CPU stands in for it, so
nothing is copied and only our own Python is timed.
"""

import contextlib
import statistics
import time
from unittest import mock

import torch
from torch import nn

import bireme_worker
from bireme_worker._torch import Torch

FIELDS, WIDTH = 8, 32
REAL = torch.cuda.is_available()
GPU = torch.device("cuda:0" if REAL else "cpu")


class ClickModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(10_000, WIDTH, sparse=True) for _ in range(FIELDS))
        self.top = nn.Sequential(
            nn.Linear(FIELDS * WIDTH, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()
        )
        self.out = nn.Linear(256, 1)

    def rows(self, ids):
        return torch.cat([table(ids[:, field]) for field, table in enumerate(self.tables)], dim=1)

    def forward(self, ids):
        return self.out(self.top(self.rows(ids)))


class ByHand(ClickModel):
    """The fewest copies that can be made: one to the GPU, and one back."""

    def __init__(self):
        super().__init__()
        self.top.to(GPU)
        self.out.to(GPU)

    def forward(self, ids):
        return self.out(self.top(self.rows(ids).to(GPU))).cpu()


def placed_model():
    stand_in = mock.patch.multiple(
        Torch, gpu_count=lambda _: 1, device=lambda _, number: GPU, make_current=mock.Mock()
    )
    with contextlib.nullcontext() if REAL else stand_in:
        model = bireme_worker.place(ClickModel(), {"tables": "cpu"})
    # With a real GPU the tables are on another device than their caller, and take no short cut.
    for table in () if REAL else model.tables:
        table.forward.stays = False
    return model


def step_seconds(model, ids):
    # Autograd drives a GPU from a thread of its own, whose time the calling thread is not charged.
    clock = time.perf_counter if REAL else time.thread_time
    start = clock()
    model.zero_grad()
    model(ids).sum().backward()
    if REAL:
        torch.cuda.synchronize()
    return clock() - start


def main():
    torch.set_num_threads(1)
    by_hand, placed = ByHand(), placed_model()
    print(f"PyTorch {torch.__version__}, {torch.cuda.get_device_name() if REAL else 'no GPU'}")
    print("batch  by hand ms  placed ms  ratio")
    for batch in (64, 1024, 16384):
        ids = torch.randint(10_000, (batch, FIELDS))
        pairs = [(step_seconds(by_hand, ids), step_seconds(placed, ids)) for _ in range(200)]
        before, after = map(statistics.median, zip(*pairs, strict=True))
        print(f"{batch:5}  {before * 1e3:10.2f}  {after * 1e3:9.2f}  {after / before:5.2f}")


if __name__ == "__main__":
    main()
