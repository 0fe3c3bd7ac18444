"""A bug of ours, wherever it strikes, is blamed neither on the job nor on the cluster."""

import re
import shutil

import pytest

from support import ROOT
from support.cli import write_job
from support.processes import wait_until_gone


@pytest.fixture
def with_bug(fresh_bireme, tmp_path):
    """The command, on a copy of the launcher in which one function raises."""
    copy = tmp_path / "copy/bireme_launcher"
    shutil.copytree(ROOT / "launcher/bireme_launcher", copy)
    fresh_bireme.env["PYTHONPATH"] = str(copy.parent)

    def plant(module, function):
        start = rf"(?m)^( *)def {function}\([^#]*?:\n"
        text, count = re.subn(start, r"\g<0>\1    1 / 0\n", (copy / module).read_text())
        assert count == 1
        (copy / module).write_text(text)
        return fresh_bireme

    return plant


@pytest.fixture
def job(tmp_path):
    roles = {"pserver": {"command": "sleep 1000"}, "trainer": {"command": "sleep 0.6"}}
    keys = {"max_restarts": 3, "env": {"MARK": tmp_path.name}, "roles": roles}
    return write_job(tmp_path / "job", keys)


@pytest.mark.parametrize(
    ("module", "function"),
    [
        ("controller/attempt.py", "_exited"),
        ("cluster/local/scheduler.py", "_start_agents"),
        ("node/environment.py", "compose"),
        ("node/outbox.py", "_pieces"),
        ("builds/node_builds.py", "build"),
        ("node/node_run.py", "_ending"),
        ("node/reaper.py", "stop"),
        ("node/farewell.py", "step"),
        ("controller/review.py", "warnings"),
    ],
)
def test_a_run_names_it_and_is_not_restarted(with_bug, job, tmp_path, module, function):
    bireme = with_bug(module, function)
    result = bireme.run(job, code=3, timeout=90)
    assert (result["state"], result["failure"]["kind"]) == ("failed", "internal_error")
    assert (result["cluster_fault"], result["restarts"]) == (False, 0)
    assert "bug in Bireme" in result["failure"]["message"]
    assert f"in {function}\n" in result["advice"]
    wait_until_gone(tmp_path.name)


def test_a_bisect_stops_and_learns_nothing_from_it(with_bug, job):
    bireme = with_bug("node/environment.py", "compose")
    error = bireme("bisect", "--job", job, "--over", "env.N=1..9", "--json", code=3).json["error"]
    assert "bug in Bireme: ZeroDivisionError" in error["message"]


def test_one_in_the_command_itself_is_named_too(with_bug):
    done = with_bug("store/entry.py", "find")("status", "--json", code=3)
    assert "bug in Bireme: ZeroDivisionError" in done.json["error"]["message"]
    assert "in find" in done.stderr


def test_one_in_measuring_does_not_cost_the_job(with_bug, job):
    wait = "until grep -q warned $BIREME_OUTPUT/../events.jsonl; do sleep 0.1; done"
    bireme = with_bug("node/replicas.py", "measure")
    (warning,) = bireme.run(job, "--set", f"roles.trainer.command={wait}", timeout=90)["warnings"]
    assert "no longer measured: this is a bug in Bireme" in warning


def test_one_after_the_job_has_failed_does_not_hide_why(with_bug, job):
    bireme = with_bug("controller/review.py", "warnings")
    result = bireme.run(job, "--set", "roles.trainer.command=exit 7", code=1)
    assert result["failure"]["message"] == "Exited with code 7"
    assert ["bug in Bireme" in warning for warning in result["warnings"]] == [True]


def test_one_in_cleaning_up_is_a_warning(with_bug, job):
    (warning,) = with_bug("builds/node_builds.py", "close").run(job, timeout=45)["warnings"]
    assert "could not clean up after the run: this is a bug in Bireme" in warning


@pytest.mark.parametrize(
    ("module", "function"), [("cluster/local/machine.py", "ledger"), ("node/agent.py", "__init__")]
)
def test_one_as_a_process_starts_is_named_too(with_bug, job, module, function):
    assert "bug in Bireme" in with_bug(module, function)("run", job, code=3).output


def test_a_job_that_spoils_its_report_file_is_not_our_bug(bireme, tmp_path):
    job = write_job(tmp_path, {"roles": {"t": {"command": "mkdir $BIREME_REPORT"}}})
    assert bireme.run(job)["state"] == "succeeded"


def test_a_daemon_gives_way_when_any_of_its_code_changes(with_bug, fresh_bireme):
    before = fresh_bireme("cluster", "up", "--json", code=0).json["pid"]
    assert fresh_bireme("cluster", "up", "--json", code=0).json["pid"] == before
    after = with_bug("store/entry.py", "child")("cluster", "up", "--json", code=0).json["pid"]
    assert after != before
