"""The training jobs under configs/ really train, through `bireme run`."""

import re
import shlex
from pathlib import Path

import pytest

from support import ROOT, paddle_job

CONFIGS = ROOT / "configs"


def advice(job, label):
    """The `--set` flags that follow `label` in a job file's opening comment."""
    text = (CONFIGS / job / "job.yaml").read_text()
    return shlex.split(re.search(re.escape(label) + r"[\s#]*(--set .*)", text)[1])


def run(bireme, job, *words, **options):
    return bireme.run(CONFIGS / job / "job.yaml", *words, **options)


def of_role(result, role):
    return [replica for replica in result["replicas"] if replica["role"] == role]


def assert_paddle_trained(result, replicas):
    assert len(of_role(result, "pserver")) == len(of_role(result, "trainer")) == replicas
    for trainer in of_role(result, "trainer"):
        reports = re.findall(r"^step \d+ loss (\S+)", Path(trainer["log"]).read_text(), re.M)
        first, *_, last = map(float, reports)
        assert last < first / 2
        assert trainer["metrics"]["loss"] == last


@pytest.fixture
def paddle_setup(paddle_python):
    """The job's own setup installs Paddle, with an interpreter that it has wheels for."""
    return ["--set", f"setup.env.PYTHON={paddle_python}"]


@pytest.mark.parametrize("replicas", [pytest.param(1, marks=pytest.mark.long), 2])
def test_every_paddle_trainers_loss_falls(bireme, paddle_setup, replicas):
    sizes = [f"--set=roles.{role}.replicas={replicas}" for role in ("pserver", "trainer")]
    before = set(paddle_job.FOLDER.iterdir())
    result = bireme.run(paddle_job.JOB, *paddle_setup, *sizes, timeout=550)
    assert_paddle_trained(result, replicas)
    assert set(paddle_job.FOLDER.iterdir()) == before


def test_the_ten_core_layout_trains_when_scaled_down(bireme, paddle_setup):
    smaller = advice("ten-cores", "1Gi in all:")
    assert_paddle_trained(run(bireme, "ten-cores", *paddle_setup, *smaller, timeout=550), 1)


def test_the_ten_core_layout_is_refused_where_it_does_not_fit(bireme):
    error = run(bireme, "ten-cores", code=3)["error"]
    assert re.search("CPUs|memory", error["message"])


@pytest.mark.framework("torch")
def test_the_pytorch_job_trains_alike_with_its_tables_on_the_cpu_and_on_pservers(bireme):
    trainers = of_role(run(bireme, "torch-ctr"), "trainer")
    assert len(trainers) == 2
    for trainer in trainers:
        assert trainer["metrics"]["loss"] < 0.3
        assert trainer["placement"]["tables.user"] == "cpu"
        assert "top.0" in trainer["placement"]
        assert trainer["pserver_wait"] is None

    served = run(bireme, "torch-ctr", *advice("torch-ctr", "Tables on the pservers:"))
    for trainer, local in zip(of_role(served, "trainer"), trainers, strict=True):
        assert trainer["metrics"] == pytest.approx(local["metrics"], rel=1e-3)
        assert trainer["placement"]["tables.user"] == "pserver"
        wait = trainer["pserver_wait"]
        assert (wait["steps"], wait["exchanges"]) == (199, 2 * 199)
        assert 0 < wait["waited"] < wait["seconds"]
    assert served["warnings"] == []
    report = bireme("report", served["id"], code=0).stdout
    for shown in (bireme("status", served["id"], code=0).output, report):
        assert re.search(r"tables\.user\W+pserver\.1\W+100\W+3\.1 KiB\W+6\.2 KiB", shown)
        assert re.search(r"It waited for them \d+% of that time", shown)


@pytest.mark.framework("torch")
def test_the_rpc_job_trains_and_its_pservers_end_by_themselves(bireme):
    result = run(bireme, "torch-rpc")
    assert [replica["exit_code"] for replica in result["replicas"]] == [0] * 4
    # With the remote table frozen, the loss stays above 0.5.
    assert [trainer["metrics"]["loss"] < 0.3 for trainer in of_role(result, "trainer")] == [
        True
    ] * 2


@pytest.mark.framework("torch")
def test_the_eight_gpu_layout_runs_on_declared_gpus_and_says_so(bireme):
    result = run(bireme, "eight-gpus", "--set", "env.STEPS=120")
    [trainer] = of_role(result, "trainer")
    assert len(set(trainer["gpus"])) == 8
    assert len(trainer["placement"]) == 1 + 2 * 8
    landed = set(trainer["placement"].values())
    assert len(landed) == 9 or any("run on the CPU" in text for text in result["warnings"])


@pytest.mark.parametrize(
    ("job", "label"),
    [
        ("eight-gpus", "Two GPUs:"),
        ("eight-gpus", "None:"),
        ("torch-ctr", "A GPU for each trainer:"),
        ("torch-ctr", "Scaled down to one:"),
        ("torch-rpc", "A GPU for each trainer:"),
        ("torch-rpc", "Scaled down to one each:"),
        ("ten-cores", "To scale it up:"),
    ],
)
def test_the_advice_in_a_job_file_gives_a_valid_job(bireme, job, label):
    bireme("validate", CONFIGS / job / "job.yaml", *advice(job, label), code=0)
