"""Two real trainers, launched by `bireme run`, against one unplaced process."""

import pytest
import torch
from torch.testing import assert_close

from bireme_worker import data_parallel
from worker import trainer
from worker.models import batch, clicks, loss_of


@pytest.fixture(scope="module", params=["cpu", "simulated"])
def ranks(request, bireme, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    simulated = request.param == "simulated"
    placement = {"tables": "cpu", **({"tower_b": 1} if simulated else {})}
    result, saved = trainer.launch(bireme, folder, request.param, 2 * simulated, placement)
    expected = {"cpu", "gpu:0", "gpu:1"} if simulated else {"cpu"}
    assert [set(replica["placement"].values()) for replica in result["replicas"]] == [expected] * 2
    return saved


def test_two_placed_trainers_reach_the_weights_of_one_unplaced_process(ranks):
    expected = trainer.train(clicks(sparse=True))
    assert not torch.allclose(expected["tables.a.weight"], clicks().tables["a"].weight)
    assert_close(ranks[0]["weights"], expected)
    assert_close(ranks[1]["weights"], ranks[0]["weights"], rtol=0, atol=0)


def test_parameters_may_go_unused_on_some_trainers(ranks):
    for rank in ranks:
        gradients = rank["uneven"]
        assert gradients["unused"] is None
        assert gradients["sparse"].coalesce().indices().tolist() == [[2]]
        assert gradients["sparse"].to_dense().flatten().tolist() == [0, 0, 0.5, 0]
        assert gradients["either"].flatten().tolist() == [0.5, 0.5, 1, 0.5]
        assert (gradients["dense"].item(), gradients["thawed"].item()) == (0.5, 0.5)


def test_a_parameter_may_go_unused_after_many_passes_that_were_alike(ranks):
    usual = [[1.5], None]
    for rank in ranks:
        assert rank["changing"] == [usual, usual, [[0.5], [1, 1]], usual, usual]


def test_unlike_models_are_refused_on_every_trainer(ranks):
    for rank in ranks:
        assert "rank 0 has weight (1, 1) torch.float32 where rank 1 has" in rank["refusal"]


def test_a_single_process_needs_no_group():
    model = clicks()
    assert data_parallel(model) is model
    loss_of(model, *batch()).backward()
    assert not torch.distributed.is_initialized()


def test_replicas_that_cannot_find_each_other_do_not_train_alone(monkeypatch):
    monkeypatch.setenv("BIREME_REPLICAS", "2")
    with pytest.raises(RuntimeError, match="framework: torch"):
        data_parallel(clicks())
