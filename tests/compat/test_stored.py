"""What a released version stored opens whole. tests/stored/ is never regenerated."""

import json
import shutil
from pathlib import Path

import pytest

from support import ROOT


@pytest.fixture
def stored(fresh_bireme):
    shutil.copytree(ROOT / "tests/stored/format-1", fresh_bireme.home / "runs")
    return fresh_bireme


def ids(bireme):
    return {row["name"]: row["id"] for row in bireme("list", "--json", code=0).json["runs"]}


def test_a_run_opens_from_its_result_and_from_its_events_alone(stored):
    identity = ids(stored)["crash"]
    result = stored("status", identity, "--json", code=0).json
    assert (result["state"], result["restarts"], result["metrics"]["loss"]) == ("failed", 1, 0.5)
    assert (result["failure"]["role"], result["failure"]["signal"]) == ("trainer", "SIGSEGV")
    assert Path(result["failure"]["log"]).read_text() == "step 1 loss 0.5\n"
    Path(result["folder"], "result.json").unlink()
    assert stored("status", identity, "--json", code=0).json == result


def test_a_finished_bisect_and_a_sweep_open_and_are_reported(stored):
    known = ids(stored)
    assert "Break it" in stored("report", known["commits"], code=0).stdout
    cells = stored("status", known["grid"], "--json", code=0).json["cells"]
    assert [(cell["set"], cell["failures"]) for cell in cells] == [
        ({"env.N": "1"}, 0),
        ({"env.N": "9"}, 1),
    ]


def test_an_unfinished_bisect_is_resumed(stored):
    result = stored("resume", ids(stored)["sizes"], "--max-runs", 20, "--json", code=0).json
    assert result["culprits"][0]["value"] == "5"
    assert len({run["at"] for run in result["history"]}) == result["runs"]


def test_a_later_format_is_refused_and_hides_nothing_else(stored):
    known = ids(stored)
    (path,) = stored.home.glob(f"runs/*-{known['crash']}/entry.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), "format": 2}))
    assert "Upgrade" in stored("status", known["crash"], code=2).stderr
    assert len(ids(stored)) == len(known) - 1
