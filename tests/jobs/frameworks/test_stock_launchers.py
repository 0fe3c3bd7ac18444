"""Scripts written for a framework's own launcher, run under ours."""

import json
import subprocess
import sys

import pytest

from support.cli import write_job

TORCH_SCRIPT = """
import json, os, sys
import torch, torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
with open(f"{sys.argv[1]}{dist.get_rank()}.json", "w") as file:
    json.dump({"total": total.item(), "env": dict(os.environ)}, file)
dist.destroy_process_group()
"""
PADDLE_SCRIPT = """
import paddle, paddle.distributed as dist

dist.init_parallel_env()
total = paddle.to_tensor([dist.get_rank() + 1.0])
dist.all_reduce(total)
print(f"total {float(total)}")
"""


def reports(folder, prefix):
    found = [json.loads((folder / f"{prefix}{rank}.json").read_text()) for rank in range(2)]
    assert [report["total"] for report in found] == [3, 3]
    return [report["env"] for report in found]


@pytest.fixture
def torch_job(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "script.py").write_text(TORCH_SCRIPT)
    return lambda roles: write_job(tmp_path, {"framework": "torch", "roles": roles})


def test_a_torchrun_script_sees_the_same_variables(bireme, torch_job, tmp_path):
    # torchrun calls its one role "default".
    command = [sys.executable, "script.py", "ours"]
    bireme.run(torch_job({"default": {"replicas": 2, "command": command}}))
    ours = reports(tmp_path, "ours")

    meeting = ["--master-addr", "127.0.0.1", "--master-port", ours[0]["MASTER_PORT"]]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *meeting]
    subprocess.run(
        [*torchrun, "--rdzv-id", "job", "script.py", "theirs"],
        cwd=tmp_path,
        env=bireme.env | {"GLOO_SOCKET_IFNAME": "lo"},
        check=True,
        timeout=120,
    )
    for mine, theirs in zip(ours, reports(tmp_path, "theirs"), strict=True):
        added = {name for name in theirs if name not in bireme.env}
        assert {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "ROLE_NAME"} <= added
        # These speak to torchrun's agent, and there is none.
        added -= {
            "TORCHELASTIC_ERROR_FILE",
            "TORCHELASTIC_SIGNALS_TO_HANDLE",
            "TORCHELASTIC_USE_AGENT_STORE",
        }
        # torchrun leaves each process one thread; we divide the cores.
        assert "OMP_NUM_THREADS" in mine
        added.discard("OMP_NUM_THREADS")
        assert {name: mine.get(name) for name in added} == {name: theirs[name] for name in added}


def test_a_job_may_run_torchrun_itself(bireme, torch_job, tmp_path):
    command = (
        "torchrun --nnodes $BIREME_NODES --node-rank $BIREME_NODE_INDEX --nproc-per-node 2 "
        "--master-addr $MASTER_ADDR --master-port $MASTER_PORT script.py inner"
    )
    bireme.run(torch_job({"node": {"spread": True, "command": command}}))
    assert [env["LOCAL_RANK"] for env in reports(tmp_path, "inner")] == ["0", "1"]


def test_paddle_collective_mode(bireme, paddle_python, tmp_path):
    job = {
        "framework": "paddle",
        "timeout": "2m",
        "roles": {"trainer": {"replicas": 2, "command": [str(paddle_python), "-c", PADDLE_SCRIPT]}},
        "metrics": {"total": r"^total (\S+)"},
    }
    assert bireme.run(write_job(tmp_path, job))["metrics"]["total"] == 3
