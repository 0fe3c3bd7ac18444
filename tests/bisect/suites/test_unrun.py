"""Verdicts on the runs of real test runners, at commits that skip, move or change the test."""

from dataclasses import replace

import pytest

from bireme_bisect.bisection.checks import suites as suite_check
from bireme_bisect.bisection.result import BisectResult, Culprit
from support.suites import PYTEST, PYTHON, UNITTEST

ID = "test_a.py::test_rows"
OTHER = "def test_other():\n    pass\n"
EARLY = "def test_early():\n    assert None\n"


def suite(rows=2, *, before="", name="test_rows", file="test_a.py", check="== 3"):
    """The test passes where there are 3 rows."""
    test = f"import pytest, lib\n{before}def {name}():\n    assert lib.rows(10) {check}\n{OTHER}"
    return {"lib.py": f"import os\ndef rows(total):\n    return {rows}\n", file: test}


def units(rows=2, *, mark="", owner="T", name="test_rows", file="test_a.py", more="", check=3):
    test = (
        f"import unittest, lib\nclass {owner}(unittest.TestCase):\n{more}"
        f"    {mark}\n    def {name}(self):\n        self.assertEqual(lib.rows(10), {check})\n"
        "    def test_other(self): pass\n"
    )
    return {**suite(rows, file=file), file: test}


def history(bench, command, commits, **options):
    for at, files in commits.items():
        bench.run(at, files, command, **options)
    return bench.verdicts()


def check(bench, culprit=None, parent=None, reason=None, **flags):
    culprits = (Culprit(1.0, commit=culprit),) if culprit else ()
    result = BisectResult("id", "job", "finished", "", culprits=culprits, reason=reason)
    judged, target, rules = bench.judged(**flags), bench.target(**flags), bench.rules(**flags)
    return suite_check.tests_check(judged, target, rules, result, {culprit: [parent]})


def test_a_test_that_did_not_run_is_no_pass(bench):
    commits = {
        "bad": suite(),
        "good": suite(3),
        "skipped": suite(before="@pytest.mark.skip(reason='fails in CI')\n"),
        "xfailed": suite(before="@pytest.mark.xfail\n"),
        "deselected": suite(before="@pytest.mark.slow\n"),
        "module": suite(before="pytest.importorskip('gpu')\n") | {"test_b.py": OTHER},
        "deleted": suite() | {"test_a.py": OTHER},
        "uncollected": suite() | {"test_b.py": "import absent_module"},
        "cut off": suite(before=EARLY),
        "xpassed": suite(3, before="@pytest.mark.xfail(strict=True)\n"),
        "passes first": suite(3) | {"test_b.py": EARLY},
    }
    verdicts = history(bench, f"{PYTEST} -x -m 'not slow'", commits)
    assert verdicts.pop("module").startswith(f"{ID} was skipped (could not import 'gpu'")
    assert "test_b.py failed first" in verdicts.pop("uncollected")
    assert "test_a.py::test_early failed first, and -x" in verdicts.pop("cut off")
    assert "--pin" in verdicts.pop("deleted")
    assert verdicts == {
        "bad": "fail",
        "good": "pass",
        "skipped": f"{ID} was skipped (fails in CI)",
        "xfailed": f"{ID} is marked as expected to fail",
        "deselected": f"{ID} was deselected",
        "xpassed": "pass",
        "passes first": "pass",
    }
    for flags in ({"any_failure": True}, {"every_change": True}, {"match": True}):
        bench.trials[0] = replace(bench.trials[0], matched=True)
        again = bench.verdicts(**flags)
        assert (again["bad"], again["good"]) == ("fail", "pass")
        assert all(again[at].startswith(ID) for at in ("skipped", "xfailed", "module", "deleted"))


def test_unittest_is_held_to_the_same(bench):
    early = "    def test_early(self): self.fail()\n"
    commits = {
        "bad": units(),
        "good": units(3),
        "skipped": units(mark="@unittest.skip('later')"),
        "xfailed": units(mark="@unittest.expectedFailure"),
        "cut off": units(more=early),
        "no fixture": units(more="    setUpClass = classmethod(lambda cls: 1 / 0)\n"),
    }
    verdicts = history(bench, f"{UNITTEST} -f", commits)
    assert (verdicts.pop("bad"), verdicts.pop("good")) == ("fail", "pass")
    assert all(why.startswith("test_a.T.test_rows ") for why in verdicts.values())
    assert "test_early failed first, and --failfast" in verdicts["cut off"]
    assert "ZeroDivisionError" in verdicts["no fixture"]


def test_a_test_keeps_its_identity_and_its_failure(bench):
    moved = {"file": "test_b.py", "owner": "Shards", "name": "test_uneven"}
    early = "    def test_early(self): self.fail()\n"
    commits = {
        "bad": units(more=early, **moved),
        "good": units(3, more=early),
        "moved": units(file="test_c.py"),
        "renamed": units(1, name="test_split"),
        "edited": units(3, name="test_split", check="1 + 2"),
        "second bug": units("os.missing", more=early),
        "namesake": units(3, check="lib.rows(0)", **moved | {"file": "test_d.py"}),
    }
    verdicts = history(bench, UNITTEST, commits)
    assert "test_rows failed: AttributeError" in verdicts.pop("second bug")
    assert "not among the tests" in verdicts.pop("namesake")
    assert verdicts == {
        "bad": "fail",
        "good": "pass",
        "moved": "fail",
        "renamed": "fail",
        "edited": "pass",
    }
    assert bench.target().failure.message.startswith("test_b.Shards.test_uneven failed")


def test_a_rename_is_no_change_to_all(bench):
    history(bench, UNITTEST, {"bad": units(name="test_new"), "before": units(), "good": units(3)})
    bad, before, _ = bench.judged(every_change=True)
    assert bad.trial.failure.signature != before.trial.failure.signature
    assert bad.label == before.label


def test_a_twin_that_runs_beside_the_test_does_not_stand_in_for_it(bench):
    twin = {"test_b.py": units()["test_a.py"].replace("unittest, lib", "unittest, good as lib")}
    twin["good.py"] = units(3)["lib.py"]
    commits = {"bad": units() | twin, "gone": units() | twin | {"test_a.py": ""}}
    assert "not among the tests" in history(bench, UNITTEST, commits)["gone"]


def test_a_parametrised_case_is_known_by_its_values(bench):
    def cases(rows, values, ids=None):
        test = f"@pytest.mark.parametrize('c', {values}, ids={ids})\ndef test_rows(c):\n"
        test += "    assert lib.rows(1) >= c[0]\n"
        return suite(rows) | {"test_a.py": f"import pytest, lib\n{test}"}

    commits = {
        "bad": cases(2, [[3]]),
        "good": cases(3, [[3]], ["three"]),
        "shifted": cases(2, [[1], [3]]),
    }
    assert history(bench, PYTEST, commits) == {"bad": "fail", "good": "pass", "shifted": "fail"}


def test_a_crash_is_not_cured_by_skipping_its_test(bench):
    crash = "__import__('ctypes').string_at(0)"
    commits = {
        "bad": units(crash),
        "good": units(3),
        "skipped": units(crash, mark="@unittest.skip('crashes')"),
        "leaves": units("os._exit(0)"),
    }
    assert history(bench, UNITTEST, commits) == {
        "bad": "fail",
        "good": "pass",
        "skipped": "test_a.T.test_rows was skipped (crashes)",
        "leaves": "test_a.T.test_rows did not finish: the run ended during it",
    }


def test_a_file_that_cannot_be_collected_is_followed_too(bench):
    broken = {"lib.py": "import absent_module"}
    commits = {
        "bad": suite(file="test_b.py") | broken,
        "good": suite(3),
        "moved": suite() | broken,
        "ignored": suite() | broken | {"conftest.py": "collect_ignore = ['test_a.py']"},
    }
    commits["ignored"]["test_c.py"] = OTHER
    verdicts = history(bench, PYTEST, commits)
    assert "not among the tests" in verdicts.pop("ignored")
    assert verdicts == {"bad": "fail", "good": "pass", "moved": "fail"}


def test_a_command_that_only_collects_needs_no_test_to_run(bench):
    commits = {"bad": suite() | {"lib.py": "import absent_module"}, "good": suite()}
    assert history(bench, f"{PYTEST} --collect-only", commits) == {"bad": "fail", "good": "pass"}


@pytest.mark.parametrize("files", [{}, units(name="test_old")])
def test_a_test_that_unittest_cannot_find_is_not_the_failure_that_was_fixed(bench, files):
    assert bench.run("bad", files, f"{UNITTEST} test_a.T.test_rows").failure.kind == "no_tests"
    assert bench.target(fix=True) is None


def test_a_pass_in_one_replica_does_not_cover_a_skip_in_another(bench):
    commands = f"{UNITTEST}", f"RANK=1 {UNITTEST}"
    skip = "@unittest.skipIf(lib.os.getenv('RANK'), 'hangs')"
    bench.run("bad", units("2 if os.getenv('RANK') else 3"), *commands)
    bench.run("skipped", units(3, mark=skip), *commands)
    bench.run("alone", units(3), commands[0])
    assert "left out of another" in bench.verdicts()["alone"]
    assert "left out of another" in bench.verdicts()["skipped"]


def test_a_run_of_no_test_is_no_pass_and_no_measurement(bench):
    files = units(mark="@unittest.skip('no GPU')")
    trial = bench.run("bad", files, f"{UNITTEST} -k rows; true")
    bench.trials = [replace(trial, value=0.1)]
    why = "no test ran: test_a.T.test_rows was skipped (no GPU)"
    assert bench.verdicts() == bench.verdicts(metric=True) == {"bad": why}
    found = check(bench, reason="untestable_end")
    assert found.state == "failed" and why in found.detail


@pytest.mark.parametrize("runner", [f"PYTHONPATH=. {PYTEST}", f"{PYTHON} -E -m unittest"])
def test_without_our_hooks_the_printed_summary_is_read(bench, runner):
    commits = {"bad": units(), "good": units(3), "skipped": units(mark="@unittest.skip('no')")}
    early = "    def test_early(self): self.fail()\n"
    verdicts = history(bench, runner, commits | {"second bug": units("os.x", more=early)})
    assert verdicts.pop("second bug") not in ("pass", "fail")
    assert "test_rows may not have run" in verdicts.pop("skipped")
    assert verdicts == {"bad": "fail", "good": "pass"}
    found = check(bench, "bad", "good")
    assert found.state == "unchecked" and "1 of the 1 passes" in found.detail


def test_a_verbose_summary_confirms_a_pass(bench):
    history(bench, f"{PYTHON} -E -m unittest -v", {"bad": units(), "good": units(3)})
    assert check(bench, "bad", "good").state == "ok"


def test_the_check_doubts_a_culprit_that_edits_the_test_or_follows_a_commit_without_it(bench):
    commits = {
        "bad": units(),
        "good": units(3),
        "weakened": units(check=2),
        "lacks": units() | {"test_a.py": units(name="x")["test_a.py"]},
    }
    history(bench, UNITTEST, commits)
    assert check(bench, "bad", "good").state == "ok"
    for parent, words in [("weakened", "edits test_a.T.test_rows"), ("lacks", "--pin")]:
        found = check(bench, "bad", parent)
        assert found.state == "unchecked" and words in found.detail


def test_the_check_doubts_a_test_that_is_known_by_its_name_alone(bench):
    for at, owner, news in [("bad", "New", "<failure/>"), ("good", "Old", "")]:
        case = f"<testcase classname='{owner}' name='rows'>{news}</testcase>"
        command = f"cp r $BIREME_OUTPUT/r.xml; exit {int(bool(news))}"
        bench.run(at, {"r": f"<testsuite>{case}</testsuite>"}, command)
    found = check(bench, "bad", "good")
    assert found.state == "unchecked" and "Old::rows was taken to be New::rows" in found.detail


def test_the_check_says_when_exit_codes_were_all_there_was(bench):
    bench.run("bad", {}, "false")
    bench.run("good", {}, "true")
    found = check(bench, "bad", "good")
    assert found.state == "ok" and "exit code" in found.detail


def test_runs_of_an_earlier_release_are_judged_by_exit_code_beside_new_ones(bench):
    skipped = units(mark="@unittest.skip('no')")
    history(bench, UNITTEST, {"bad": units(), "old": skipped, "new": skipped})
    bench.trials[:2] = [replace(trial, report=None) for trial in bench.trials[:2]]
    assert bench.verdicts() == {
        "bad": "fail",
        "old": "pass",
        "new": "test_a.T.test_rows was skipped (no)",
    }


def test_the_passes_of_a_commit_that_hides_its_failures_do_not_count(bench):
    marked = "@pytest.mark.xfail\n"
    history(bench, PYTEST, {"bad": suite(), "good": suite(3)})
    assert history(bench, PYTEST, {"flaky": suite(3, before=marked)})["flaky"] == "pass"
    history(bench, PYTEST, {"flaky": suite(before=marked)})
    assert [j.unrun for j in bench.judged() if j.trial.at == "flaky"] == [True, True]


def test_a_summary_in_which_only_a_known_other_test_fails_is_a_pass(bench):
    other = "    def test_label(self): raise KeyError\n"
    commits = {
        "bad": units(),
        "good": units(3),
        "both": units(more=other),
        "other": units(3, more=other),
        "renamed": units(name="test_count", check=7),
    }
    verdicts = history(bench, UNITTEST, commits, watched=False)
    assert (verdicts["both"], verdicts["other"]) == ("fail", "pass")
    assert verdicts["renamed"] != "pass"


def test_passes_that_leave_tests_out_clear_no_commit_of_a_failure_that_was_never_seen(bench):
    history(bench, PYTEST, {"good": suite(3), "late": suite(before="@pytest.mark.skip\n")})
    result = BisectResult("id", "job", "finished", "", outcome="ambiguous", reason="skips")
    found = suite_check.tests_check(bench.judged(), None, bench.rules(), result, {})
    assert found.state == "failed" and "late passed with tests left out" in found.detail
