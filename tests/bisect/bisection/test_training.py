"""Bisects of real trainer/pserver jobs."""

import os
import shutil
import sys

import pytest

from support import ROOT, paddle_job

ENDS = ("--good", "c0", "--bad", "main")
SMALL = ("--set", "roles.pserver.replicas=1", "--set", "roles.trainer.replicas=1")


@pytest.mark.long
def test_a_planted_loss_regression(bisect, repo, tmp_path):
    template = ROOT / "jobs/bireme_jobs/jobfile/template"
    script = (template / "train.py").read_text()
    seeded, rate = 'random.Random(int(os.environ["BIREME_INDEX"]))', "LEARNING_RATE = 0.05"
    assert seeded in script and rate in script
    # Each run has other data, and every bisect the same runs.
    count = f"(runs := open({str(tmp_path / 'runs')!r}, 'ab')).write(b'.') + runs.tell()"
    script = script.replace(seeded, f"random.Random({count})")
    slow = script.replace(rate, "LEARNING_RATE = 0.014")
    job = (template / "job.yaml").read_text().replace("python3", f"{sys.executable} -S")
    repo.line(16, lambda i: {"job.yaml": job, "train.py": slow if i >= 10 else script})
    flags = ("--set", "env.STEPS=40", "--metric", "loss", "--confidence=0.999", *SMALL)
    (culprit,) = bisect(*ENDS, "--job", "job.yaml", *flags)["culprits"]
    assert culprit["commit"] == repo["c10"]
    # The job expects less than 0.05, and the runs that miss that give their value all the same.
    assert culprit["old"] < 0.05 < culprit["new"]


@pytest.mark.long
def test_a_commit_that_crashes_the_paddle_job(bisect, repo, paddle_python):
    script = paddle_job.SCRIPT.read_text()
    crashing = paddle_job.edited(script, paddle_job.FAILED_CHECK)
    job = paddle_job.JOB.read_text()
    # Paddle is installed already, so the job needs no setup.
    job = job[: job.index("\nsetup:")] + job[job.index("\nenv:") :]
    repo.line(5, lambda i: {"job.yaml": job, "ctr.py": crashing if i >= 2 else script})
    flags = (*SMALL, "--set", "env.STEPS=50", "--set", "expect.loss=< 1", "--deterministic")
    path = f"{os.path.dirname(paddle_python)}:{os.environ['PATH']}"
    result = bisect(*ENDS, "--job", "job.yaml", *flags, env={"PATH": path})
    (culprit,) = result["culprits"]
    assert culprit["commit"] == repo["c2"]
    assert (culprit["after"]["kind"], culprit["after"]["role"]) == ("check_failed", "trainer")
    assert "output_len" in culprit["after"]["message"]


# From 3.0.0 on, a trainer no longer waits for its pserver, and needs the old graph format asked
# for. The question is when the job stops working in spite of both.
WAIT_FOR_THE_PSERVER = (
    "    fleet.init_worker()\n",
    """\
    import socket, time
    host, port = os.environ["BIREME_ENDPOINTS_PSERVER"].split(":")
    while socket.socket().connect_ex((host, int(port))):
        time.sleep(0.2)
    fleet.init_worker()
""",
)


@pytest.mark.optional
@pytest.mark.timeout(3600)
def test_the_first_released_paddle_on_which_the_pserver_job_stops_working(bisect, tmp_path):
    if sys.version_info >= (3, 13):
        pytest.skip("Paddle 2.6.2 has no wheel for this Python")
    shutil.copytree(paddle_job.FOLDER, tmp_path / "job")
    script = tmp_path / "job/ctr.py"
    script.write_text(paddle_job.edited(script.read_text(), WAIT_FOR_THE_PSERVER))
    versions = "2.6.2,3.0.0,3.1.0,3.1.1,3.2.0,3.2.1,3.2.2,3.3.0,3.3.1"
    flags = ("--set", f"setup.env.PYTHON={sys.executable}", "--set", "env.FLAGS_enable_pir_api=0")
    result = bisect(
        *("--job", tmp_path / "job/job.yaml", *SMALL, *flags, "--deterministic", "--any-failure"),
        *("--over", f"setup.env.PADDLE_VERSION={versions}"),
        timeout=3500,
    )
    (culprit,) = result["culprits"]
    assert (culprit["previous"], culprit["value"]) == ("3.0.0", "3.1.0")
    assert "distributed_lookup_table" in culprit["after"]["message"]
