"""One trainer with its tables on real pservers, against the same model left where it is."""

import copy
import functools

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from bireme_worker import mixed_optimizer, prefetch, rowwise_adagrad
from worker.pservers.shop import OPTIMIZERS, batch, optimizer_for, shop, train, weights_of
from worker.stand_ins import simulated_gpus


@pytest.mark.parametrize("kind", OPTIMIZERS)
@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize(("limit", "ahead"), [(None, False), (None, True), (0.05, True)])
def test_training_ends_with_the_weights_of_an_unplaced_model(served, count, kind, limit, ahead):
    plain, model = shop(), served(shop(), count)
    expected = train(plain, optimizer_for(plain, kind, limit))
    assert_close(train(model, optimizer_for(model, kind, limit), prefetch=ahead), expected)
    assert not any(torch.equal(it, shop().state_dict()[name]) for name, it in expected.items())


def test_gradients_pile_up_over_passes(served):
    plain, model = shop(), served(shop())
    expected = train(plain, optimizer_for(plain), halves=True)
    assert_close(train(model, optimizer_for(model), halves=True), expected)


def test_local_and_served_tables_share_an_optimizer(served):
    plain, model = shop(), served(shop(), rules={"item": "pserver", "tags": "pserver"})
    expected = train(plain, optimizer_for(plain, "adagrad", 0.05))
    assert_close(train(model, optimizer_for(model, "adagrad", 0.05)), expected)


def test_the_other_layers_may_be_on_a_gpu(served):
    plain = shop()
    expected = train(plain, optimizer_for(plain))
    model = shop()
    with simulated_gpus(1):
        served(model)
        assert model.top[0].weight.device.type == "meta"
        found = {name: it.cpu() for name, it in train(model, optimizer_for(model)).items()}
    assert_close(found, expected)


def two_steps(layer, *inputs, **options):
    optimizer = mixed_optimizer(layer, lr=0.5, dense=torch.optim.SGD, sparse=torch.optim.SGD)
    for _ in range(2):
        optimizer.zero_grad()
        (result := layer(*inputs, **options)).square().sum().backward()
        optimizer.step()
    return result.detach(), weights_of(layer)


@pytest.mark.filterwarnings("ignore:on the pservers, the sparse optimizer")
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("padding", [None, 2, 6])
@pytest.mark.parametrize("last", [False, True])
def test_every_mode_of_a_bag(served, mode, padding, last):
    plain = nn.EmbeddingBag(7, 3, mode=mode, padding_idx=padding, include_last_offset=last)
    ids, offsets = (
        torch.tensor([1, 2, 2, 4, 2, 0, 1, 5]),
        torch.tensor([0, 3, 3, 4, 5] + [8] * last),
    )
    assert_close(
        two_steps(served(copy.deepcopy(plain)), ids, offsets), two_steps(plain, ids, offsets)
    )


def test_per_sample_weights_get_their_gradient(served):
    plain, found = nn.EmbeddingBag(7, 3, mode="sum", sparse=True), []
    for layer in (served(copy.deepcopy(plain)), plain):
        weights = torch.tensor([[0.5, 2.0], [1.0, 3.0]], requires_grad=True)
        two_steps(layer, torch.tensor([[1, 1], [6, 0]]), per_sample_weights=weights)
        found.append(weights.grad)
    assert_close(*found)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("ids", [[], 2, [[0], [2]]])
def test_ids_of_any_shape_and_a_table_with_fewer_rows_than_servers(served, ids, dtype):
    ids = torch.tensor(ids, dtype=torch.int64).clamp(max=1)
    plain = nn.Embedding(2, 5, sparse=True, dtype=dtype)
    assert_close(two_steps(served(copy.deepcopy(plain), 3), ids), two_steps(plain, ids))


@pytest.mark.parametrize("count", [8191, 8192, 32768, 40000])
def test_batches_around_the_sizes_at_which_ids_are_sorted_in_another_way(served, count):
    ids = torch.randint(5000, (count,), generator=torch.Generator().manual_seed(0))
    plain, ids[::1000] = nn.Embedding(5000, 2, sparse=True, dtype=torch.float64), 0
    assert_close(two_steps(served(copy.deepcopy(plain)), ids), two_steps(plain, ids))


def test_layers_that_share_a_weight_share_a_table(served):
    def tied():
        model = shop()
        model.sometimes.weight = model.user.weight
        return model

    plain, model = tied(), served(tied(), rules={"sometimes": "pserver"})
    assert_close(train(model, optimizer_for(model)), train(plain, optimizer_for(plain)))


def test_a_frozen_table_stays_as_it_is_until_it_is_thawed(served):
    found = []
    for model in (served(shop()), shop()):
        model.item.requires_grad_(False)
        optimizer = optimizer_for(model)
        assert_close(train(model, optimizer)["item.weight"], shop().item.weight)
        found.append(train(model.requires_grad_(True), optimizer))
    assert_close(*found)


def test_schedulers_and_a_scaler_work_as_usual(served):
    found = []
    for model in (served(shop().float()), shop().float()):
        optimizer, scaler = optimizer_for(model, "adagrad", 0.1), torch.amp.GradScaler("cpu")
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4)
        for step in range(4):
            (ids, tags, weights, _), labels = batch(step)
            optimizer.zero_grad()
            loss = (model(ids, tags, weights.float()) - labels).square().mean()
            scaler.scale(loss * (float("inf") if step == 2 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
            schedule.step()
        found.append((weights_of(model), scaler.get_scale()))
    assert_close(*found)


def test_a_new_optimizer_starts_afresh_and_the_old_one_is_refused(served):
    found = []
    for model in (shop(), served(shop())):
        train(model, old := optimizer_for(model))
        found.append(train(model, optimizer_for(model)))
    assert_close(*found)
    with pytest.raises(RuntimeError, match="a newer optimizer has replaced"):
        train(model, old)


class OwnSgd(torch.optim.SGD):
    pass


@pytest.mark.parametrize(
    ("sparse", "said"),
    [
        (torch.optim.AdamW, "the optimizer AdamW"),
        (OwnSgd, "the optimizer OwnSgd"),
        (functools.partial(torch.optim.SGD, momentum=0.9), "SGD with momentum=0.9"),
        (functools.partial(torch.optim.Adagrad, weight_decay=0.1), "Adagrad with weight_decay"),
    ],
)
def test_other_optimizers_are_refused_by_name(served, sparse, said):
    with pytest.raises(ValueError, match=f"pservers cannot run {said}"):
        mixed_optimizer(served(shop()), lr=0.1, sparse=sparse)


def test_a_table_that_changes_optimizer_by_its_move_draws_a_warning(served, reported):
    mixed_optimizer(served(nn.ModuleDict({"words": nn.Embedding(5, 2)})))
    [warning] = reported("warning")
    assert "words.weight" in warning
    assert "sparse=True" in warning


@pytest.mark.parametrize("wrong", [101, -1])
def test_an_id_out_of_range_is_named_and_training_can_go_on(served, monkeypatch, wrong):
    monkeypatch.setenv("BIREME_ROLE", "trainer")
    monkeypatch.setenv("BIREME_INDEX", "0")
    plain, model = shop(), served(shop())
    optimizers = [optimizer_for(model), optimizer_for(plain)]
    train(model, optimizers[0]), train(plain, optimizers[1])
    inputs, _ = batch(0)
    inputs[0][7, 3] = wrong
    prefetch(model, *inputs)
    with pytest.raises(IndexError, match=f"trainer.0 looked up id {wrong} in the table item,"):
        model(*inputs)
    assert_close(train(model, optimizers[0]), train(plain, optimizers[1]))


def test_row_wise_adagrad_follows_its_formula():
    table = nn.Embedding.from_pretrained(torch.zeros(3, 2), freeze=False, sparse=True)
    optimizer = rowwise_adagrad(table.parameters(), lr=0.5, initial_accumulator_value=3.5)
    for _ in range(2):
        optimizer.zero_grad()
        (table(torch.tensor([1, 1])) * torch.tensor([1.5, 2.0])).sum().backward()
        optimizer.step()
    # The gradient is (3, 4), whose mean square is 12.5.
    expected = -0.5 * torch.tensor([3.0, 4.0]) * (16**-0.5 + 28.5**-0.5)
    assert_close(table.weight.detach(), torch.stack([0 * expected, expected, 0 * expected]))
    assert optimizer.state[table.weight]["row_sum"].tolist() == [3.5, 28.5, 3.5]
