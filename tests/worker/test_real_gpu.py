"""What only real hardware can show."""

import sys

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from bireme_worker import mixed_optimizer, place
from support.cli import write_job
from support.git import git
from worker import trainer
from worker.models import batch, clicks, loss_of

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU here"),
]


def test_layers_and_their_gradients_are_where_the_rules_say():
    last = torch.cuda.device_count() - 1
    model = clicks(sparse=True)
    before = list(model.parameters())
    loss_of(place(model, {"tables": "cpu", "tower_b": last}), *batch()).backward()
    assert all(new is old for new, old in zip(model.parameters(), before, strict=True))
    devices = {"tables": "cpu", "tower_b": f"cuda:{last}"}
    for name, parameter in model.named_parameters():
        expected = torch.device(devices.get(name.split(".")[0], "cuda:0"))
        assert (parameter.device, parameter.grad.device) == (expected, expected)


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
