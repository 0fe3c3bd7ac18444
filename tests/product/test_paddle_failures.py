"""Who is blamed when the real Paddle job fails."""

import os
import signal
from pathlib import Path

from support import paddle_job
from support.cli import write_job
from support.processes import marked


def fed_by_hand(counts):
    """The job's program, with `executor.run` on batches that have these numbers of labels."""
    loop = (
        f"for count in {counts}: executor.run(feed={{"
        "**{slot.name: np.ones((64, 1), 'int64') for slot in inputs[:-1]},"
        "'label': np.ones((count, 1), 'float32')})"
    )
    line = "executor.train_from_dataset(paddle.static.default_main_program(), dataset)"
    return paddle_job.edited(paddle_job.SCRIPT.read_text(), (line, loop))


def job_of(folder, python, program, steps):
    role = {"replicas": 2, "command": [str(python), "ctr.py"]}
    env = {"STEPS": steps, "MARK": folder.name}
    job = write_job(
        folder,
        {
            "framework": "paddle",
            "roles": {"pserver": role, "trainer": role},
            "env": env,
            "timeout": 240,
        },
    )
    (folder / "ctr.py").write_text(program)
    return job


def test_a_segfaulted_pserver_is_blamed_although_its_trainers_hang(bireme, tmp_path, paddle_python):
    # A trainer that feeds by hand never notices that its pserver is gone.
    program = fed_by_hand([64])
    process = bireme.start("run", job_of(tmp_path, paddle_python, program, 10**6), "--json")
    assert any("step 50 loss" in line for line in process.stderr)
    for pid in marked(tmp_path.name):
        environ = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
        if {b"BIREME_ROLE=pserver", b"BIREME_INDEX=1"} <= set(environ):
            os.kill(pid, signal.SIGSEGV)
    result = bireme.finish(process, code=1).json
    failure = result["failure"]
    assert (failure["role"], failure["index"], failure["signal"]) == ("pserver", 1, "SIGSEGV")
    assert [replica["stopped"] for replica in result["replicas"]] == [True, False, True, True]


def test_a_shape_error_is_blamed_although_the_teardown_crashes(bireme, tmp_path, paddle_python):
    # Good batches leave pushes in flight, on which the teardown trips.
    program = fed_by_hand([64] * 20 + [61])
    result = bireme.run(job_of(tmp_path, paddle_python, program, 100), code=1)
    failure = result["failure"]
    assert (failure["role"], failure["location"]) == ("trainer", "multiary.cc:3539")
    assert "Input(Label)" in failure["message"]
    assert result["replicas"][2 + failure["index"]]["signal"] == "SIGSEGV"


def test_pservers_that_nobody_told_to_end_are_stopped_quietly(bireme, tmp_path, paddle_python):
    # Paddle answers SIGTERM with a C++ traceback and "FatalError".
    edit = ("fleet.stop_worker()", "os._exit(0)")
    program = paddle_job.edited(paddle_job.SCRIPT.read_text(), edit)
    result = bireme.run(job_of(tmp_path, paddle_python, program, 20))
    assert [replica["stopped"] for replica in result["replicas"]] == [True, True, False, False]
    assert "FatalError" in Path(result["replicas"][0]["log"]).read_text()
    assert result["warnings"] == []
