import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from bireme_jobs.failures.advice import advise
from bireme_jobs.failures.signature import make_failure
from bireme_jobs.spec import BisectDefaults, JobSpec, Role
from support.logs import read_log

LOGS = Path(__file__).parent / "logs"
JOB = JobSpec(
    "ctr",
    {"pserver": Role("serve", service=True), "trainer": Role("train", replicas=4)},
    "/job",
    env={"BATCH": "512", "WORLD_SIZE": "4"},
    file="my job.yaml",
    overrides=("env.BATCH=512", "timeout=1h"),
)
SETS = ["--set", "env.BATCH=512", "--set", "timeout=1h"]


def commands(name, job=JOB, **fields):
    advice = advise(replace(read_log(LOGS / f"{name}.log"), **fields), job)
    return [shlex.split(line)[1:] for line in advice.splitlines() if line.startswith("  bireme ")]


def test_illegal_access_under_a_sparse_multiply():
    assert "embedding on the CPU" in advise(read_log(LOGS / "glog-interleaved.log"), None)
    stack = ("embedding_bag (functional.py:1)",)
    assert commands("torch-illegal-access", stack=stack, role="trainer") == [
        ["run", "my job.yaml", "--set", 'roles.trainer.placement={"*embedding*": cpu}', *SETS]
    ]


@pytest.mark.parametrize("name", ["mindspore-call-stack", "paddle2-out-of-memory"])
def test_failure_of_size_gets_a_search_over_the_jobs_size(name):
    assert commands(name) == [
        ["bisect", "--over", "env.BATCH=1..512", "--job", "my job.yaml", "--set", "timeout=1h"]
    ]


def test_servers_crash_gets_a_sweep_over_topologies():
    over = ["--over", "roles.pserver.replicas=1,2", "--over", "roles.trainer.replicas=1,4"]
    assert commands("paddle2-segfault", role="pserver")[0] == ["sweep", "my job.yaml", *over, *SETS]


def test_bisect_uses_the_jobs_own_range():
    job = replace(JOB, bisect=BisectDefaults(good=("v1",), bad="v2"))
    assert commands("torch-illegal-access", job) == [["bisect", "--job", "my job.yaml", *SETS]]
    assert commands("glog-check")[0][:5] == ["bisect", "--good", "GOOD_COMMIT", "--bad", "HEAD"]


def test_no_advice_where_it_would_be_a_guess():
    assert advise(read_log(LOGS / "torch-spawn.log"), JOB) is None
    assert advise(make_failure("exit", "Exited with code 3"), JOB) is None
    two_sizes = replace(JOB, env={"ROWS": "9", "DIM": "8"})
    assert advise(read_log(LOGS / "paddle2-out-of-memory.log"), two_sizes) is None


def test_suggested_placement_is_a_valid_override(tmp_path):
    import bireme

    path = tmp_path / "job.yaml"
    path.write_text("roles: {worker: {command: train, resources: {gpus: 1}}}")
    [[_, file, _, override]] = commands("glog-interleaved", bireme.load(path), role="worker")
    assert bireme.load(file, set=[override]).roles["worker"].placement == {"*embedding*": "cpu"}
