"""One of several data-parallel trainers. Saves what it ends with, for a test to compare."""

import contextlib
import os
import sys
from pathlib import Path

import torch
from torch import nn

import bireme_worker
from support import ROOT
from support.cli import write_job
from worker.models import batch, clicks, loss_of, on_cpu
from worker.stand_ins import simulated_gpus

STEPS, ROWS = 8, 32


def train(model, rank=0, ranks=1):
    """Each step takes two batches, and each trainer its own slice of them."""
    optimizer = bireme_worker.mixed_optimizer(model, lr=0.02, max_grad_norm=0.1)
    for step in range(STEPS):
        first, second = (
            [column[rank::ranks] for column in batch(2 * step + half, ROWS)] for half in (0, 1)
        )
        optimizer.zero_grad()
        with bireme_worker.no_sync() if step % 2 else contextlib.nullcontext():
            loss_of(model, *first).backward()
        loss_of(model, *second).backward()
        optimizer.step()
    return on_cpu(model.state_dict())


def uneven_gradients(rank):
    """Rank 0 uses parameters that rank 1 does not."""
    tables = {name: nn.Embedding(4, 1, sparse=True) for name in ("sparse", "either")}
    layers = {name: nn.Linear(1, 1, bias=False) for name in ("dense", "unused", "thawed")}
    model = nn.ModuleDict({**tables, **layers})
    model["thawed"].requires_grad_(False)
    bireme_worker.data_parallel(model).requires_grad_(True)

    def fail(_):
        raise ValueError

    # A pass that fails after its first gradient must not switch the averaging off.
    late = torch.ones(1, requires_grad=True) * 1
    late.register_hook(fail)
    with contextlib.suppress(ValueError):
        model["thawed"](late).backward()
    model.zero_grad()

    ids, one = torch.tensor([2]), torch.ones(1)
    if rank == 0:
        (model["sparse"](ids) + model["either"](ids) + model["dense"](one)).sum().backward()
    else:
        (model["either"].weight.sum() + model["thawed"](one)).backward()
    return {name: layer.weight.grad for name, layer in model.items()}


def changing_gradients(rank):
    """After two passes that are alike everywhere, rank 1 uses another parameter, and then stops."""
    model = nn.ParameterList(torch.zeros(size) for size in (1, 2))
    bireme_worker.data_parallel(model)
    found = []
    for step in range(5):
        model.zero_grad()
        ((1 + rank) * model[rank if step == 2 else 0].sum()).backward()
        found.append([None if it.grad is None else it.grad.tolist() for it in model])
    return found


def refusal(rank):
    try:
        bireme_worker.data_parallel(nn.Linear(1, 1 + rank))
    except RuntimeError as error:
        return str(error)
    return None


def launch(bireme, folder, kind, gpus, placement):
    """Run this file on two trainers. Returns the run's JSON, and what each of them saved."""
    role = {
        "replicas": 2,
        "command": [sys.executable, "-m", "worker.trainer", str(folder), kind],
        "env": {"PYTHONPATH": str(ROOT / "tests")},
        "resources": {"gpus": gpus},
        "placement": placement,
    }
    result = bireme.run(write_job(folder, {"framework": "torch", "roles": {"trainer": role}}))
    return result, [torch.load(folder / f"{rank}.pt") for rank in range(2)]


def main(folder, kind):
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    with simulated_gpus(2) if kind == "simulated" else contextlib.nullcontext():
        # Each starts from other weights, to show that the first one's win.
        model = bireme_worker.place(clicks(sparse=True, seed=rank))
        weights = train(bireme_worker.data_parallel(model), rank, ranks)
    result = {"weights": weights, "uneven": uneven_gradients(rank), "refusal": refusal(rank)}
    result["changing"] = changing_gradients(rank)
    torch.save(result, Path(folder) / f"{rank}.pt")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
