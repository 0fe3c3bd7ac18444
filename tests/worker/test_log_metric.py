import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import bireme_worker
from bireme_worker import log_metric

PACKAGE = Path(bireme_worker.__file__).parent


def test_outside_a_launch_it_prints(capsys):
    log_metric("loss", 0.25, step=3)
    log_metric("auc", 1)
    assert capsys.readouterr().out == "step 3 loss 0.25\nauc 1\n"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (2, 2.0),
        (np.float32(0.5), 0.5),
        (np.array([0.5]), 0.5),
        (torch.tensor(0.5, requires_grad=True), 0.5),
        (float("nan"), "nan"),
        (float("inf"), "inf"),
        (float("-inf"), "-inf"),
    ],
)
def test_in_a_launch_it_reports(reported, capsys, value, expected):
    log_metric("loss", value, np.int64(7))
    assert [reported(key) for key in ("metric", "value", "step")] == [["loss"], [expected], [7]]
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("loss", torch.ones(3)), r"one number, not a Tensor of shape \(3,\)"),
        (("loss", np.ones(0)), "one number"),
        (("loss", "0.5"), "one number"),
        (("loss", None), "one number"),
        (("loss", 1, 0.5), "whole number"),
        ((0.5, "loss"), "name"),
    ],
)
def test_bad_arguments_are_refused(reported, arguments, message):
    with pytest.raises(TypeError, match=message):
        log_metric(*arguments)
    assert reported("metric") == []


def test_a_fault_of_the_device_keeps_its_message():
    class Faulty:
        shape = ()

        def item(self):
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

    with pytest.raises(RuntimeError, match="illegal memory access"):
        log_metric("loss", Faulty())


def test_a_report_that_cannot_be_written_does_not_end_training(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("BIREME_REPORT", os.fspath(tmp_path / "gone" / "report"))
    with pytest.warns(UserWarning, match="cannot report"):
        log_metric("loss", 1)
    assert capsys.readouterr().out == "loss 1\n"


def test_lines_from_several_processes_stay_whole(reported):
    code = "import bireme_worker as w\nfor n in range(300): w.log_metric('m' * 5000, n)"
    writers = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert sorted(reported("value")) == sorted([*range(300)] * 3)


def oldest_python():
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for candidate in [*pyenv.glob("versions/3.8*/bin/python"), shutil.which("python3.8")]:
        if candidate and subprocess.run([candidate, "-V"], capture_output=True).returncode == 0:
            return candidate
    pytest.skip("Python 3.8 is not installed")


@pytest.mark.parametrize("python", [lambda: sys.executable, oldest_python], ids=["this", "3.8"])
def test_a_copy_of_the_package_works_with_nothing_installed(tmp_path, python):
    shutil.copytree(PACKAGE, tmp_path / "bireme_worker")
    code = """
import glob
from bireme_worker import *
from bireme_worker import _place
from bireme_worker._placement import nested
for path in glob.glob("bireme_worker/**/*.py", recursive=True):
    compile(open(path).read(), path, "exec")
log_metric("ok", 1)
"""
    done = subprocess.run([python(), "-ESc", code], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("ok 1\n", "")
