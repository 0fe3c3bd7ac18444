"""What each recorded release stored reads as it did then, and what it left unfinished resumes."""

import json
import shutil
import socket
from pathlib import Path

import pytest

from bireme_launcher.store.events import from_record, to_record
from compat import RELEASES, STORED, samples
from compat.tour import make_repository
from support.cli import Bireme

pytestmark = pytest.mark.slow

# Three more, "prepared", "swept" and "closed", pass from a node to its controller and end there.
TAGS = {"waiting", "planned", "attempted", "started", "ready", "measured", "placed"}
TAGS |= {"dumping", "stopping", "exited", "fault", "warned", "diagnosed", "ended"}
RUNS = ("full", "stopped", "hung", "lost")


def within(new, old):
    """`new` without the keys that were added since `old`."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: within(new[key], old[key]) for key in old if key in new}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return [within(*pair) for pair in zip(new, old, strict=True)]
    return new


def assert_kept(old, new):
    assert within(new, old) == old


def read(*parts):
    return json.loads(Path(*parts).read_text())


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture
def restore(release, tmp_path):
    """`restore(bireme, name)` stores that sample, and returns what `status` printed of it then."""
    folders = []

    def restore(bireme, name):
        paths = {"state": bireme.home, "project": tmp_path / "project"}
        printed = release / "home" / "printed" / f"{name}.json"
        then = read(samples.restore(printed, tmp_path / printed.name, **paths))
        folders.append(folder := Path(then["folder"]))
        samples.restore(release / "home" / "runs" / folder.name, folder, **paths)
        return then

    yield restore
    # The home may be shared, and there a sample could be taken for another test's `last`.
    for folder in folders:
        shutil.rmtree(folder)


@pytest.fixture
def reader(tmp_path):
    """The command, for what needs no cluster."""
    return Bireme(tmp_path / "home")


def test_every_event_keeps_its_tag_and_keys():
    lines = [
        line for path in STORED.rglob("events.jsonl") for line in path.read_text().splitlines()
    ]
    records = [json.loads(line) for line in lines]
    assert {record["event"] for record in records} >= TAGS
    for record in records:
        assert_kept(record, to_record(from_record(record)))


@pytest.mark.parametrize("name", RUNS)
def test_a_run_reads_the_same_from_its_result_and_from_its_events(reader, restore, name):
    then = restore(reader, name)
    assert_kept(then, reader("status", then["id"], "--json", code=0).json)
    Path(then["folder"], "result.json").unlink()
    assert_kept(then, reader("status", then["id"], "--json", code=0).json)


def test_all_are_listed_as_before_and_a_run_has_its_logs_and_its_job(reader, restore, release):
    listed = read(release, "home", "printed", "list.json")
    ids = {row["name"]: restore(reader, row["name"])["id"] for row in listed["runs"]}
    assert_kept(listed, reader("list", "--json", code=0).json)
    assert reader("logs", ids["full"], "trainer.0", code=0).stdout == "step 3 loss 0.5\n"
    report = reader("report", ids["full"], code=0).stdout
    for part in ("echo built", "listening", "table*", "< 5", "TOKEN", "dense"):
        assert part in report


def test_a_run_on_a_remote_cluster_is_listed_as_detached_and_asked_for_there(reader, release):
    shutil.copytree(release / "detached", reader.home / "runs")
    (entry,) = reader.home.glob("runs/*/entry.json")
    with socket.socket() as refusing:  # bound, so that the port is nobody else's
        refusing.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{refusing.getsockname()[1]}"
        entry.write_text(json.dumps({**read(entry), "address": address}))
        (row,) = reader("list", "--json", code=0).json["runs"]
        assert (row["state"], row["address"]) == ("detached", address)
        # It gets this far only by way of away.json.
        assert f"nothing answers at {address}" in reader("status", row["id"], code=3).stderr


def test_a_half_finished_bisect_of_commits_resumes(bireme, restore, tmp_path):
    then = restore(bireme, "half-bisect")
    commits = make_repository(tmp_path / "project")
    (tmp_path / "project" / "check.sh").unlink()  # so that only the stored copy can serve
    assert_kept(then, bireme("status", then["id"], "--json", code=0).json)

    resume = ("resume", then["id"], "--max-runs", 20, "--json")
    assert "$WHY" in bireme(*resume, env={**samples.ENVIRONMENT, "WHY": "other"}, code=2).stderr
    now = bireme(*resume, env=samples.ENVIRONMENT, code=0).json
    assert [culprit["commit"] for culprit in now["culprits"]] == [commits[10]]
    assert now["revert"]["outcome"] == "cured"
    assert_kept(then["history"], now["history"][: then["runs"]])
    tried = [run["at"] for run in now["history"] if not run["reverted"]]
    assert len(set(tried)) == len(tried) > then["runs"]
    assert commits[12] not in tried  # it was given to --skip
    assert now["failure"]["signature"] == then["failure"]["signature"]


def test_a_half_finished_sweep_resumes(bireme, restore, tmp_path):
    then = restore(bireme, "half-sweep")
    (tmp_path / "project").mkdir()
    del then["hint"]  # It is not stored, and so may be reworded.
    assert_kept(then, bireme("status", then["id"], "--json", code=0).json)

    request = read(then["folder"], "request.json")
    now = bireme("resume", then["id"], "-j", 2, "--json", code=0).json
    assert (then["runs"], now["runs"], now["state"]) == (1, 2, "finished")
    assert [cell["failures"] for cell in now["cells"] if not cell["not_run"]] == [0, 1]
    assert_kept(then["history"], now["history"][:-1])
    # With -j the request is read and written again, which shows any key that reading loses.
    assert_kept({**request, "jobs": 2}, read(then["folder"], "request.json"))


@pytest.mark.parametrize("from_state", [False, True])
@pytest.mark.framework("torch")
def test_a_saved_placed_model_and_its_optimizer_train_on(release, from_state):
    import torch

    from bireme_worker import mixed_optimizer, place
    from compat.placed import train

    saved = torch.load(release / "model.pt", weights_only=False)
    model, optimizer = saved["model"], saved["optimizer"]
    assert "forward" in vars(model[0])  # placement's wrapper, which is what could fail to load
    if from_state:
        optimizer = mixed_optimizer(place(model, {"*": "cpu"}), max_grad_norm=0.1)
        optimizer.load_state_dict(saved["state"])
    expected = torch.load(release / "outputs.pt")
    torch.testing.assert_close(train(model, optimizer, saved["ids"]), expected, atol=1e-4, rtol=0)
