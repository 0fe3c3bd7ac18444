"""`save` and `load`, and what a checkpoint does for a pserver that is restarted."""

import gc
import os
import re
import resource

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.testing import assert_close

from bireme_worker import load, save
from bireme_worker._checkpoint import draft
from bireme_worker._tables import layout
from bireme_worker._tables.trainer.remote import RemoteTensor
from worker.pservers.shop import OPTIMIZERS, Shop, optimizer_for, shop, train, weights_of


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(layout, "PIECE", 1000)
    monkeypatch.setattr(draft, "PIECE", 4000)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out put" / "checkpoint"


def saved(model, path, kind="adam"):
    weights = train(model, optimizer := optimizer_for(model, kind))
    save(model, optimizer, path, extra={"step": 6})
    return weights, optimizer


@pytest.mark.parametrize("kind", OPTIMIZERS)
@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 1), (2, 0), (0, 2), (0, 0)])
def test_training_resumes_on_another_number_of_servers_or_none(served, path, kind, before, after):
    first, second = (served(shop(s), n) if n else shop(s) for s, n in enumerate((before, after)))
    weights, optimizer = saved(first, path, kind)
    fresh = optimizer_for(second, kind)
    assert load(second, fresh, path) == {"step": 6}
    assert_close(weights_of(second), weights, rtol=0, atol=0)
    assert_close(train(second, fresh, range(6, 9)), train(first, optimizer, range(6, 9)))


def test_the_state_of_a_table_that_is_frozen_for_now_goes_to_the_pservers(served, path):
    _, first = saved(plain := shop(), path)
    model = served(shop(1)).requires_grad_(False)
    load(model, optimizer := optimizer_for(model), path)
    model.requires_grad_(True)
    assert_close(train(model, optimizer), train(plain, first))


def test_the_time_of_a_save_is_no_part_of_a_step(served, path, reported):
    gc.collect()
    model = served(shop())
    _, optimizer = saved(model, path)
    train(model, optimizer, range(1))
    del model, optimizer
    gc.collect()
    wait = reported("pserver_wait")[-1]
    assert 0 < wait["waited"] < wait["seconds"]


def test_a_load_takes_back_the_steps_since_the_save(served, path):
    model = served(shop())
    save(model, optimizer := optimizer_for(model), path)
    expected = train(model, optimizer)
    load(model, optimizer, path)
    assert_close(train(model, optimizer), expected, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_plain_model_loads_it_with_or_without_bireme(served, path, tmp_path):
    weights, _ = saved(served(shop(), 3), path)
    with torch.device("meta"):
        empty = Shop().double()
    load(empty, None, path)
    assert_close(weights_of(empty), weights)
    dcp.load({"model": (plain := shop(1)).state_dict()}, checkpoint_id=path)
    assert_close(weights_of(plain), weights)
    dcp_to_torch_save(path, tmp_path / "one.pt")
    assert_close(torch.load(tmp_path / "one.pt")["model"], weights)


def test_any_optimizer_and_any_state_of_a_layer_is_kept(path):
    class Counting(nn.BatchNorm1d):
        count = 0

        def get_extra_state(self):
            return {"count": self.count}

        def set_extra_state(self, state):
            self.count = state["count"]

    first, second = (nn.Sequential(Counting(3), nn.Linear(3, 0 + 2)).bfloat16() for _ in "12")
    optimizers = [torch.optim.AdamW(model.parameters(), lr=0.1) for model in (first, second)]
    first[0].count = 7
    first.register_buffer("nothing", torch.empty(0, 3))
    second.register_buffer("nothing", torch.empty(0, 3))
    first(torch.randn(4, 3).bfloat16()).sum().backward()
    optimizers[0].step()
    save(first, optimizers[0], path)
    assert load(second, optimizers[1], path) == {}
    assert_close(second.state_dict(), first.state_dict(), rtol=0, atol=0)
    assert_close(optimizers[1].state_dict()["state"], optimizers[0].state_dict()["state"])


def test_a_save_replaces_the_last_and_leaves_other_files_alone(path):
    saved(shop(), path)
    (path / "notes.txt").write_text("mine")
    weights, _ = saved(shop(1), path)
    assert sorted(name[:5] for name in os.listdir(path)) == [".meta", "notes", "save-"]
    assert os.listdir(path.parent) == [path.name]
    load(model := shop(), None, path)
    assert_close(weights_of(model), weights)


@pytest.mark.parametrize("earlier", [True, False])
def test_a_save_that_fails_at_any_point_leaves_what_was_there(path, monkeypatch, earlier):
    weights = saved(shop(), path)[0] if earlier else weights_of(shop(2))
    sync, failures = os.fsync, 0
    while True:
        left = iter(range(failures))
        # Nothing is cleaned up, as after SIGKILL.
        with monkeypatch.context() as patch, pytest.raises(StopIteration):
            patch.setattr(draft.Draft, "discard", lambda _: None)
            patch.setattr(os, "fsync", lambda fd, left=left: (next(left), sync(fd)))
            save(shop(1), None, path, extra={"new": True})
        extra = load(model := shop(2), None, path, missing_ok=True)
        assert_close(weights_of(model), weights_of(shop(1)) if "new" in extra else weights)
        assert path.exists() == bool(extra)
        assert len(list(path.parent.glob("*/save-*"))) <= 2
        if "new" in extra:
            break
        failures += 1
    assert failures > 3


@pytest.mark.parametrize(
    ("harm", "said"),
    [
        (lambda path: max(path.glob("*/*.distcp")).unlink(), "damaged: save-.* is missing"),
        (lambda path: os.truncate(max(path.glob("*/*.distcp")), 99), "damaged: save-.* cut short"),
        (lambda path: os.truncate(path / ".metadata", 99), r"damaged: \.metadata"),
        (lambda path: (path / ".metadata").unlink(), r"damaged: \.metadata is missing"),
    ],
)
def test_a_damaged_checkpoint_is_not_taken_for_a_missing_one(path, harm, said):
    saved(shop(), path)
    harm(path)
    with pytest.raises(ValueError, match=said):
        load(model := shop(1), None, path, missing_ok=True)
    assert_close(weights_of(model), weights_of(shop(1)))


def test_a_checkpoint_that_does_not_fit_changes_nothing(served, path):
    saved(shop(), path)
    model = shop(1)
    with pytest.raises(ValueError, match=r"is of Adam and SparseAdam, not Adam and SGD\. .*None"):
        load(model, optimizer_for(model, "sgd"), path)
    model.user, model.more = nn.Embedding(9, 4), nn.Linear(1, 1)
    weights = weights_of(served(model))
    with pytest.raises(ValueError, match=r"lacks more.bias, .*user.weight is \(53, 4\) there"):
        load(model, None, path)
    assert_close(weights_of(model), weights)


def test_a_path_that_holds_no_checkpoint_is_named(path, tmp_path):
    with pytest.raises(FileNotFoundError, match=f"no checkpoint at {path}"):
        load(shop(), None, path)
    torch.save({}, file := tmp_path / "model.pt")
    for call in (save, load):
        with pytest.raises(NotADirectoryError, match=r"model\.pt is a file"):
            call(shop(), None, file)
    saved(shop(), path)
    with pytest.raises(ValueError, match="only a part of the checkpoint"):
        load(shop(), None, next(path.glob("save-*")), missing_ok=True)
    with pytest.raises(ValueError, match="not a URL"):
        save(shop(), None, "s3://bucket/checkpoint")
    with pytest.raises(TypeError, match="an optimizer or None, not str"):
        save(shop(), "checkpoint", None)


def test_the_folder_that_holds_numbered_checkpoints_is_not_quietly_taken_for_empty(path, reported):
    assert load(shop(), None, path, missing_ok=True) == {}
    assert reported("warning") == []
    for step in (10, 20):
        save(shop(), None, path / f"step-{step}")
    with pytest.raises(FileNotFoundError, match="inside it: step-10, step-20"):
        load(shop(), None, path)
    assert load(shop(), None, path, missing_ok=True) == {}
    [warning] = reported("warning")
    assert "inside it: step-10, step-20" in warning


def test_a_save_that_has_no_room_raises_the_systems_error_and_keeps_the_last(path, monkeypatch):
    monkeypatch.setattr(layout, "PIECE", 1 << 20)
    save(small := nn.Linear(2, 2), None, path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            save(nn.Linear(500, 500), None, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    load(other := nn.Linear(2, 2), None, path)
    assert_close(other.state_dict(), small.state_dict())
    assert len(list(path.glob("save-*"))) == 1


def test_restarted_servers_get_their_rows_back(served, servers, path, reported, monkeypatch):
    """One restart serves three models, since each takes seconds."""
    gc.collect()  # The models of earlier tests would have their rows restored too.
    at_once, later, unsaved = (served(shop()) for _ in range(3))
    plain = shop()
    train(plain, plain_optimizer := optimizer_for(plain))
    weights, later_optimizer = saved(later, path.with_name("other"))
    moved_on = train(later, later_optimizer, range(6, 8))
    _, optimizer = saved(at_once, path)
    read, reads = RemoteTensor.read, iter(range(1000))

    def interrupted(tensor, rows):
        if next(reads) == 3:
            servers.restart(1)
        return read(tensor, rows)

    with monkeypatch.context() as patch:
        patch.setattr(RemoteTensor, "read", interrupted)
        save(at_once, optimizer, path)

    load(other := shop(1), None, path)
    assert_close(weights_of(other), weights)
    expected = train(plain, plain_optimizer, range(6, 9))
    assert_close(train(at_once, optimizer, range(6, 9)), expected)

    found = weights_of(later)["item.weight"]
    assert_close(found[1::2], weights["item.weight"][1::2], rtol=0, atol=0)
    assert_close(found[::2], moved_on["item.weight"][::2], rtol=0, atol=0)
    lags = (
        re.search(r"pserver.1 was restarted .* about (\d) steps", it) for it in reported("warning")
    )
    assert sorted(lag[1] for lag in lags) == ["0", "2"]

    with pytest.raises(RuntimeError, match=r"pserver.1: its rows were lost.*not yet saved user"):
        train(unsaved, optimizer_for(unsaved))
