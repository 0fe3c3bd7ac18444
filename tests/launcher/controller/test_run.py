"""What a replica gets, and what comes back."""

import json
import os
import pty
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import write_job


def one(command, **keys):
    return {"roles": {"trainer": {"command": command}}, **keys}


def logs(result):
    return {f"{r['role']}.{r['index']}": Path(r["log"]).read_text() for r in result["replicas"]}


def variables(text):
    return dict(line.split("=", 1) for line in text.splitlines() if "=" in line)


def test_the_starter_job_trains(bireme, tmp_path):
    bireme("init", tmp_path, code=0)
    done = bireme("run", tmp_path / "job.yaml", code=0)
    assert "trainer.1 | step" in done.stdout
    assert "succeeded" in done.stdout
    result = bireme("status", "last", "--json", code=0).json
    assert result["metrics"]["loss"] < 0.1
    assert [replica["stopped"] for replica in result["replicas"]] == [True, False, False]


def test_each_replica_has_its_own_gpus_and_port(bireme, tmp_path):
    roles = {
        "pserver": {"replicas": 2, "command": "env; touch up$BIREME_INDEX; sleep 100"},
        "trainer": {
            "replicas": 3,
            "command": "env; until [ -e up0 -a -e up1 ]; do sleep 0.05; done",
            "resources": {"gpus": 2, "cpus": 3},
        },
    }
    result = bireme.run(write_job(tmp_path, {"roles": roles}), env={"INHERITED": "yes"})
    seen = {name: variables(text) for name, text in logs(result).items()}
    trainers = [seen[f"trainer.{index}"] for index in range(3)]
    assert [env["CUDA_VISIBLE_DEVICES"] for env in trainers] == ["0,1", "2,3", "4,5"]
    assert seen["pserver.0"]["CUDA_VISIBLE_DEVICES"] == ""
    assert len({env["BIREME_PORT"] for env in seen.values()}) == 5
    ports = [seen[f"pserver.{index}"]["BIREME_PORT"] for index in range(2)]
    assert trainers[2]["BIREME_ENDPOINTS_PSERVER"] == ",".join(f"127.0.0.1:{p}" for p in ports)
    assert (trainers[1]["OMP_NUM_THREADS"], trainers[1]["INHERITED"]) == ("3", "yes")
    assert not [name for name in trainers[0] if name.startswith("RAY_") and name not in os.environ]
    stored = b"".join(p.read_bytes() for p in Path(result["folder"]).glob("*.json*"))
    assert b"INHERITED" not in stored


def test_the_callers_gpus_are_honoured_by_a_cluster_that_is_up(bireme, tmp_path):
    job = write_job(tmp_path, one("echo $CUDA_VISIBLE_DEVICES"))
    mine = {"CUDA_VISIBLE_DEVICES": "6,3"}
    assert logs(bireme.run(job, env=mine))["trainer.0"] == "6,3\n"
    two = bireme.run(job, "--set", "roles.trainer.resources.gpus=2", env=mine)
    assert two["replicas"][0]["gpus"] == ["6", "3"]
    refused = bireme.run(job, "--set", "roles.trainer.resources.gpus=3", env=mine, code=3)
    assert "has 2" in refused["error"]["message"]


def test_fractions_share_a_gpu(bireme, tmp_path):
    role = {"replicas": 3, "command": "true", "resources": {"gpus": 0.5}}
    result = bireme.run(write_job(tmp_path, {"roles": {"trainer": role}}))
    assert [replica["gpus"] for replica in result["replicas"]] == [["0"], ["0"], ["1"]]


def test_a_replica_runs_as_it_would_from_the_callers_shell(bireme, tmp_path):
    command = (
        "grep -E 'Sig(Blk|Ign)' /proc/self/status; nice; umask; ulimit -n; "
        "cat /proc/self/oom_score_adj"
    )

    def habits():
        os.umask(0o027)
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (777, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
        )

    result = bireme.run(write_job(tmp_path, one(command)), preexec_fn=habits)
    by_hand = subprocess.run(
        ["bash", "-c", command], preexec_fn=habits, capture_output=True, text=True
    )
    lines = logs(result)["trainer.0"].splitlines()
    assert [int(line.split()[1], 16) & 0x7FFFFFFF for line in lines[:2]] == [0, 0]
    assert lines[2:] == by_hand.stdout.splitlines()[2:]


@pytest.mark.parametrize(
    ("command", "exit_code", "signal", "kind"),
    [
        ("exit 7", 7, None, "exit"),
        ("kill -SEGV $$", 139, "SIGSEGV", "signal"),
        ("sh -c 'kill -KILL $$'; exit $?", 137, "SIGKILL", "signal"),
        (["python", "-c", "1 / 0"], 1, None, "exception"),
        (["no-such-program"], 127, None, "exit"),
    ],
)
def test_the_exit_code_tells_the_truth(bireme, tmp_path, command, exit_code, signal, kind):
    result = bireme.run(write_job(tmp_path, one(command)), code=1)
    (replica,) = result["replicas"]
    assert (result["state"], replica["exit_code"], replica["signal"]) == (
        "failed",
        exit_code,
        signal,
    )
    assert (result["failure"]["kind"], result["failure"]["log"]) == (kind, replica["log"])


def test_metrics_are_the_mean_of_last_values_and_expect_checks_each_replica(bireme, tmp_path):
    command = r"echo loss: 9; printf 'loss: 5\rloss: 0.%s,' $((BIREME_INDEX * 4 + 2))"
    roles = {"trainer": {"replicas": 2, "command": command}}
    job = write_job(tmp_path, {"roles": roles, "metrics": {"loss": r"loss: (\S+)"}})
    result = bireme.run(job, "--set", "expect.loss=< 0.5", code=1)
    assert result["metrics"]["loss"] == pytest.approx(0.4)
    assert (result["failure"]["kind"], result["failure"]["index"]) == ("expectation", 1)
    assert result["metrics"]["duration"] > 0
    unreported = bireme.run(job, "--set", "expect.auc=> 0.5", code=1)
    assert "no replica reported" in unreported["failure"]["message"]


def test_nan_misses_every_expectation_and_is_valid_json(bireme, tmp_path):
    job = one("echo loss nan", metrics={"loss": r"loss (\S+)"}, expect={"loss": "!= 1"})
    result = bireme.run(write_job(tmp_path, job), code=1)
    assert (result["metrics"]["loss"], result["failure"]["kind"]) == ("nan", "expectation")


def test_peak_memory_sees_a_grandchild(bireme, tmp_path):
    result = bireme.run(write_job(tmp_path, one("python -c 'b\"x\" * 300_000_000' && true")))
    assert 300e6 < result["metrics"]["peak_memory"] < 400e6


def test_secrets_reach_replicas_and_nothing_stored(bireme, tmp_path):
    secret = "hf_s3cr3t-value"
    script = 'test "$TOKEN" = "$(cat expected)" || exit 9; echo "Error: $TOKEN"; '
    script += 'printf "${TOKEN:0:5}"; sleep 0.2; echo "${TOKEN:5}"; exit 1'
    (tmp_path / "expected").write_text(secret)
    job = write_job(tmp_path, one(script, secrets=["TOKEN"], setup="echo $TOKEN"))
    done = bireme("run", job, "--json", env={"TOKEN": secret}, code=1)
    assert logs(done.json)["trainer.0"] == "Error: ***\n***\n"
    dry = bireme("run", job, "--dry-run", env={"TOKEN": secret}, code=0)
    assert secret not in done.output + dry.output
    assert not [
        p for p in bireme.home.rglob("*") if p.is_file() and secret.encode() in p.read_bytes()
    ]
    assert "TOKEN" in bireme.run(job, code=2)["error"]["message"]
    pasted = bireme.run(job, "--set", f"env.URL=x:{secret}", env={"TOKEN": secret}, code=2)
    assert secret not in json.dumps(pasted)


def test_a_dry_run_starts_nothing_and_shows_what_a_run_gives(fresh_bireme, tmp_path):
    job = write_job(tmp_path, one("env", framework="torch", env={"V": "3.10"}))
    (planned,) = fresh_bireme.run(job, "--dry-run")["replicas"]
    assert not fresh_bireme("cluster", "status", "--json").json["running"]
    assert fresh_bireme("list", "--json").json["runs"] == []
    seen = variables(logs(fresh_bireme.run(job))["trainer.0"])
    differing = {name for name, value in planned["env"].items() if seen[name] != value}
    assert all("PORT" in name or "ENDPOINTS" in name or "RUN_ID" in name for name in differing)
    assert seen["V"] == "3.10"


def test_odd_paths_and_binary_output_lose_nothing(fresh_bireme, tmp_path):
    fresh_bireme.env["BIREME_HOME"] = str(tmp_path / ("状态 目录" + "x" * 100))
    folder = tmp_path / "我的 任务"
    job = write_job(folder, one("cat '数 据'; echo again > /dev/stderr", setup="true"))
    noise = bytes(range(256)) * 999 + b"\x1b]0;title\x07\x1b[2J"
    (folder / "数 据").write_bytes(noise)
    done = fresh_bireme("run", job, code=0)
    assert "\x1b" not in done.stdout
    log = fresh_bireme("status", "--json").json["replicas"][0]["log"]
    assert Path(log).read_bytes() == noise + b"again\n"


def test_a_gigabyte_with_no_newline_is_kept_and_floods_nothing(bireme, tmp_path):
    command = "head -c 1000000000 /dev/zero | tr '\\0' x; echo ' loss 0.5'; exit 1"
    process = bireme.start(
        "run", write_job(tmp_path, one(command, metrics={"loss": r"loss (\S+)"}))
    )
    out = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert bireme.finish(process, code=1) and "not shown" in out
    result = bireme("status", "--json").json
    assert os.path.getsize(result["replicas"][0]["log"]) == 1000000010
    assert result["metrics"]["loss"] == 0.5
    assert len(out) < 100e6
    # A child's figure starts from its parent's at the fork.
    assert usage.ru_maxrss < resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + 200_000
    bireme("rm", "last", code=0)


def test_output_is_unbuffered_and_a_progress_bar_moves(bireme, tmp_path):
    (tmp_path / "bar.py").write_text(
        "import os, time\n"
        "for n in (10, 20):\n"
        "    print(f'\\rat {n}%', end='')\n"
        "    while not os.path.exists(str(n)): time.sleep(0.02)\n"
    )
    ours, theirs = pty.openpty()
    process = bireme.start(
        "run", write_job(tmp_path, one("python bar.py", timeout=60)), stdout=theirs
    )
    os.close(theirs)
    screen = b""
    for step in ("10", "20"):
        while f"at {step}%".encode() not in screen:
            screen += os.read(ours, 4096)
        (tmp_path / step).touch()
    assert b"\n" not in screen.partition(b"at 10%")[2].partition(b"at 20%")[0]
    bireme.finish(process, code=0)
    os.close(ours)


@pytest.mark.parametrize("output", ["seq 100000", "true"])
def test_a_closed_pipe_does_not_end_or_fail_the_job(bireme, tmp_path, output):
    job = write_job(tmp_path, one(f"{output}; sleep 0.3; touch finished"))
    process = bireme.start("run", job)
    process.stdout.close()
    assert process.wait(60) == 0
    assert (process.stderr.read(), (tmp_path / "finished").exists()) == ("", True)


def test_the_users_own_sitecustomize_still_runs(bireme, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('theirs')")
    job = one("python -c 'import bireme_worker'", env={"PYTHONPATH": str(tmp_path)})
    assert logs(bireme.run(write_job(tmp_path, job)))["trainer.0"] == "theirs\n"


def test_python_runs_a_job_without_importing_ray(bireme, tmp_path):
    job = write_job(tmp_path, one("echo loss $N", metrics={"loss": r"loss (\S+)"}))
    script = (
        "import sys, bireme\n"
        f"result = bireme.run(bireme.load({str(job)!r}, set={{'env.N': 3}}))\n"
        "print(result.state, result.metrics['loss'], bireme.status(result.id) == result)\n"
        "print('ray' in sys.modules, all(getattr(bireme, name) for name in bireme.__all__))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], env=bireme.env, capture_output=True, text=True
    )
    assert done.stdout.split() == ["succeeded", "3.0", "True", "False", "True"], done.stderr


@pytest.mark.parametrize(
    "words", [["--help"], ["validate", "job.yaml"], ["list"], ["diagnose", "job.yaml"]]
)
def test_quick_commands_import_no_ray(bireme, tmp_path, words):
    write_job(tmp_path, one("true"))
    done = bireme(*words, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"}, code=0)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"ray", "numpy", "git"}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "--json"], "nothing to run"),
        (["run", "missing.yaml", "--json"], "missing.yaml"),
        (["run", "job.yaml", "--json", "--address", "ftp://127.0.0.1:8265"], "no address"),
        (["run", "job.yaml", "--json", "--repo", "."], "--commit"),
        (["status", "../..", "--json"], "nothing with the ID"),
        (["cluster", "up", "--idle", "soon", "--json"], "soon"),
    ],
)
def test_bad_input_exits_2_with_the_cause(bireme, tmp_path, words, cause):
    write_job(tmp_path, one("true"))
    assert cause in bireme(*words, cwd=tmp_path, code=2).json["error"]["message"]
