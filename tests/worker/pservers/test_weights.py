"""What `place` does with a table, and what a script can then do with its weight."""

import copy
import io

import numpy
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from bireme_worker import PlacementError, place
from bireme_worker._tables import layout
from worker.pservers.shop import batch, optimizer_for, shop, train, weights_of


def rows_of(table):
    return table(torch.arange(table.num_embeddings)).detach()


def on_meta(rows=1001, **options):
    torch.manual_seed(0)
    return nn.ModuleDict({name: nn.Embedding(rows, 30, device="meta", **options) for name in "ab"})


def test_a_meta_table_is_the_same_on_any_number_of_servers_and_on_the_cpu(served):
    here = place(on_meta(padding_idx=5), {"*": "cpu"})
    for count in (1, 2, 3):
        assert torch.equal(rows_of(served(on_meta(padding_idx=5), count).b), here.b.weight)
    assert not here.b.weight[5].any()
    assert here.b.weight.requires_grad


def test_a_meta_table_is_standard_normal_and_follows_the_seed(served):
    model = served(on_meta(4000))
    values = rows_of(model.a)
    assert_close(torch.std_mean(values), (torch.tensor(1.0), torch.tensor(0.0)), atol=0.01, rtol=0)
    assert (values.abs() > 1.96).float().mean() == pytest.approx(0.05, abs=0.003)
    neighbours = [values.roll(1, 0), values.roll(1, 1), rows_of(model.b)]
    model = on_meta(4000)
    torch.manual_seed(1)
    for other in (*neighbours, rows_of(served(model).a)):
        assert abs((values * other).mean()) < 0.01


def test_a_meta_table_is_never_allocated_here(served):
    model = served(on_meta(sparse=True))
    optimizer = optimizer_for(model, "adagrad")
    assert not optimizer.state
    for whole in (model.a.weight.clone, lambda: torch.save(model.state_dict(), io.BytesIO())):
        with pytest.raises(RuntimeError, match=r"never copied whole.*bireme_worker\.save"):
            whole()
    assert_close(model.a.weight[10:12].detach().clone(), rows_of(model.a)[10:12])


def test_a_table_is_initialised_after_its_move_alike_on_any_number_of_servers(served):
    found = []
    for count in (1, 3):
        model = served(on_meta(padding_idx=2), count)
        nn.init.uniform_(model.a.weight, 2, 4)
        model.b.reset_parameters()
        model.b.weight.data.normal_(5, 0.01)
        model.b.weight.data[7].zero_()
        with torch.no_grad():
            model.b.weight[8:10] = torch.arange(30.0)
        found.append((rows_of(model.a), rows_of(model.b)))
    assert_close(*found, rtol=0, atol=0)
    uniform, normal = found[0]
    assert [uniform.min(), uniform.mean(), uniform.max()] == pytest.approx([2, 3, 4], abs=0.02)
    assert [normal[10:].mean(), normal[10:].std()] == pytest.approx([5, 0.01], abs=0.001)
    assert normal[7:10].tolist() == [[0] * 30, [*range(30)], [*range(30)]]


def test_an_initialisation_that_meta_has_swallowed_draws_a_warning(served, reported):
    model = on_meta(padding_idx=0)
    nn.init.normal_(model.b.weight, std=0.01)
    served(model)
    [warning] = reported("warning")
    assert warning.startswith("b was initialised on the meta device")


def test_a_table_travels_in_pieces(served, monkeypatch):
    monkeypatch.setattr(layout, "PIECE", 7 * 32)
    assert_close(weights_of(served(shop(), 3)), weights_of(shop()), rtol=0, atol=0)


def test_a_request_may_be_far_larger_than_the_last(served):
    plain = nn.Embedding(200_000, 2)
    table = served(copy.deepcopy(plain))
    for count in (1, 200_000, 3):
        assert_close(table(torch.arange(count)), plain.weight[:count])


def test_state_dicts_of_a_table_that_fits_are_saved_and_loaded_as_usual(served):
    plain, model, file = shop(), served(shop()), io.BytesIO()
    train(model, optimizer := optimizer_for(model, "adagrad"))
    torch.save([model.state_dict(), optimizer.state_dict()], file)
    expected = train(model, optimizer)
    for other in (plain, served(shop(seed=1), 3), model):
        weights, state = torch.load(io.BytesIO(file.getvalue()))
        other.load_state_dict(weights)
        (optimizer := optimizer_for(other, "adagrad")).load_state_dict(state)
        assert_close(train(other, optimizer), expected)


def test_a_copy_of_the_model_and_its_optimizer_is_plain_and_whole(served):
    model = served(shop())
    train(model, optimizer := optimizer_for(model))
    file = io.BytesIO()
    torch.save((model, optimizer), file)
    copies = [
        copy.deepcopy((model, optimizer)),
        torch.load(io.BytesIO(file.getvalue()), weights_only=False),
    ]
    expected = train(model, optimizer)
    for other, its_optimizer in copies:
        assert type(other.user.weight) is nn.Parameter
        assert_close(train(other, its_optimizer), expected)


@pytest.mark.parametrize(
    "use",
    [
        lambda table: torch.ones(4).double() @ table.weight.T,
        lambda table: table.weight.norm(),
        lambda table: table.weight.data.mul_(2),
        lambda table: table.weight.data[:, 0],
        lambda table: table.weight.detach().cpu().numpy(),
        lambda table: table.share_memory(),
        lambda table: table.half(),
        lambda table: torch.cat([table.weight, table.weight]),
        lambda table: torch.optim.Adagrad(table.parameters()),
    ],
)
def test_any_other_use_of_the_weight_is_an_error_that_names_the_table(served, use):
    with pytest.raises(RuntimeError, match="the table user is on the pservers"):
        use(served(shop()).user)


def test_the_weight_can_be_indexed_and_described(served):
    model, ids = served(shop()), torch.tensor([[4, 9]])
    assert_close(model.user.weight[ids], shop().user.weight[ids])
    assert sum(p.numel() for p in model.parameters()) == sum(p.numel() for p in shop().parameters())
    assert "user" in f"{model.to('cpu').user.weight}"


@pytest.mark.parametrize(
    "index",
    [
        3,
        -1,
        numpy.int64(3),
        torch.tensor(3),
        slice(2, 9),
        (3, slice(None)),
        [5, -2, 8],
        torch.tensor([[1, 4], [7, 2]]),
        torch.arange(53) % 7 == 0,
    ],
    ids=str,
)
def test_rows_are_read_and_set_by_any_index_as_in_a_plain_table(served, index):
    found = []
    for weight in (served(shop(), 3).user.weight, shop().user.weight):
        (read := 1 * weight[index]).square().sum().backward()
        weight.data[index] = torch.arange(4.0).double()
        written = weight.detach().clone()
        weight.data[index].zero_()  # Which changes the table only if the index gives a view.
        found.append((read, weight.grad.to_dense(), written, weight.detach().clone()))
    assert_close(*found)


def test_a_plain_model_takes_the_state_of_a_served_one(served):
    (plain := shop(1)).load_state_dict(served(shop()).state_dict())
    assert_close(weights_of(plain), weights_of(shop()))


def test_a_weight_that_is_replaced_does_not_quietly_train_here(served):
    model = served(shop())
    model.load_state_dict(weights_of(shop()), assign=True)
    with pytest.raises(RuntimeError, match="weight of user was replaced after place"):
        model(*batch(0)[0])


def test_a_plain_optimizer_is_refused_with_advice(served):
    model = served(shop())
    with pytest.raises(RuntimeError, match=r"AdamW cannot train the table user.*mixed_optimizer"):
        train(model, torch.optim.AdamW(model.parameters()))


@pytest.mark.parametrize("device", ["pserver", "cpu"])
def test_a_subclass_built_on_meta_gets_its_own_initialisation(served, reported, device):
    class Sevens(nn.Embedding):
        def reset_parameters(self):
            self.weight.data.fill_(7)

    assert rows_of(served(Sevens(2, 1, device="meta"), rules={"*": device})).tolist() == [[7], [7]]
    assert reported("warning") == []


def test_a_pserver_rule_takes_only_tables_and_leaves_the_rest_to_later_rules(served, reported):
    class Embedding(nn.Linear):
        """It only has the name."""

    parts = {"embedding": nn.Embedding(5, 2), "embedding_norm": nn.LayerNorm(2)}
    served(
        nn.ModuleDict({**parts, "embedding_2": Embedding(2, 2)}), rules={"embedding*": "pserver"}
    )
    assert [row["device"] for row in reported("layers")[0]] == ["pserver", "cpu", "cpu"]


def test_a_table_with_layers_of_its_own_can_be_served(served, reported):
    class Scaled(nn.Embedding):
        def __init__(self):
            super().__init__(5, 2)
            self.norm = nn.LayerNorm(2)

        def forward(self, ids):
            return self.norm(3 * super().forward(ids))

    plain = Scaled()
    assert_close(rows_of(served(copy.deepcopy(plain))), rows_of(plain))
    assert {row["name"]: row["device"] for row in reported("layers")[0]} == {
        "weight": "pserver",
        "norm": "cpu",
    }


def tied():
    model = nn.ModuleDict({"words": nn.Embedding(5, 2), "head": nn.Linear(2, 5)})
    model.head.weight = model.words.weight
    return model


@pytest.mark.parametrize(
    ("model", "pattern", "said"),
    [
        (tied(), "words", "words cannot go to the pservers: it shares weights with head"),
        (shop(), "top", "matches no table.* user, item, basket and 2 more"),
        (nn.Sequential(nn.Embedding(5, 2, max_norm=1)), "0", "0 cannot go .* max_norm"),
        (shop().to("meta"), "user", "meta device holds no numbers for top.0.weight"),
        (shop(), "user", "not in a job with that role"),
    ],
)
def test_what_cannot_be_served_is_refused(monkeypatch, model, pattern, said):
    monkeypatch.delenv("BIREME_ENDPOINTS_PSERVER", raising=False)
    with pytest.raises(PlacementError, match=said):
        place(model, {pattern: "pserver"})


def test_a_table_stays_through_another_place_and_cannot_be_brought_back(served):
    model = served(served(shop(), rules={"user": "pserver"}))
    plain = shop()
    assert_close(
        train(model, optimizer_for(model, "sgd", 0.1)),
        train(plain, optimizer_for(plain, "sgd", 0.1)),
    )
    with pytest.raises(PlacementError, match="cannot bring it back"):
        place(model, {"*": "cpu"})
