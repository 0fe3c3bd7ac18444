"""What only real hardware can show."""

import json
import sys

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from bireme_launcher.cluster.local.gpus import type_names
from bireme_launcher.node import gpu_usage
from bireme_worker import mixed_optimizer, place
from support.cli import write_job
from support.git import git
from worker import trainer
from worker.models import batch, clicks, loss_of
from worker.pservers.servers import Servers
from worker.scaling import expected, scaled_step, stock_scaler

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU here"),
]


@pytest.mark.parametrize("ids_on", ["cpu", "cuda"])
def test_tables_on_pservers_train_with_layers_on_the_gpu(monkeypatch, ids_on):
    servers, found = Servers(2), []
    try:
        monkeypatch.setenv("BIREME_ENDPOINTS_PSERVER", servers.endpoints(2))
        for rules in ({"*": "cpu"}, {"tables": "pserver"}):
            model = place(clicks(sparse=True), rules)
            optimizer = mixed_optimizer(model, lr=0.02, max_grad_norm=0.1)
            for step in range(4):
                optimizer.zero_grad()
                loss_of(model, *(column.to(ids_on) for column in batch(step))).backward()
                optimizer.step()
            found.append({name: it.clone().cpu() for name, it in model.state_dict().items()})
    finally:
        servers.close()
    assert_close(*found, atol=1e-4, rtol=1e-3)


def test_layers_and_their_gradients_are_where_the_rules_say():
    last = torch.cuda.device_count() - 1
    model = clicks(sparse=True)
    before = list(model.parameters())
    loss_of(place(model, {"tables": "cpu", "tower_b": last}), *batch()).backward()
    assert all(new is old for new, old in zip(model.parameters(), before, strict=True))
    devices = {"tables": "cpu", "tower_b": f"cuda:{last}"}
    for name, parameter in model.named_parameters():
        device = torch.device(devices.get(name.split(".")[0], "cuda:0"))
        assert (parameter.device, parameter.grad.device) == (device, device)


def test_the_loss_equals_the_cpu_runs():
    def losses(model):
        optimizer = mixed_optimizer(model, lr=0.01, max_grad_norm=1.0)
        for step in range(20):
            loss = loss_of(model, *batch(step, 64))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.item()

    placed = place(clicks(sparse=True), {"tables": "cpu"})
    assert list(losses(placed)) == pytest.approx(list(losses(clicks(sparse=True))), rel=1e-3)


def test_a_table_may_be_larger_than_the_gpu_memory_allowed():
    allowed, rows = 256 << 20, 2 << 20
    model = nn.Sequential(nn.Embedding(rows, 64, sparse=True), nn.Linear(64, 1))
    assert model[0].weight.nbytes == 2 * allowed
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(allowed / total, 0)
    try:
        with pytest.raises(torch.cuda.OutOfMemoryError):
            model[0].weight.detach().cuda(0)
        place(model, {"0": "cpu"})
        ids, before = torch.tensor([0, rows - 1]), model[0].weight[-1].detach().clone()
        model(ids).sum().backward()
        mixed_optimizer(model, lr=0.1, sparse=torch.optim.SGD).step()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, 0)
    assert model[1].weight.is_cuda
    assert not torch.equal(model[0].weight[-1], before)


def keep_the_gpu_busy():
    torch.cuda._sleep(500_000_000)  # cycles: about a quarter of a second


@pytest.mark.parametrize("overflow_on", [None, "cpu", "gpu"])
@pytest.mark.parametrize("loss_on", ["cpu", "gpu"])
def test_a_scaler_is_right_while_the_gpu_lags(loss_on, overflow_on):
    # A kernel's first use waits for the GPU, which would hide the race.
    scaled_step(2.0, loss_on, overflow_on)
    assert scaled_step(64.0, loss_on, overflow_on, keep_the_gpu_busy) == expected(64.0, overflow_on)


def test_pytorchs_own_scaler_is_wrong_while_the_gpu_lags():
    with stock_scaler():
        # Loads the kernels and allocates pinned memory, both of which wait for the GPU.
        for _ in range(3):
            scaled_step(2.0, "gpu")
            torch.cuda.synchronize()
        # No other test has this scale, so what is left in that memory cannot be right by chance.
        assert scaled_step(4096.0, "gpu", None, keep_the_gpu_busy) != expected(4096.0)


def test_place_makes_the_replicas_first_gpu_the_current_one(monkeypatch):
    last = torch.cuda.device_count() - 1
    monkeypatch.setenv("BIREME_GPUS", str(last))
    try:
        model = place(nn.Linear(1, 1))
        assert torch.ones(1, device="cuda").device == model.weight.device
        assert torch.cuda.current_device() == last
    finally:
        torch.cuda.set_device(0)


ALL_REDUCE = """
import json, os, sys, torch, torch.distributed as dist, bireme_worker
bireme_worker.place(torch.nn.Linear(1, 1))
dist.init_process_group("nccl")
total = torch.ones(1, device="cuda")
dist.all_reduce(total)
with open(sys.argv[1], "w") as file:
    json.dump([total.item(), os.environ.get("NCCL_SOCKET_IFNAME")], file)
dist.destroy_process_group()
"""


def test_nccl_takes_the_interface_that_it_is_given(fresh_bireme, tmp_path):
    """No nccl.conf may name an interface."""
    fresh_bireme.env = {k: v for k, v in fresh_bireme.env.items() if not k.startswith("NCCL_")}
    told, log = tmp_path / "told.json", tmp_path / "nccl.log"
    role = {
        "command": [sys.executable, "-c", ALL_REDUCE, str(told)],
        "resources": {"gpus": 1},
        "env": {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": str(log)},
    }
    fresh_bireme.run(write_job(tmp_path, {"framework": "torch", "roles": {"trainer": role}}))
    assert json.loads(told.read_text()) == [1, "=lo"]
    assert "lo:127.0.0.1" in log.read_text(), log.read_text()


def test_the_gpus_type_is_rays(fresh_bireme, tmp_path):
    from ray._private.accelerators import NvidiaGPUAcceleratorManager

    name = NvidiaGPUAcceleratorManager.get_current_node_accelerator_type()
    assert name in type_names(gpu_usage.devices()[0].name)
    role = {"command": ["true"], "resources": {"gpus": 1, "gpu_type": name}}
    job = write_job(tmp_path, {"roles": {"trainer": role}})
    # With no cluster up, a dry run goes by our own name for it.
    fresh_bireme("run", job, "--dry-run", code=0)
    fresh_bireme.run(job)


WORKS = """
import time, torch
x, end = torch.ones(2048, 2048, device="cuda"), time.time() + 8
while time.time() < end:
    (x @ x).sum().item()
"""


@pytest.mark.parametrize(("code", "used"), [("import time; time.sleep(8)", False), (WORKS, True)])
def test_only_an_idle_replica_draws_the_warning(fresh_bireme, tmp_path, code, used):
    """Nothing else may work on the GPU meanwhile."""
    role = {"command": [sys.executable, "-c", code], "resources": {"gpus": 1}}
    result = fresh_bireme.run(write_job(tmp_path, {"roles": {"trainer": role}}))
    [use] = result["replicas"][0]["gpu_use"]
    assert (use["mean_utilization"] > 0) is used
    # A container may hide whose work it was.
    assert use["used"] in ((True, None) if used else (False,))
    assert bool(result["warnings"]) is not used


@pytest.mark.parametrize("gpus", [0.5, 1], ids=["gloo", "nccl"])
def test_two_trainers_reach_the_weights_of_one_cpu_process(fresh_bireme, tmp_path, gpus):
    if torch.cuda.device_count() < 2 * gpus:
        pytest.skip("needs two GPUs")
    result, ranks = trainer.launch(fresh_bireme, tmp_path, "real", gpus, {"tables": "cpu"})
    assert result["replicas"][0]["placement"]["tower_b.0"] == "gpu:0"
    for rank in ranks:
        assert_close(rank["weights"], trainer.train(clicks(sparse=True)), rtol=1e-3, atol=1e-3)


LOOKUP = """
import torch, triton, triton.language as tl

@triton.jit
def gather(table, out, row, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    tl.store(out + columns, tl.load(table + {row} * WIDTH + columns))

table, out = torch.ones(1000, 64, device="cuda"), torch.empty(64, device="cuda")
for batch in range(500):
    # An id that is not in the table stands for a word that was never seen.
    gather[(1,)](table, out, 1 << 40 if batch == 433 else batch + 2, WIDTH=64)
    print(f"batch {{batch}} loss {{out.sum().item()}}")
"""


def test_a_bisect_finds_the_commit_behind_an_illegal_memory_access(fresh_bireme, tmp_path):
    pytest.importorskip("triton")
    git(tmp_path, "init", "-q")
    commits = []
    for number in range(16):
        row = "(row % 1000)" if number < 11 else "row"
        (tmp_path / "train.py").write_text(f"# {number}" + LOOKUP.format(row=row))
        git(tmp_path, "add", ".")
        git(tmp_path, "commit", "-qm", f"Change {number}")
        commits.append(git(tmp_path, "rev-parse", "HEAD"))
    ends = ("--good", commits[0], "--bad", commits[-1])
    command = ("--gpus", 1, "--json", "--", sys.executable, "train.py")
    result = fresh_bireme("bisect", *ends, *command, cwd=tmp_path, code=0).json
    [culprit] = result["culprits"]
    assert culprit["commit"] == commits[11]
    assert "illegal memory access" in culprit["after"]["message"]
