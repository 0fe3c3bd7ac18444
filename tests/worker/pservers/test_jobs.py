"""Two trainers and their pservers, launched by `bireme run`, against one unplaced process."""

import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from support import ROOT
from support.cli import wait_until, write_job
from worker.pservers.shop import optimizer_for, shop, train
from worker.pservers.trainer import CASES


def job_file(folder, script, servers=2, restarts=None):
    roles = {
        "pserver": {
            "replicas": servers,
            "command": "echo $$ > pserver.$BIREME_INDEX.pid; exec python -m bireme_worker.pserver",
        },
        "trainer": {
            "replicas": 2,
            "command": [sys.executable, "-m", "worker.pservers.trainer", str(folder), *script],
            "env": {"PYTHONPATH": str(ROOT / "tests")},
            "placement": {"*": "pserver"},
        },
    }
    job = {"framework": "torch", "roles": roles}
    if restarts:
        roles.get(restarts, job)["max_restarts"] = 1
    return write_job(folder, job)


def launch(bireme, folder, script, **options):
    """The run's JSON, and what each trainer saved."""
    result = bireme.run(job_file(folder, script, **options))
    return result, [torch.load(folder / f"{rank}.pt") for rank in range(2)]


def unplaced(steps=6, kind="adam", limit=None, halves=False):
    model = shop()
    return train(model, optimizer_for(model, kind, limit), range(steps), halves=halves)


@pytest.fixture(scope="module")
def ranks(bireme, tmp_path_factory):
    return launch(bireme, tmp_path_factory.mktemp("ranks"), ["everything"], servers=3)[1]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_synchronous_training_ends_with_the_weights_of_one_unplaced_process(ranks, case):
    _, kind, limit, _, halves = case
    assert_close(ranks[0][case], unplaced(6, kind, limit, halves))
    assert_close(ranks[1][case], ranks[0][case], rtol=0, atol=0)


def test_a_trainer_runs_ahead_by_the_staleness_and_no_further(ranks):
    assert ranks[0]["ahead"][:3] == [0, 0, 0]
    for rank in ranks:
        assert all(step - 2 <= seen <= step for step, seen in enumerate(rank["ahead"]))


def test_all_trainers_skip_the_step_in_which_one_overflows(ranks):
    assert [rank["overflow"] for rank in ranks] == [2, 2]


def test_only_the_first_trainer_needs_to_save_and_to_see_the_checkpoint(ranks):
    for rank in ranks:
        assert_close(rank["alone"], unplaced(9))


def test_the_first_trainer_may_set_rows_alone_and_all_may_set_them_later(ranks):
    assert [rank["edits"] for rank in ranks] == [[1, 7], [1, 7]]


def test_one_trainers_batch_may_use_nothing_but_tables_in_half_precision(ranks):
    assert [rank["tables_alone"] for rank in ranks] == [(-1, -0.5)] * 2


def test_unlike_tables_and_uneven_steps_are_errors_and_not_hangs(ranks):
    assert "(5 x 2, float32) where trainer.1 has (model) (6 x 2, float32)" in ranks[1]["unlike"]
    assert "trainer.1, which ended after 2 steps" in ranks[0]["uneven"]


def blamed(result):
    failure = result["attempts"][0]["failure"]
    return f"{failure['role']}.{failure['index']}", failure["signal"]


@pytest.mark.parametrize(
    ("victim", "restarts"),
    [
        ("pserver.1", "job"),
        pytest.param("trainer.0", "job", marks=pytest.mark.long),
        pytest.param("trainer.0", "trainer", marks=pytest.mark.long),
        pytest.param("trainer.1", "trainer", marks=pytest.mark.long),
    ],
)
def test_a_killed_replica_resumes_from_the_last_checkpoint(bireme, tmp_path, victim, restarts):
    result, weights = launch(bireme, tmp_path, ["resuming", victim], restarts=restarts)
    assert blamed(result) == (victim, "SIGKILL")
    assert "resumed at 3" in Path(result["replicas"][-1]["log"]).read_text()
    for rank in weights:
        assert_close(rank, unplaced(9))
    assert len(list(Path(result["folder"]).glob("output/*/save-*"))) == 1


@pytest.mark.long
def test_a_job_that_is_stopped_saves_and_resumes_as_if_it_had_not_been(bireme, tmp_path):
    identity = bireme.run(job_file(tmp_path, ["stopping"]), "-d")["id"]
    wait_until(lambda: "did step 2" in bireme("logs", identity).stdout, 120)
    assert bireme("stop", identity, "--json", code=0).json["warnings"] == []
    bireme("resume", identity, code=0)
    steps, weights = torch.load(tmp_path / "0.pt")
    assert_close(weights, unplaced(steps))


@pytest.mark.long
def test_a_pserver_that_is_restarted_alone_lets_the_trainers_go_on(bireme, tmp_path):
    result, weights = launch(bireme, tmp_path, ["resuming", "pserver.0"], restarts="pserver")
    assert blamed(result) == ("pserver.0", "SIGKILL")
    assert [replica["attempt"] for replica in result["replicas"]] == [1, 0, 0, 0]
    warning = result["warnings"][-1]
    assert "pserver.0 was restarted with its rows from" in warning
    assert "about 3 steps" in warning
    assert_close(*weights, rtol=0, atol=0)
    assert result["replicas"][0]["shards"][0] == {
        "table": "user",
        "rows": 27,
        "bytes": 27 * 32,
        "state_bytes": 2 * 27 * 32,
    }
