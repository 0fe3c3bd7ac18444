"""The PyTorch contestants. They differ only in where the rows come from.

VARIANT   placed (as the job's `placement` says), prefetch, apart (a table for each slot), rpc,
          or alone (trainers that share nothing)
IDLE_MS   a sleep in each step, which stands for the wait for a GPU (0)
"""

import importlib.util
import os
import sys
import time
from pathlib import Path

import clicks
import torch
from clicks import HIDDEN, RATE, SLOTS, TIMED, VOCABULARY, WARM, WIDTH
from torch import nn

import bireme_worker

VARIANT = os.environ["VARIANT"]
IDLE = float(os.environ.get("IDLE_MS", "0")) / 1000
FIRST_IDS = VOCABULARY * torch.arange(SLOTS)


def table(rows):
    layer = nn.Embedding(rows, WIDTH, sparse=True)
    nn.init.normal_(layer.weight, std=0.01)
    return layer


class ClickModel(nn.Module):
    def __init__(self, remote):
        super().__init__()
        self.remote = remote
        if VARIANT == "apart":
            self.embedding = nn.ModuleList(table(VOCABULARY) for _ in range(SLOTS))
        elif remote is None:
            self.embedding = table(SLOTS * VOCABULARY)
        self.top = nn.Sequential(nn.Linear(SLOTS * WIDTH, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1))

    def forward(self, ids):
        if VARIANT == "apart":
            rows = torch.stack([its(ids[:, slot]) for slot, its in enumerate(self.embedding)], 1)
        else:
            rows = (self.remote.look_up if self.remote else self.embedding)(ids + FIRST_IDS)
        return self.top(rows.flatten(1)).squeeze(1)


def train(remote=None):
    ids, clicked = map(torch.from_numpy, clicks.batches(int(os.environ["RANK"])))
    torch.manual_seed(0)
    model = bireme_worker.place(ClickModel(remote))
    if VARIANT != "alone":
        bireme_worker.data_parallel(model)
    optimizer = bireme_worker.mixed_optimizer(model, lr=RATE)
    times, scores = [], []
    for step in range(len(ids)):
        times.append(time.perf_counter())
        logits = model(ids[step])
        if VARIANT == "prefetch" and step + 1 < len(ids):
            bireme_worker.prefetch(model, ids[step + 1])
        if IDLE:
            time.sleep(IDLE)
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(logits, clicked[step]).backward()
        if remote:
            remote.update()
        optimizer.step()
        if step >= WARM + TIMED:
            scores.append(logits.detach())
    if remote:
        remote.wait()
    end = WARM + TIMED
    area = clicks.auc(torch.cat(scores).numpy(), clicked[end:].flatten().numpy())
    clicks.report(times[end] - times[WARM], area)


def rpc_example():
    """The pservers and the client of configs/torch-rpc, at this model's size."""
    path = Path(__file__).parents[2] / "configs/torch-rpc/train.py"
    spec = importlib.util.spec_from_file_location("example", path)
    example = sys.modules["example"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(example)
    example.SLOTS, example.VOCABULARY, example.WIDTH = SLOTS, VOCABULARY, WIDTH
    if example.shard:
        example.shard = example.Shard()
        example.shard.optimizer.param_groups[0]["lr"] = RATE
    example.train = lambda: train(example.RemoteTable())
    example.main()


if __name__ == "__main__":
    rpc_example() if VARIANT == "rpc" else train()
