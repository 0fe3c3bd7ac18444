"""A table that no trainer could hold, on three hosts that share no disk. `-s` shows the figures."""

import os
import re
import shutil
import sys

import pytest

from support.hosts import User, why_not

GB, ROWS, WIDTH = 10**9, 23_437_500, 64
MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
# A pserver that has imported PyTorch and holds no table takes about 240 MB.
INTERPRETER = 300 * 10**6

pytestmark = [
    pytest.mark.long,
    pytest.mark.framework("torch"),
    pytest.mark.skipif(why_not() is not None, reason=why_not() or ""),
    pytest.mark.skipif(MEMORY < 14 * GB, reason="needs 14 GB of memory"),
]

TRAIN = f"""
import os, time, torch, bireme_worker
from torch import nn

def timed(what, call, *args):
    start, result = time.perf_counter(), call(*args)
    print(f"{{what}} took {{time.perf_counter() - start:.1f}} s")
    return result

table = nn.EmbeddingBag({ROWS}, {WIDTH}, mode="mean", sparse=True, device="meta")
model = nn.Sequential(table, nn.Linear({WIDTH}, 1))
bireme_worker.data_parallel(timed("place", bireme_worker.place, model))
optimizer = bireme_worker.mixed_optimizer(model, lr=0.1, sparse=bireme_worker.rowwise_adagrad)
model[1].requires_grad_(False)
torch.manual_seed(int(os.environ["RANK"]))
ids, targets = torch.randint({ROWS}, (4096, 4)), torch.randn(4096, 1)

def train(steps):
    for _ in range(steps):
        optimizer.zero_grad()
        (loss := (model(ids) - targets).square().mean()).backward()
        optimizer.step()
    return loss.item()

first, path = train(1), os.environ["BIREME_OUTPUT"] + "/checkpoint"
train(50)
timed("save", bireme_worker.save, model, optimizer, path)
after = train(5)
timed("load", bireme_worker.load, model, optimizer, path)
assert train(5) == after < first / 2, (first, after)
"""


def test_a_table_of_6_gb_is_trained_saved_and_loaded_within_each_ones_share(cluster, tmp_path):
    user = User(cluster.head, cluster.address, tmp_path.name)
    pserver = {"replicas": 3, "command": [sys.executable, "-m", "bireme_worker.pserver"]}
    trainer = {
        "replicas": 3,
        "command": [sys.executable, "-c", TRAIN],
        "placement": {"0": "pserver"},
    }
    roles = {"pserver": {**pserver, "spread": True}, "trainer": {**trainer, "spread": True}}
    result = user.run({"framework": "torch", "roles": roles}, timeout=580)
    shutil.rmtree(user.host.outside(result["folder"]) / "output")

    servers, trainers = result["replicas"][:3], result["replicas"][3:]
    print(re.findall(r"\w+ took .*", user.logs(result)[3]))
    print({f"{it['role']}.{it['index']}": it["peak_memory"] / GB for it in result["replicas"]})
    assert len({it["host"] for it in servers}) == len({it["host"] for it in trainers}) == 3
    assert all(it["peak_memory"] < GB for it in trainers)
    for server in servers:
        [shard] = server["shards"]
        assert shard["bytes"] == 2 * GB
        assert 2 * GB < server["peak_memory"] < 1.2 * 2 * GB + shard["state_bytes"] + INTERPRETER
    assert result["warnings"] == []
