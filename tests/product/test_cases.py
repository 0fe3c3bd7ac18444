"""Each case of configs/cases, as docs/cases.md runs it."""

import re
import shutil
import subprocess
import sys

from support import ROOT

CASES = ROOT / "configs" / "cases"


def history(case, folder):
    subprocess.run([sys.executable, CASES / "history.py", case, folder], check=True)
    return folder


def sweep(bireme, case, *overs, repeat):
    # The cluster declares more CPUs than the machine may have.
    words = ["-j", 2, *(word for over in overs for word in ("--over", over))]
    result = bireme(
        "sweep", CASES / case / "job.yaml", *words, "--repeat", repeat, "--json", code=0
    )
    (finding,) = result.json["findings"]
    assert finding["separation"]["supported"] and finding["separation"]["exact"]
    return finding


def bisect(bireme, case, *words):
    return bireme("bisect", "--job", CASES / case / "job.yaml", *words, "--json", code=0).json


def test_the_embeddings_place_matters_and_the_cards_and_batch_do_not(bireme):
    overs = ("env.CARDS=2,8", "env.BATCH=64,256", "env.EMBEDDING=gpu,cpu")
    finding = sweep(bireme, "embedding-on-gpu", *overs, repeat=2)
    assert finding["separation"]["where"] == [{"env.EMBEDDING": ["gpu"]}]
    assert finding["failure"]["kind"] == "cuda_illegal_access"
    assert finding["failure"]["message"].count("illegal memory access") == 1


def test_the_block_that_keeps_the_embedding_on_the_cpu_cures_the_job(bireme, tmp_path):
    job = shutil.copytree(CASES / "embedding-on-gpu", tmp_path / "case") / "job.yaml"
    done = bireme("bisect", "--job", job, "--over", "placement", "--deterministic", code=0)
    assert done.stdout.startswith("Keep on the CPU: embedding\n")
    block = done.stdout.split("\n\n")[1]
    assert f"\n{block}\n" in (CASES.parents[1] / "docs/cases.md").read_text()
    job.write_text(job.read_text() + block.removeprefix("roles:\n  trainer:\n"))
    assert bireme.run(job)["state"] == "succeeded"


def test_a_crash_in_some_runs_is_traced_to_its_commit(bireme, tmp_path):
    repo = history("late-crash", tmp_path)
    # The crash is truly random, so the default confidence would fail this test now and then.
    sure = ["--trust-failures", "--confidence", 0.9999]
    result = bisect(bireme, "late-crash", "--repo", repo, *sure, "--verify-revert")
    (culprit,) = result["culprits"]
    assert culprit["details"]["subject"] == "Multiply by the reciprocal in concat"
    assert result["revert"]["outcome"] == "cured"
    assert "`concat.py` **in the stack**" in bireme("report", result["id"], code=0).stdout


def test_a_segfault_then_another_error_then_health_is_two_changes(bireme, tmp_path):
    result = bisect(bireme, "lone-trainer", "--repo", history("lone-trainer", tmp_path))
    first, second = result["culprits"]
    assert first["details"]["subject"].startswith("Copy a request")
    assert (first["before"]["signal"], first["before"]["role"]) == ("SIGSEGV", "pserver")
    assert "learning rate" in first["after"]["message"]
    assert second["details"]["subject"].endswith("decayed learning rate")
    assert (second["before"]["signature"], second["after"]) == (first["after"]["signature"], None)
    report = bireme("report", result["id"], code=0).stdout
    assert all(f"## {part} of 2" in report for part in ("Change 1", "Change 2", "Failure 2"))
    assert re.search(
        r"\| 1 with failure 1 \| 0% \| 10 .*\n.*\| 1 with failure 2 \| 100% \| 11 ", report
    )


def test_one_trainer_with_one_pserver_is_singled_out(bireme):
    overs = ("roles.trainer.replicas=1,2", "roles.pserver.replicas=1,2")
    finding = sweep(bireme, "lone-trainer", *overs, repeat=3)
    assert finding["separation"]["where"] == [
        {"roles.trainer.replicas": ["1"], "roles.pserver.replicas": ["1"]}
    ]
    assert finding["failure"]["role"] == "pserver"


def test_one_build_fails_and_only_on_some_data(bireme):
    overs = ("setup.env.BUILD=release,debug", "env.EMPTY_SLOTS=0,14")
    finding = sweep(bireme, "two-builds", *overs, repeat=3)
    assert finding["separation"]["where"] == [
        {"setup.env.BUILD": ["debug"], "env.EMPTY_SLOTS": ["14"]}
    ]


def test_the_size_limit_is_found_exactly_in_16_runs(bireme):
    result = bisect(bireme, "size-limit")
    (culprit,) = result["culprits"]
    assert int(culprit["previous"]) ** 3 < 2**31 <= int(culprit["value"]) ** 3
    assert int(culprit["value"]) - int(culprit["previous"]) == 1
    assert result["runs"] <= 16
    assert bireme("report", result["id"]).stdout.startswith("# First failing value: env.SIZE=1291")
    bireme.run(CASES / "size-limit" / "job.yaml", "--set", "env.RIGHT=dense")
