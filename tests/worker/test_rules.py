"""Which layer goes where, and what the run is told."""

import json

import pytest
from torch import nn

from bireme_worker import PlacementError, place
from bireme_worker._placement.gpus import Gpus
from worker.models import batch, clicks
from worker.stand_ins import gpu, simulated_gpus


@pytest.fixture
def landing(reported):
    def run(rules=None, gpus=2, model=None):
        with simulated_gpus(gpus):
            place(model or clicks(), rules)
        return {row["name"]: row["device"] for row in reported("layers")[-1]}

    return run


def on(device, landed):
    return {name for name, where in landed.items() if where == device}


TABLES = {"tables.a", "tables.b"}


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (None, set()),
        ({"tables": "cpu"}, TABLES),
        ({"tab*": -1}, TABLES),
        ({"*.a": "-1"}, {"tables.a"}),
        ({"type:EmbeddingBag": "CPU"}, {"tables.b"}),
        ({"type:ModuleDict": "cpu"}, TABLES),
        ({"tables.a": 0, "tables": "cpu"}, {"tables.b"}),
        ([("offset", "cpu")], {"offset"}),
    ],
    ids=lambda value: str(sorted(value) if isinstance(value, set) else value),
)
def test_matches_go_to_the_cpu_and_the_rest_to_the_first_gpu(landing, reported, rules, expected):
    landed = landing(rules)
    assert on("cpu", landed) == expected
    assert on("gpu:0", landed) == set(landed) - expected
    assert reported("warning") == []


def test_a_type_rule_covers_subclasses(landing):
    class Hashed(nn.Embedding):
        pass

    model = nn.Sequential(Hashed(2, 2), nn.Linear(2, 2))
    assert landing({"type:Embedding": "cpu"}, model=model) == {"0": "cpu", "1": "gpu:0"}


def test_the_first_match_wins_and_a_rule_it_hides_is_pointed_out(landing, reported):
    assert on("gpu:1", landing({"tables": 1, "tables.a": "cpu"})) == TABLES
    [warning] = reported("warning")
    assert warning.startswith('placement "tables.a" has no effect')


def test_the_report_has_each_layers_size(landing, reported):
    landing({"tables": "cpu"})
    [rows] = reported("layers")
    assert rows[:3] == [
        {"name": "offset", "type": "Parameter", "device": "gpu:0", "parameters": 1, "bytes": 4},
        {"name": "scale", "type": "Buffer", "device": "gpu:0", "parameters": 0, "bytes": 12},
        {
            "name": "tables.a",
            "type": "Embedding",
            "device": "cpu",
            "parameters": 404,
            "bytes": 1616,
        },
    ]
    assert sum(row["parameters"] for row in rows) == sum(p.numel() for p in clicks().parameters())


def test_a_pattern_that_matches_nothing_fails_and_lists_the_layers(landing):
    with pytest.raises(PlacementError) as caught:
        landing({"tabels": "cpu", "type:Embeding": "cpu"})
    message = str(caught.value)
    assert '"tabels" matches no layer. Did you mean "tables"?' in message
    assert 'Did you mean "type:Embedding"?' in message
    assert "tables.b (EmbeddingBag), tower_a (Sequential), tower_a.0 (Linear)" in message


def test_of_a_big_model_the_top_layers_are_listed(landing):
    model = nn.Sequential(*(nn.Sequential(*(nn.ReLU() for _ in range(20))) for _ in range(20)))
    with pytest.raises(PlacementError, match=r"19 \(Sequential\), and 360 more$"):
        landing({"x": 0}, model=model)


@pytest.mark.parametrize("device", ["cuda:0", "gpu", -2, 1.0, True, None, "gpu:-1", "²"])
def test_what_is_not_a_device_is_refused(landing, device):
    with pytest.raises(PlacementError, match="is not a device"):
        landing({"tables": device})


@pytest.mark.parametrize("rules", ["cpu", 3, ["ab"], {0: "cpu"}, {"": "cpu"}], ids=str)
def test_malformed_rules_are_refused(landing, rules):
    with pytest.raises(PlacementError, match="pattern"):
        landing(rules)


@pytest.mark.parametrize(("gpus", "has"), [(0, "no GPU"), (2, "only gpu:0 to gpu:1")])
def test_a_gpu_beyond_the_share_is_refused(landing, gpus, has):
    with pytest.raises(PlacementError, match=f"names gpu:2, but this process has {has}"):
        landing({"tables": 2}, gpus=gpus)


def test_the_jobs_rules_replace_the_scripts(landing, monkeypatch):
    monkeypatch.setenv("BIREME_PLACEMENT", json.dumps([["tables.b", "cpu"]]))
    assert on("cpu", landing({"tables.a": "cpu"})) == {"tables.b"}


def test_gpus_are_counted_among_the_replicas_own(landing, monkeypatch):
    monkeypatch.setenv("BIREME_GPUS", "3,2")
    model = clicks()
    assert on("gpu:1", landing({"tables": 1}, gpus=4, model=model)) == TABLES
    assert (model.offset.device, model.tables["a"].weight.device) == (gpu(3), gpu(2))


def test_a_replica_with_no_gpu_leaves_visible_ones_alone(landing, reported, monkeypatch):
    monkeypatch.setenv("BIREME_GPUS", "")
    model = clicks()
    assert set(landing(model=model).values()) == {"cpu"}
    assert "forward" not in vars(model)
    assert reported("warning") == []


def test_declared_gpus_that_do_not_exist_are_not_claimed(landing, reported, monkeypatch):
    monkeypatch.setenv("BIREME_GPUS", "0,1")
    model = clicks()
    assert set(landing({"tower_b": 1}, gpus=0, model=model).values()) == {"cpu"}
    model(*batch()[:2])
    [warning] = reported("warning")
    assert "meant for gpu:0, gpu:1 run on the CPU" in warning


def test_outside_a_launch_warnings_are_pythons():
    with pytest.warns(UserWarning, match="has no effect"):
        place(clicks(), {"tables": "cpu", "tables.a": "cpu"})


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, (0, 1, 2, 3)),
        ({"LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "4"}, (1,)),
        ({"LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"}, (1, 3)),
        ({"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "3"}, (0,)),
        ({"LOCAL_RANK": "5", "LOCAL_WORLD_SIZE": "8"}, (1,)),
        # Two replicas with two GPUs each, and then one replica that runs torchrun.
        ({"LOCAL_WORLD_SIZE": "2", "BIREME_GPUS": "0,1"}, (0, 1)),
        ({"LOCAL_WORLD_SIZE": "2", "BIREME_GPUS": "0,1", "TORCHELASTIC_ERROR_FILE": "x"}, (0,)),
    ],
)
def test_ranks_that_were_given_gpus_together_share_them_out(monkeypatch, env, expected):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert Gpus.find(4).own == expected


def test_only_models_can_be_placed():
    with pytest.raises(TypeError, match="not dict"):
        place({})
