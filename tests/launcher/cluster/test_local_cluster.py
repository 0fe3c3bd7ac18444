import json
import os
from importlib.metadata import version
from pathlib import Path

import pytest

from bireme_launcher.cluster import ray_versions
from bireme_launcher.cluster.local.gpus import GpuLedger
from support.cli import wait_until, write_job
from support.processes import descendants, marked, resident_bytes, stubborn_job

NO_OP = {"roles": {"trainer": {"replicas": 2, "command": "true"}}}


def cluster(bireme):
    return bireme("cluster", "status", "--json", code=0).json


def test_eight_jobs_on_a_cold_machine_share_a_cluster_and_no_gpu_or_port(
    fresh_bireme, tmp_path, nvml_library
):
    # Each waits for all the others, so all eight hold their GPUs and ports at one moment.
    command = (
        'echo $CUDA_VISIBLE_DEVICES $BIREME_PORT > "seen/$$"; '
        "until [ $(ls seen | wc -l) = 8 ]; do sleep 0.1; done"
    )
    job = write_job(
        tmp_path, {"roles": {"t": {"command": command, "resources": {"gpus": 1}}}, "timeout": 120}
    )
    (tmp_path / "seen").mkdir()
    nvml_library.with_name("state").write_text("".join(f"gpu GPU-{n} P40 0\n" for n in range(8)))
    nvml = {"LD_LIBRARY_PATH": str(nvml_library.parent)}
    for process in [fresh_bireme.start("run", job, env=nvml) for _ in range(8)]:
        fresh_bireme.finish(process, code=0)
    gpus, ports = zip(
        *(path.read_text().split() for path in (tmp_path / "seen").iterdir()), strict=True
    )
    assert (sorted(gpus), len(set(ports))) == (list("01234567"), 8)
    (log,) = fresh_bireme.home.glob("cluster/*/log")
    assert log.read_text().count("Connected to Ray") == 1


@pytest.mark.long
def test_fifty_runs_leave_processes_and_memory_flat(fresh_bireme, tmp_path):
    job = write_job(tmp_path, NO_OP)

    def measure(runs):
        for _ in range(runs):
            fresh_bireme.run(job)
        daemon = cluster(fresh_bireme)["pid"]
        pids = {daemon, *descendants(daemon)}
        files = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)
        return len(pids), resident_bytes(pids), files

    # The agent grows by some 15 MB in its first runs, and then levels off.
    before, after = measure(40), measure(50)
    assert after[0] <= before[0]
    assert after[1] < before[1] * 1.05
    assert after[2] <= before[2] + 5


def test_a_queued_job_says_what_it_waits_for_and_then_runs(bireme, tmp_path):
    holder = {"command": "until [ -e go ]; do sleep 0.05; done", "resources": {"gpus": 7}}
    job = write_job(tmp_path, {"roles": {"t": holder}})
    first = bireme.run(job, "--detach")["id"]
    wait_until(lambda: bireme("status", first, "--json").json["state"] == "running")
    second = bireme.start("run", job)
    assert "waiting for 7 GPUs" in second.stdout.readline()
    waiting = bireme("status", "--json").json
    assert (waiting["state"], "1 is free" in waiting["waiting_for"]) == ("pending", True)
    third = bireme.run(job, "--detach")["id"]
    assert bireme("stop", third, "--json", code=0).json["state"] == "stopped"
    (tmp_path / "go").touch()
    bireme.finish(second, code=0)


def test_a_job_that_cannot_fit_is_refused_and_not_stored(bireme, tmp_path):
    job = write_job(tmp_path, {"roles": {"trainer": {"command": "true", "resources": {"gpus": 9}}}})
    before = bireme("list", "--json").json
    for words in ([], ["--detach"], ["--dry-run"]):
        error = bireme.run(job, *words, code=3)["error"]
        assert "roles.trainer.resources.gpus=8" in error["hint"]
    assert bireme("list", "--json").json == before


def test_a_detached_run_is_followed_stopped_and_removed(bireme, tmp_path):
    job = write_job(tmp_path, stubborn_job(tmp_path.name))
    (tmp_path / "bisect.py").write_text("raise SystemExit('the user has a module of this name')")
    started = bireme.run(job, "--detach", cwd=tmp_path)
    assert started["state"] == "pending"
    follower = bireme.start("logs", started["id"][:5], "-f")
    assert follower.stdout.readline().endswith("| started\n")
    assert bireme("list", "--json").json["runs"][0]["state"] == "running"
    assert "still running" in bireme("rm", "last", code=2).stderr
    assert "trainer" in bireme("logs", "last", "trainr", code=2).stderr
    assert bireme("stop", "last", "--json", code=0).json["state"] == "stopped"
    assert not marked(tmp_path.name)
    bireme.finish(follower, code=0)
    bireme("rm", started["id"], code=0)
    assert not Path(started["folder"]).exists()


def test_the_cluster_ends_when_idle_and_down_stops_its_runs(fresh_bireme, tmp_path):
    run = fresh_bireme.run(write_job(tmp_path, stubborn_job(tmp_path.name)), "--detach")
    wait_until(lambda: marked(tmp_path.name))
    assert "in use" in fresh_bireme("cluster", "up", "--gpus", 4, code=3).stderr
    assert fresh_bireme("cluster", "down", "--json", code=0).json["stopped"] == [run["id"]]
    assert not marked(tmp_path.name)
    daemon = fresh_bireme("cluster", "up", "--idle", "1s", "--json", code=0).json["pid"]
    (record,) = fresh_bireme.home.glob("cluster/*/berth.json")
    wait_until(lambda: not Path(f"/proc/{daemon}/exe").exists())
    assert not record.exists()


def test_another_install_replaces_an_idle_cluster_and_keeps_its_size(fresh_bireme, tmp_path):
    old = fresh_bireme("cluster", "up", "--gpus", 3, "--json", code=0).json
    (record,) = fresh_bireme.home.glob("cluster/*/berth.json")
    record.write_text(json.dumps({**json.loads(record.read_text()), "install": "an older one"}))
    fresh_bireme.run(write_job(tmp_path, NO_OP))
    new = cluster(fresh_bireme)
    assert (new["pid"] != old["pid"], new["total"]["gpus"]) == (True, 3)


def test_the_cluster_wants_its_token(bireme, tmp_path):
    if not ray_versions.checks_token(version("ray")):
        pytest.skip("this Ray has no token")
    address = cluster(bireme)["address"]
    quiet = {"RAY_AUTH_TOKEN": "a guess", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    error = bireme.run(write_job(tmp_path, NO_OP), "--address", address, env=quiet, code=3)["error"]
    assert "token" in error["message"]


def test_doctor_runs_a_job_and_names_what_is_wrong(bireme, tmp_path):
    checks = bireme("doctor", "--json", code=0).json["checks"]
    assert {"name": "test job", "state": "ok", "detail": "ran on every node"} in checks
    (tmp_path / "file").touch()
    broken = bireme("doctor", env={"BIREME_HOME": str(tmp_path / "file" / "home")}, code=3)
    assert "failed   state" in broken.stdout


def test_gpus_are_named_as_the_caller_names_them():
    ledger = GpuLedger(["0", "1", "2"], {"0": "GPU-aa11", "1": "GPU-bb22", "2": "GPU-cc33"})
    assert ledger.allowed("GPU-cc,0") == {"2": "GPU-cc", "0": "0"}
    assert ledger.allowed("1,-1,2") == {"1": "1"}
    assert ledger.allowed("") == {}
    assert ledger.take(0.5, "1,2") == {"1": "1"}
    assert ledger.take(0.25, None) == {"1": "1"}
    assert (ledger.take(2, "1,2"), ledger.free(None)) == (None, 2.25)
    ledger.give_back(0.5, ["1"])
    ledger.give_back(0.25, ["1"])
    assert ledger.take(2, "1,2") == {"1": "1", "2": "2"}
