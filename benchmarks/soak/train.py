"""Data-parallel training with a sharded checkpoint, written as such jobs usually are.

Each rank saves a shard that only it has, and rank 0 then names the step in `latest`. A restart
trusts that file, so a missing or stale shard gives a crash or other weights.
"""

import io
import os
import shutil
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

STEPS, EVERY = 600, 20
output, home = Path(os.environ["BIREME_OUTPUT"]), Path.home()


def write(path, data):
    draft = path.with_name(f"{path.name}.tmp")
    draft.write_bytes(data)
    draft.replace(path)


def packed(value):
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(2000, 32), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
data, start = torch.Generator().manual_seed(1 + rank), 0
if (output / "latest").exists():
    start = int((output / "latest").read_text())
    state = torch.load(output / f"step-{start}/shard-{rank}.pt")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    data.set_state(state["data"])
print("from step", start)

for step in range(start + 1, STEPS + 1):
    ids = torch.randint(2000, (32,), generator=data)
    loss = (model(ids).squeeze(1) - torch.sin(ids / 100)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    gradients = [parameter.grad for parameter in model.parameters()]
    flat = nn.utils.parameters_to_vector(gradients)
    dist.all_reduce(flat)
    nn.utils.vector_to_parameters(flat / dist.get_world_size(), gradients)
    optimizer.step()
    if step % EVERY == 0:
        print("step", step, "loss", loss.item())
        (folder := output / f"step-{step}").mkdir(exist_ok=True)
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        write(folder / f"shard-{rank}.pt", packed({**state, "data": data.get_state()}))
        dist.barrier()
        if rank == 0:
            write(output / "latest", str(step).encode())
        shutil.rmtree(output / f"step-{step - 2 * EVERY}", ignore_errors=True)
    # For the benchmark: where the job stands, and no more waiting once its faults are over.
    (home / "standing").write_text(f"{os.getpid()} {rank} {step}")
    time.sleep(0 if (home / "hurry").exists() else 0.06)

if rank == 0:
    weights = nn.utils.parameters_to_vector(model.parameters()).detach()
    write(output / "weights", repr(weights.tolist()).encode())
dist.destroy_process_group()
