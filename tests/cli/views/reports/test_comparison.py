"""The curves of a culprit and its parent, and the other things that a search adds to a report."""

import dataclasses
import functools
import shutil
from pathlib import Path

import pytest

from bireme.reporting import page, report
from bireme.stored import read
from bireme_bisect.bisection.journal import BisectJournal
from bireme_launcher.store.entry import Entry
from support import made_up
from support.cli import write_job
from support.git import git

# Only the window sees the change: the last value is always 1.
PRINTS = """
for n in range(1, 3001):
    print(f"step {10 * n} loss", 1 if n == 3000 else n % 7 + GAP * (n >= 1500))
"""
# It dies once, and does some steps again.
CALLS = """
import os, pathlib, random, bireme_worker
gap, died = int(os.environ["GAP"]), pathlib.Path(os.environ["BIREME_OUTPUT"], "died")
again = died.exists()
for step in range(30, 100) if again else range(40):
    bireme_worker.log_metric("loss", random.Random(step).random() + (gap > 1) * (step >= 20), step)
died.touch()
raise SystemExit(not again)
"""


def test_a_bisect_by_a_window_reports_the_step_at_which_the_curves_part(bireme, tmp_path):
    repo = tmp_path / "project"
    repo.mkdir()
    run_git = functools.partial(git, repo)
    run_git("init", "-b", "main")
    commits = []
    for gap in (0, 0, 5, 5):
        (repo / "train.py").write_text(PRINTS.replace("GAP", str(gap)))
        run_git("add", "-A")
        run_git("commit", "--allow-empty", "-m", "Change")
        commits.append(run_git("rev-parse", "HEAD"))
    flags = ("--good", commits[0], "--bad", "main", "--metric", r"loss=loss (\S+)", "--json")
    words = ("--metric-window", "1401", "--", "python3", "-B", "train.py")
    found = bireme("bisect", *flags, *words, cwd=repo).json
    assert [culprit["commit"] for culprit in found["culprits"]] == [commits[2]]
    values = sorted({run["value"] for run in found["history"]})
    assert values == pytest.approx([4201 / 1401, 11_201 / 1401])

    def markdown():
        return bireme("report", found["id"], "--html", tmp_path / "a.html", "--json").json[
            "markdown"
        ]

    text = markdown()
    assert "the mean of the last 1,401 values of loss is 7.995 in place of 2.999" in text
    assert f"at {commits[2][:7]} and at its parent {commits[1][:7]} part at step 15,000." in text
    assert "they part at step 15,000</text>" in (tmp_path / "a.html").read_text()
    shutil.rmtree(repo)
    assert f"its parent {commits[1][:7]} part at step 15,000." in markdown()
    shutil.rmtree(Path(found["folder"], "runs"))
    assert "The curves" not in markdown()


def test_values_are_compared_with_the_previous_one_across_restarts(bireme, tmp_path):
    (tmp_path / "train.py").write_text(CALLS)
    roles = {"trainer": {"command": "python3 -B train.py"}}
    write_job(tmp_path, {"env": {"GAP": 0}, "max_restarts": 1, "roles": roles})
    flags = ("--over", "env.GAP=1,2", "--metric", "loss", "--metric-window", "100", "--json")
    found = bireme("bisect", "--job", "job.yaml", *flags, cwd=tmp_path).json
    (culprit,) = found["culprits"]
    assert culprit["new"] - culprit["old"] == pytest.approx(0.9)
    text = bireme("report", found["id"], "--json").json["markdown"]
    assert "The curves of loss at env.GAP=2 and at env.GAP=1 part at step 20." in text


def test_suspicions_are_told_and_a_cut_run_is_no_whole_pass(home):
    entry = Entry.find(made_up.bisect(4, 2))
    result = read(entry, False)
    culprit = dataclasses.replace(result.culprits[0], suspected=("it touches <b>.py", "--suspect"))
    runs = tuple(dataclasses.replace(r, cut_short=r.verdict == "pass") for r in result.history)
    BisectJournal(entry).write_result(
        dataclasses.replace(result, culprits=(culprit,), history=runs)
    )
    text, html = report(entry.id).markdown, page(entry.id)
    assert "**Suspected because:** it touches &lt;b&gt;.py; --suspect" in text
    assert "3 cut short before any failure" in text
    assert ": cut short before any failure (" in html
    assert "passed" not in text + html
