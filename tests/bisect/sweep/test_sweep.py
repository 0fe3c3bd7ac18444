"""Sweeps through the real command, on a real cluster."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import wait_until, write_job

# Each run notes that it began. The one whose N is `hold` waits for a file.
HELD = """
    roles:
      trainer:
        command: |
          echo $N >> began
          echo "value $N"
          while [ $N = hold ] && [ ! -e go ]; do sleep 0.05; done
"""


def began(folder):
    return (folder / "began").read_text().split() if (folder / "began").exists() else []


def most_at_once(result):
    runs = result["history"]
    return max(sum(o["started"] <= r["started"] < o["ended"] for o in runs) for r in runs)


def test_a_sweep_is_tabled_stored_and_deleted(bireme, tmp_path):
    command = (
        'echo "loss $N"; [ $N != 2 ] || { printf "KeyError: \\033]0;x\\007[b]two\\n"; exit 1; }'
    )
    job = {"roles": {"trainer": {"command": command}}, "metrics": {"loss": r"loss (\S+)"}}
    write_job(tmp_path, job)
    words = ["sweep", "job.yaml", "--set", "env.X=a b", "--over", "env.N=3..1", "--repeat", "2"]
    done = bireme(*words, "-j", 2, "--json", code=0, cwd=tmp_path)
    result, identity = done.json, done.json["id"]
    assert [
        (c["set"], c["runs"], c["failures"], c["metrics"].get("loss")) for c in result["cells"]
    ] == [
        ({"env.N": "3"}, 2, 0, 3),
        ({"env.N": "2"}, 2, 2, None),
        ({"env.N": "1"}, 2, 0, 1),
    ]
    assert result["cells"][1]["failure"]["kind"] == "exception"
    assert shlex.split(result["command"]) == ["bireme", *words, "-j", "2"]
    assert most_at_once(result) == 2
    assert "Failed only where env.N=2" in done.stderr
    assert "[b]two" in done.stderr and "\x1b" not in done.stderr

    assert bireme("status", identity, "--json", code=0).json == result
    assert "2/2" in bireme("status", identity, code=0).stdout
    assert bireme("logs", f"{identity}.3", "trainer.0", code=0).stdout == "loss 1\n"
    (listed,) = (r for r in bireme("list", "--json", code=0).json["runs"] if r["id"] == identity)
    assert (listed["kind"], listed["state"]) == ("sweep", "finished")

    standing = Path(result["folder"], "standing.json")
    standing.write_text(json.dumps({**json.loads(standing.read_text()), "format": 99}))
    assert "Upgrade Bireme" in bireme("status", identity, code=2).stderr
    bireme("rm", identity, code=0)
    assert not standing.parent.exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "nothing to sweep over"),
        (["--over", "env.N"], "lacks a key or its values"),
        (["--over", "env.N=1,2", "--over", "env.N=3,4"], "given twice"),
        (["--over", f"env.N=1..{10**30}"], "at most 10,000"),
        (["--over", "env.N=1,2", "--repeat", "0"], "--repeat is 0"),
        (
            ["--over", "env.N=1,2", "--over", "roles.trainer.replicas=1,x"],
            "in the cell env.N=1 roles.trainer.replicas=x",
        ),
        (["--over", "secrets=[PATH],[UNSET_FOR_THIS_TEST]"], "UNSET_FOR_THIS_TEST"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(fresh_bireme, tmp_path, words, message):
    done = fresh_bireme("sweep", write_job(tmp_path, HELD), *words, "--json", code=2)
    assert message in done.json["error"]["message"]
    assert not list(fresh_bireme.home.glob("runs/*"))


def test_runs_share_the_cluster_and_a_cell_that_never_fits_sinks_no_other(bireme, tmp_path):
    job = write_job(tmp_path, {"roles": {"trainer": {"command": "sleep 0.3"}}})
    done = bireme(
        "sweep", job, "--over", "roles.trainer.resources.gpus=4,9", "--repeat", 3, "--json", code=0
    )
    fitting, huge = done.json["cells"]
    assert (fitting["runs"], huge["runs"], huge["failures"], done.json["planned"]) == (3, 0, 0, 3)
    assert "needs 9 GPUs" in huge["not_run"]
    assert "not run" in done.stderr
    assert most_at_once(done.json) == 2

    refused = bireme("sweep", job, "--over", "roles.trainer.resources.gpus=9,10", code=3)
    assert "No cell fits" in refused.stderr


def test_setups_that_write_the_same_file_never_mix(bireme, tmp_path):
    job = {
        "setup": {"command": "echo $V > built", "inputs": ["job.yaml"]},
        "roles": {"trainer": {"command": 'sleep 0.2; echo "v $(cat built)"'}},
        "metrics": {"v": r"v (\d+)"},
    }
    words = ["--over", "setup.env.V=1,2", "--repeat", 2, "--json"]
    result = bireme("sweep", write_job(tmp_path, job), *words, code=0).json
    assert [(run["cell"], run["metrics"]["v"]) for run in result["history"]] == [(0, 1)] * 2 + [
        (1, 2)
    ] * 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_sweep_keeps_its_runs_and_resumes(bireme, tmp_path, number):
    job = write_job(tmp_path, HELD)
    process = bireme.start("sweep", job, "--over", "env.N=a,hold,z", "-j", 1)
    wait_until(lambda: "hold" in began(tmp_path))
    process.send_signal(number)
    done = bireme.finish(process, code=130 if number == signal.SIGINT else -9)
    identity = done.stderr.split()[1].rstrip(":")
    result = bireme("status", identity, "--json", code=0).json
    assert (result["state"], [cell["runs"] for cell in result["cells"]]) == ("stopped", [1, 0, 0])

    (tmp_path / "go").touch()
    result = bireme("resume", identity, "--json", code=0).json
    assert (result["state"], result["runs"], result["failures"]) == ("finished", 3, 0)
    assert began(tmp_path) == ["a", "hold", "hold", "z"]


def test_a_detached_sweep_is_watched_and_stopped(bireme, tmp_path):
    words = ["--over", "env.N=a,hold", "-j", 1, "--detach", "--json"]
    identity = bireme("sweep", write_job(tmp_path, HELD), *words, code=0).json["id"]
    wait_until(lambda: "hold" in began(tmp_path))
    assert "is running, with 1 of 2 runs made" in bireme("status", identity, code=0).stdout
    assert "still running" in bireme("rm", identity, code=2).stderr
    result = bireme("stop", identity, "--json", code=0).json
    assert (result["state"], result["runs"], result["cancelled"]) == ("stopped", 1, 1)


def test_a_run_lost_with_its_cluster_is_made_again_and_not_counted(fresh_bireme, tmp_path):
    job = write_job(tmp_path, HELD)
    daemon = fresh_bireme("cluster", "up", "--json", code=0).json["pid"]
    process = fresh_bireme.start("sweep", job, "--over", "env.N=hold", "--json")
    wait_until(lambda: began(tmp_path))
    os.kill(daemon, signal.SIGKILL)
    wait_until(lambda: len(began(tmp_path)) == 2, 120)
    (tmp_path / "go").touch()
    result = fresh_bireme.finish(process, code=0).json
    assert (result["runs"], result["failures"], result["findings"]) == (1, 0, [])
    assert result["cluster_faults"] >= 1


def test_from_python(bireme, tmp_path):
    script = """
import bireme
result = bireme.sweep("job.yaml", {"env.N": ["a,b", 2], "max_restarts": range(1)})
assert isinstance(result, bireme.SweepResult)
assert [cell.set["env.N"] for cell in result.cells if cell.runs] == ["a,b", "2"]
# Twice, since a submodule of that name would replace the function.
assert bireme.report(result.id) == bireme.report(result.id[:6])
assert "passed in 2 cells" in bireme.report(result.id).markdown
"""
    write_job(tmp_path, HELD)
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=bireme.env, check=True)
    assert sorted(began(tmp_path)) == ["2", "a,b"]
