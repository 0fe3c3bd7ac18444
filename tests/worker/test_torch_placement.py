"""A placed PyTorch model computes what the unplaced one does, on simulated GPUs."""

import collections
import copy
import dataclasses
import inspect
import io
import threading

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from bireme_worker import PlacementError, _torch_ops, mixed_optimizer, place
from bireme_worker._torch import Torch
from worker.models import BATCH, ROWS, WIDTH, batch, clicks, gradients, loss_of, on_cpu
from worker.stand_ins import CPU, gpu, simulated_gpus, stand_in_gpus

MIXED = {"tables": "cpu", "tower_b": 1}


@pytest.fixture
def copies():
    with simulated_gpus(2) as made:
        yield made


def assert_same_when_placed(model, rules, *inputs):
    placed = place(copy.deepcopy(model), rules)
    expected, got = model(*inputs), placed(*inputs)
    assert_close(got, expected)
    expected.square().sum().backward()
    got.square().sum().backward()
    assert_close(gradients(placed), gradients(model))
    return placed


def test_the_simulator_refuses_mixed_operands(copies):
    with pytest.raises(RuntimeError, match="different devices"):
        torch.ones(2).to(gpu(0)) + torch.ones(2).to(gpu(1))


@pytest.mark.parametrize(
    "rules",
    [
        None,
        MIXED,
        {"type:Embedding*": -1},
        {"tower_b.2": 0, "*": "cpu"},
        {"tower_b.1": "cpu", "tower_?": "gpu:1", "offset": "cpu", "scale": 1},
    ],
    ids=str,
)
def test_outputs_and_gradients_are_unchanged(copies, rules):
    assert_same_when_placed(clicks(), rules, *batch()[:2])


def test_training_reaches_the_same_weights(copies):
    plain, placed = clicks(sparse=True), place(clicks(sparse=True), MIXED)
    for model in (plain, placed):
        optimizer = mixed_optimizer(model, lr=0.05, max_grad_norm=0.1)
        for step in range(5):
            optimizer.zero_grad()
            loss_of(model, *batch(step)).backward()
            optimizer.step()
    assert placed.tower_b[0].weight.device == gpu(1)
    assert_close(on_cpu(placed.state_dict()), on_cpu(plain.state_dict()))


def test_only_looked_up_rows_travel(copies):
    model = place(clicks(sparse=True), {"tables": "cpu"})
    assert not any(ROWS in shape for _, _, shape in copies)
    copies.clear()
    loss_of(model, *batch()).backward()
    rows, numbers, logits = (BATCH, WIDTH), (BATCH, 3), (BATCH,)
    assert [shape for _, to, shape in copies if to != CPU] == [numbers, rows, rows, logits]
    assert [shape for _, to, shape in copies if to == CPU] == [logits, rows, rows]


def test_the_output_comes_back_to_where_the_input_was(copies):
    model = place(clicks(), MIXED)
    ids, numbers, _ = batch()
    assert model(ids, numbers).device == CPU
    assert model(ids, numbers.to(gpu(1))).device == gpu(1)
    assert model.forward(numbers=numbers.to(gpu(0)), ids=ids.to(gpu(0))).device == gpu(0)


def test_a_layer_can_be_called_from_outside(copies):
    model = place(clicks(), MIXED)
    assert model.tables["a"](torch.tensor([1]).to(gpu(1))).device == gpu(0)
    assert model.tower_a(torch.ones(1, 3)).device == gpu(0)


def test_several_models_can_be_placed_as_one_container(copies):
    models = place(nn.ModuleDict({"x": nn.Linear(2, 2), "y": nn.Linear(2, 2)}), {"y": 1})
    assert models["y"](models["x"](torch.ones(1, 2))).device == CPU
    assert models["y"].weight.device == gpu(1)


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Sample:
    pair: Pair
    note: str


def test_nested_inputs_and_outputs_keep_their_shape(copies):
    class Inner(nn.Linear):
        def forward(self, sample, *, extra):
            left, (right, again) = sample.pair
            assert right is again
            assert {left.device, right.device, extra["x"][0].device} == {gpu(1)}
            return collections.OrderedDict(sample=sample, extra=extra, top=left.max(0))

    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = Inner(1, 1)

        def forward(self, x):
            twice = x * 2
            extra = collections.defaultdict(list, x=(x, None, 3))
            return self.inner(Sample(Pair(x, [twice, twice]), "kept"), extra=extra)

    x = torch.ones(2)
    result = place(Outer(), {"inner": 1})(x)
    assert type(result) is collections.OrderedDict
    assert (result["sample"].note, result["extra"]["new"]) == ("kept", [])
    assert_close(result["sample"].pair, Pair(x, [2 * x, 2 * x]))
    assert result["extra"]["x"][1:] == (None, 3)
    assert result["top"].values.device == CPU


def test_a_container_with_nothing_to_move_is_the_callers_own(copies):
    class Fills(nn.Linear):
        def forward(self, x, log):
            log.append("called")
            return x

    log = []
    log.append(log)
    place(Fills(1, 1))(torch.ones(1), log)
    assert log[1] == "called"


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(ROWS, WIDTH)
        self.body = nn.Linear(WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, ROWS)
        self.head.weight = self.table.weight

    def forward(self, ids):
        return self.head(self.body(self.table(ids)))


def test_a_tied_layer_follows_its_table_to_the_cpu(copies, reported):
    model = assert_same_when_placed(Tied(), {"table": "cpu"}, torch.arange(BATCH))
    assert model.head.weight is model.table.weight
    rows = {row["name"]: (row["device"], row["parameters"]) for row in reported("layers")[0]}
    assert rows == {"table": ("cpu", ROWS * WIDTH), "body": ("gpu:0", 20), "head": ("cpu", ROWS)}
    assert reported("warning") == []


def test_tied_layers_stay_tied_when_they_move(copies, reported):
    model = assert_same_when_placed(Tied(), {"head": 1, "table": 0}, torch.arange(BATCH))
    assert model.head.weight is model.table.weight
    assert model.table.weight.device == gpu(1)
    assert reported("warning") == ["table is on gpu:1, not gpu:0: it shares weights with head."]


def test_one_layer_can_serve_towers_on_different_devices(copies, reported):
    shared, activation = nn.Linear(2, 2), nn.Tanh()
    model = nn.Sequential(*(nn.Sequential(shared, activation, nn.Linear(2, 2)) for _ in range(3)))
    assert_same_when_placed(model, {"0": 1, "1": "cpu"}, torch.randn(3, 2))


@pytest.mark.parametrize(
    "read",
    [
        lambda weight, h, ids: F.linear(h, weight),
        lambda weight, h, ids: h @ weight.T,
        lambda weight, h, ids: h @ F.normalize(weight[1:]).t(),
        lambda weight, h, ids: h.double() @ weight.to(torch.double).t(),
        lambda weight, h, ids: weight[ids] * h,
        lambda weight, h, ids: h * weight[0] + weight.norm(),
    ],
    ids=["linear", "transposed", "normalised", "cast", "indexed", "row"],
)
def test_a_table_read_by_another_layer_never_visits_the_gpu(copies, read):
    class Reads(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(ROWS, WIDTH)
            self.body = nn.Linear(WIDTH, WIDTH)

        def forward(self, ids):
            return read(self.table.weight, self.body(self.table(ids)), ids)

    assert_same_when_placed(Reads(), {"table": "cpu"}, torch.arange(BATCH))
    assert copies
    assert not any({*shape} & {ROWS, ROWS - 1} and BATCH not in shape for *_, shape in copies)


def test_a_loose_table_can_be_named_in_a_rule(copies):
    class Loose(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Parameter(torch.randn(ROWS, WIDTH))
            self.register_buffer("frozen", torch.randn(ROWS, WIDTH))
            self.gains = nn.ParameterList([torch.randn(WIDTH)])

        def forward(self, ids):
            return (F.embedding(ids, self.table) + self.frozen[ids]) * self.gains[0]

    rules = {"table": "cpu", "frozen": "cpu", "gains": 1}
    assert_same_when_placed(Loose(), rules, torch.arange(BATCH))
    assert not any(ROWS in shape for *_, shape in copies)


def test_tensors_made_without_a_device_join_the_others(copies):
    class Careless(nn.Linear):
        def forward(self, x):
            total = torch.zeros(3, 2)
            alias = total
            total += super().forward(x) * torch.arange(2)
            total[0] = x[1]
            return torch.cat([alias, x])

    assert_same_when_placed(Careless(2, 2), None, torch.randn(3, 2))


def test_sequence_lengths_reach_pytorch_on_the_cpu(copies):
    class Packs(nn.Linear):
        def forward(self, x, lengths):
            return pack_padded_sequence(x, lengths)

    packed = place(Packs(1, 1))(torch.ones(3, 2, 1), torch.tensor([3, 1]))
    assert packed.batch_sizes.tolist() == [2, 1, 1]


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_layers_are_recomputed_on_the_right_devices(copies, reentrant):
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            return checkpoint(
                self[1], self[0](x), use_reentrant=reentrant, preserve_rng_state=False
            )

    model = Checkpointed(nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)))
    assert_same_when_placed(model, {"1.0": "cpu", "1": 1}, torch.randn(3, 2))


def test_what_autocast_lowered_reaches_a_cpu_layer_in_float32(copies):
    model = place(nn.Sequential(nn.Linear(2, 2)), {"0": "cpu"})
    torch.set_autocast_enabled("cuda", True)
    try:
        assert model(torch.ones(1, 2).half().to(gpu(0))).dtype == torch.float32
    finally:
        torch.set_autocast_enabled("cuda", False)


@pytest.mark.filterwarnings("ignore:.*to a meta parameter")
def test_state_dict_goes_both_ways(copies):
    plain, placed = clicks(seed=1), place(clicks(seed=2), MIXED)
    assert list(placed.state_dict()) == list(plain.state_dict())
    placed.load_state_dict(plain.state_dict())
    assert placed.tower_b[0].weight.device == gpu(1)
    other = clicks(seed=3)
    other.load_state_dict(on_cpu(placed.state_dict()))
    for model in (placed, other):
        assert_close(model(*batch()[:2]), plain(*batch()[:2]))


def test_a_copy_of_a_placed_model_uses_its_own_weights(copies):
    model = place(nn.Sequential(nn.Linear(2, 2)), {"0": "cpu"})
    saved = io.BytesIO()
    torch.save(model, saved)
    saved.seek(0)
    for twin in (copy.deepcopy(model), torch.load(saved, weights_only=False)):
        nn.init.zeros_(twin[0].weight)
        assert_close(twin(torch.ones(2)), twin[0].bias)
        assert not torch.equal(model(torch.ones(2)), twin[0].bias)


def test_placing_again_replaces_the_first_placement(copies):
    model = place(place(clicks(), MIXED), {"tower_a": "cpu"})
    assert model.tables["a"].weight.device == gpu(0)
    assert model.forward.replaced is None
    assert_close(model(*batch()[:2]), clicks()(*batch()[:2]))


def test_a_refused_placement_moves_nothing(copies):
    with pytest.raises(PlacementError):
        place(clicks(), {"tables": "cpu", "nowhere": 0})
    assert copies == []


def test_forward_keeps_its_signature_and_its_hooks(copies):
    model, calls = clicks(), []
    model.tower_b.register_forward_hook(lambda *_: calls.append(1))
    place(model, MIXED)(*batch()[:2])
    assert list(inspect.signature(model.forward).parameters) == ["ids", "numbers"]
    assert calls == [1]


def test_an_interrupt_leaves_nothing_switched_on(copies):
    class Interrupted(nn.Linear):
        def forward(self, x):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        place(nn.Sequential(Interrupted(1, 1)), {"0": 1})(torch.ones(1))
    assert _torch_ops.running_device() is None
    with pytest.raises(RuntimeError, match="different devices"):
        torch.ones(2).to(gpu(0)) + torch.ones(2)


def test_threads_do_not_share_a_running_device():
    seen = []
    with _torch_ops.running_on(gpu(1)):
        thread = threading.Thread(target=lambda: seen.append(_torch_ops.running_device()))
        thread.start()
        thread.join()
    assert seen == [None]


def test_lazy_layers_can_be_placed(copies):
    model = place(nn.Sequential(nn.LazyLinear(2), nn.Linear(2, 1)), {"0": "cpu"})
    assert [model(torch.ones(3, 5)).shape for _ in range(2)] == [(3, 1)] * 2


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_scripted_layers_can_be_placed(copies):
    model = nn.Sequential(torch.jit.script(nn.Linear(2, 2)), nn.Linear(2, 1))
    x = torch.ones(3, 2)
    expected = model(x)
    assert_close(place(model, {"0": "cpu"})(x), expected)


def test_a_tower_on_one_device_compiles_as_one_graph():
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    with stand_in_gpus(1, lambda _: CPU):
        model = place(clicks(), {"tables": "cpu"})
    model.tower_b.compile(backend=backend, fullgraph=True)
    assert_close(model(*batch()[:2]), clicks()(*batch()[:2]))
    assert len(graphs) == 1


@pytest.mark.parametrize(("own", "current"), [("1", [1]), ("1,0", [1]), ("", []), ("2", [])])
def test_the_replicas_first_gpu_becomes_the_current_one(
    copies, monkeypatch, reported, own, current
):
    monkeypatch.setenv("BIREME_GPUS", own)
    place(clicks(), {"*": "cpu"})
    assert [call.args[0] for call in Torch.make_current.mock_calls] == list(map(gpu, current))
