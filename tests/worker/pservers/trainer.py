"""Scripts for the trainers of a real job. Each saves what it ends with, for a test to compare."""

import itertools
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import bireme_worker
from worker.pservers.shop import OPTIMIZERS, optimizer_for, shop, train, weights_of

RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
ENDPOINTS = "BIREME_ENDPOINTS_PSERVER"
# Servers, optimizer, limit of the norm, prefetch, and two passes in a step.
CASES = [
    *itertools.product((1, 2, 3), OPTIMIZERS, [None], [False], [False]),
    *itertools.product([2], ["adam"], (None, 0.05), [True], (False, True)),
]


def placed(seed=RANK):
    """Each trainer starts from other weights, to show that the first one's win."""
    return bireme_worker.data_parallel(bireme_worker.place(shop(seed)))


def counter():
    table = nn.Embedding(1, 1, _weight=torch.zeros(1, 1), sparse=True)
    bireme_worker.place(table)
    return table, bireme_worker.mixed_optimizer(table, lr=1.0, sparse=torch.optim.SGD)


def count_once(table, optimizer, scaler=None, by=1.0):
    optimizer.zero_grad()
    loss = -by * (row := table(torch.tensor([0]))).sum()
    (scaler.scale(loss) if scaler else loss).backward()
    scaler.step(optimizer) if scaler else optimizer.step()
    return row.item()


def run_ahead():
    """Rank 1 takes no step until rank 0 has taken as many as the staleness lets it."""
    os.environ["BIREME_STALENESS"] = "2"
    both = counter()
    del os.environ["BIREME_STALENESS"]
    seen = [count_once(*both) for _ in range(3 * (RANK == 0))]
    dist.barrier()
    time.sleep(0.2 * RANK)
    return seen + [count_once(*both) for _ in range(8 - len(seen))]


def overflow():
    """Only rank 1's gradient overflows."""
    table, optimizer = counter()
    scaler = torch.amp.GradScaler("cpu")
    for by in (1.0, float("inf") if RANK else 1.0, 1.0):
        count_once(table, optimizer, scaler, by)
        scaler.update()
    return table.weight.detach().clone().item()


def alone(folder):
    """Rank 0 evaluates and saves while rank 1 is busy with something else. Then both load."""
    model = placed()
    train(model, optimizer := optimizer_for(model), rank=RANK, ranks=RANKS)
    if RANK == 0:
        bireme_worker.save(model, optimizer, folder / "alone", extra={"step": 6})
    dist.barrier()
    model = placed(seed=5)
    path = folder / ("alone" if RANK == 0 else "a folder that only the first host has")
    step = bireme_worker.load(model, optimizer := optimizer_for(model), path)["step"]
    return train(model, optimizer, range(step, 9), RANK, RANKS)


def edits():
    table, optimizer = counter()
    if RANK == 0:
        table.weight.data.fill_(1)
    dist.barrier()
    seen = [count_once(table, optimizer)]
    time.sleep(0.2 * (RANK == 0))
    table.weight.data.fill_(7)
    return [*seen, count_once(table, optimizer)]


def tables_alone():
    table = nn.Embedding(1, 1, _weight=torch.zeros(1, 1).half(), sparse=True)
    model = nn.ModuleDict({"table": table, "bias": nn.ParameterList([torch.zeros(1)])})
    bireme_worker.data_parallel(bireme_worker.place(model))
    sgd = torch.optim.SGD
    optimizer = bireme_worker.mixed_optimizer(model, lr=1.0, dense=sgd, sparse=sgd)
    (table(torch.tensor([0])) + (model.bias[0] if RANK == 0 else 0)).sum().backward()
    optimizer.step()
    return table(torch.tensor([0])).item(), model.bias[0].item()


def error_of(call):
    try:
        call()
    except RuntimeError as error:
        return str(error)
    return None


def uneven():
    both = counter()
    for _ in range(4 if RANK == 0 else 2):
        count_once(*both)


def everything(folder):
    endpoints, found = os.environ[ENDPOINTS].split(","), {}
    for case in CASES:
        count, kind, limit, prefetch, halves = case
        os.environ[ENDPOINTS] = ",".join(endpoints[:count])
        optimizer = optimizer_for(model := placed(), kind, limit)
        found[case] = train(
            model, optimizer, rank=RANK, ranks=RANKS, prefetch=prefetch, halves=halves
        )
    found |= {"ahead": run_ahead(), "overflow": overflow(), "alone": alone(folder)}
    found |= {"edits": edits(), "tables_alone": tables_alone()}
    found["unlike"] = error_of(lambda: bireme_worker.place(nn.Embedding(5 + RANK, 2)))
    found["uneven"] = error_of(uneven)
    return found


def resuming(folder, victim):
    """The victim is killed once: a pserver within the second save, or a trainer a step later."""
    model = placed()
    optimizer, path = optimizer_for(model), Path(os.environ["BIREME_OUTPUT"]) / "checkpoint"
    start = bireme_worker.load(model, optimizer, path, missing_ok=True).get("step", 0)
    print("resumed at", start)
    for step in range(start, 9):
        train(model, optimizer, [step], RANK, RANKS)
        if step == 4 and victim == f"trainer.{RANK}" and first_time(folder):
            os.kill(os.getpid(), signal.SIGKILL)
        if step % 3 == 2:
            strikes = step == 5 and victim.startswith("pserver") and RANK == 0
            extra = {"step": step + 1, "blow": Blow(folder, victim) if strikes else None}
            bireme_worker.save(model, optimizer, path, extra=extra)
        bireme_worker.log_metric("done", step + 1, step + 1)
    return weights_of(model)


def stopping(folder):
    """As docs/how-to/pservers.md has it. The first attempt goes on until it is stopped."""
    model = placed()
    optimizer, path = optimizer_for(model), Path(os.environ["BIREME_OUTPUT"]) / "checkpoint"
    told = torch.zeros(1)
    signal.signal(signal.SIGTERM, lambda *_: told.fill_(1))
    start = bireme_worker.load(model, optimizer, path, missing_ok=True).get("step", 0)
    for step in range(start, start + 3) if start else itertools.count():
        train(model, optimizer, [step], RANK, RANKS)
        print("did step", step, flush=True)
        dist.all_reduce(stop := told.clone())
        if stop:
            bireme_worker.save(model, optimizer, path, extra={"step": step + 1})
            dist.barrier()
            sys.exit(143)
    return step + 1, weights_of(model)


def first_time(folder):
    marker = folder / "struck"
    return not marker.exists() and marker.touch() is None


class Blow:
    """It kills the pserver when it is pickled, which a save does before it reads any row."""

    def __init__(self, folder, victim):
        self.folder, self.victim = folder, victim

    def __reduce__(self):
        if first_time(self.folder):
            os.kill(int((self.folder / f"{self.victim}.pid").read_text()), signal.SIGKILL)
        return int, ()


if __name__ == "__main__":
    folder, script, *words = Path(sys.argv[1]), *sys.argv[2:]
    torch.save(globals()[script](folder, *words), folder / f"{RANK}.pt")
    dist.destroy_process_group()
