"""What a trainer reports, and what NVML shows of it, reach the result of `bireme run`."""

import os
import sys

import pytest

from support.cli import Bireme, write_job

PLACES = """
import bireme_worker, torch
bireme_worker.place(torch.nn.ModuleDict({"table": torch.nn.Embedding(1000, 8)}))
"""


def job(folder, code, top=None, **role):
    trainer = {"command": [sys.executable, "-c", code], **role}
    return write_job(folder, {"roles": {"trainer": trainer}, **(top or {})})


@pytest.mark.framework("torch")
def test_the_run_shows_where_each_layer_landed_and_its_size(bireme, tmp_path):
    done = bireme("run", job(tmp_path, PLACES, placement={"table": "cpu"}), code=0)
    [line] = [line for line in done.output.splitlines() if "Embedding" in line]
    assert "table" in line
    assert "cpu" in line
    result = bireme("status", "last", "--json", code=0).json
    assert result["replicas"][0]["layers"] == [
        {"name": "table", "type": "Embedding", "device": "cpu", "parameters": 8000, "bytes": 32000}
    ]
    assert result["warnings"] == []


@pytest.mark.framework("torch")
def test_a_pattern_that_matches_nothing_fails_the_run_and_lists_the_layers(bireme, tmp_path):
    failure = bireme.run(job(tmp_path, PLACES, placement={"tabel": "cpu"}), code=1)["failure"]
    assert "The layers are: table (Embedding)" in failure["message"]


def test_a_gpu_beyond_the_share_is_refused_before_launch(bireme, tmp_path):
    path = job(tmp_path, "open('ran', 'w')", placement={"table": 2}, resources={"gpus": 2})
    assert "table" in bireme.run(path, code=2)["error"]["message"]
    assert not (tmp_path / "ran").exists()


def test_a_placement_that_is_never_applied_draws_a_warning(bireme, tmp_path):
    [warning] = bireme.run(job(tmp_path, "pass", placement={"table": "cpu"}))["warnings"]
    assert "never applied" in warning


@pytest.mark.parametrize(("last", "code"), [("0.1", 0), ("0.9", 1), ("nan", 1)])
def test_logged_metrics_meet_expect(bireme, tmp_path, last, code):
    script = f"from bireme_worker import *\nfor x in 0.7, float('{last}'): log_metric('loss', x)"
    result = bireme.run(job(tmp_path, script, {"expect": {"loss": "< 0.3"}}), code=code)
    if last != "nan":
        assert result["metrics"]["loss"] == float(last)


def test_the_run_warns_of_the_gpu_that_nvml_saw_idle(nvml_library, tmp_path):
    nvml_library.with_name("state").write_text(
        f"gpu GPU-aa11 P40 70\ngpu GPU-aa22 P40 0\ncontext 0 @{tmp_path / 'pid'} {300 << 20}\n"
    )
    env = {"LD_LIBRARY_PATH": os.fspath(nvml_library.parent)}
    bireme = Bireme(tmp_path / "home", env=env)
    path = job(tmp_path, "", command="echo $$ > pid; sleep 9", resources={"gpus": 2})
    try:
        bireme("cluster", "up", "--gpus", 2, code=0)
        result = bireme.run(path)
        shown = bireme("status", "last", code=0).output
    finally:
        bireme("cluster", "down", code=0)

    assert sorted(result["replicas"][0]["gpu_use"], key=lambda use: use["gpu"]) == [
        {"gpu": "0", "name": "P40", "mean_utilization": 70, "peak_memory": 300 << 20, "used": True},
        {"gpu": "1", "name": "P40", "mean_utilization": 0, "peak_memory": None, "used": False},
    ]
    [warning] = result["warnings"]
    assert "trainer.0" in warning
    assert "GPU 1" in warning
    assert "70%" in shown
    assert "never used" in shown
