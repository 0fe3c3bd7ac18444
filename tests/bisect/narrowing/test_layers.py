"""`--over placement`, through the command."""

import shutil

import pytest

from support import ROOT
from support.cli import write_job

PLACEMENT = ("--over", "placement", "--deterministic")

WITH_PYTORCH = """
import torch, bireme_worker
from bireme_worker import _torch

# Without a GPU, the meta device stands in for one.
_torch.Torch.gpu_count = lambda self: 8
_torch.Torch.device = lambda self, number: torch.device("cpu" if number is None else "meta")
_torch.Torch.make_current = lambda self, gpu: None
layers = {"tower": torch.nn.Linear(2, 2), "table": torch.nn.Embedding(9, 2)}
model = bireme_worker.place(torch.nn.ModuleDict(layers))
print(model["table"].weight.sum().item())
"""


def imitated(folder, script):
    shutil.copy(ROOT / "configs/cases/embedding-on-gpu/imitation.py", folder)
    (folder / "train.py").write_text(f"from imitation import place\n{script}")
    return "--", "python", "train.py"


@pytest.mark.framework("torch")
def test_the_layers_are_those_that_place_reports(answer, tmp_path):
    (tmp_path / "train.py").write_text(WITH_PYTORCH)
    roles = {"trainer": {"command": "python train.py", "resources": {"gpus": 1}}}
    job = write_job(tmp_path, {"name": "ctr", "roles": roles})
    (culprit,) = answer("bisect", "--job", job, *PLACEMENT)["culprits"]
    assert culprit["layers"] == ["table"] and culprit["placement"] == {"trainer": {"table": "cpu"}}


def test_all_that_must_stay_are_found_and_the_scripts_own_rules_are_kept(answer, tmp_path):
    script = """
names = ["big", "ids.user", "ids.item", "tower.0", "tower.1", "tower.2", "head"]
on = place(dict.fromkeys(names, ("Linear", 1)), {"big": "cpu", "head": "gpu:1"})
assert on["big"] == "cpu", "out of memory"
if {on[name] for name in ("ids.user", "ids.item", "tower.1")} != {"cpu"}:
    raise RuntimeError("CUDA error: an illegal memory access was encountered")
"""
    (culprit,) = answer("bisect", *PLACEMENT, *imitated(tmp_path, script), cwd=tmp_path)["culprits"]
    assert culprit["layers"] == ["ids.user", "ids.item", "tower.1"]
    rules = [("ids", "cpu"), ("tower.1", "cpu"), ("big", "cpu"), ("head", "gpu:1")]
    assert list(culprit["placement"]["command"].items()) == rules


def test_a_job_that_fails_on_the_cpu_too_gets_no_layer(answer, tmp_path):
    job = imitated(tmp_path, "place({'a': ('Linear', 1)}, {}); raise KeyError('x')")
    result = answer("bisect", *PLACEMENT, *job, cwd=tmp_path, code=1)
    assert (result["outcome"], result["culprits"]) == ("not_reproduced", [])
    assert "not where the layers are" in result["hint"]


def test_a_job_that_reports_no_layer_is_told_so(answer, tmp_path):
    result = answer("bisect", *PLACEMENT, "--", 'test -n "$BIREME_PLACEMENT"', cwd=tmp_path, code=1)
    assert (result["outcome"], result["reason"], result["culprits"]) == (
        "inconclusive",
        "no_layers",
        [],
    )
