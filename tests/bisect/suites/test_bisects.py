"""Whole bisects over histories that skip and move their test."""

import sys

RANGE = ("--good", "c0", "--bad", "c9", "--deterministic")
SKIP = "    @unittest.skip('fails in CI')\n"


def files(*, broken, skipped=False, file="test_a.py", name="test_rows"):
    test = f"import unittest, lib\nclass T(unittest.TestCase):\n{SKIP * skipped}"
    test += f"    def {name}(self):\n        self.assertEqual(lib.ROWS, 3)\n"
    return {"lib.py": f"ROWS = {3 - broken}\n", file: test + "    def test_other(self): pass\n"}


def check(result):
    return next(check for check in result["checks"] if check["name"] == "tests")


def test_a_test_is_followed_through_a_skip_and_a_move(repo, bisect):
    moved = {"file": "test_b.py", "name": "test_uneven"}
    repo.line(10, lambda n: files(broken=n >= 2, skipped=4 <= n < 8, **(moved if n >= 6 else {})))
    result = bisect(*RANGE, "--", sys.executable, "-m", "pytest", "-q")
    assert [culprit["commit"] for culprit in result["culprits"]] == [repo["c2"]]
    assert "was skipped (fails in CI)" in str(result["other_failures"])
    assert check(result)["state"] == "ok"


def test_a_commit_that_skips_the_test_is_not_its_fix(repo, bisect):
    repo.line(4, lambda n: files(broken=True, skipped=n == 3))
    ends = ("--broken", "c0", "--fixed", "c3", "--deterministic")
    result = bisect(*ends, "--", sys.executable, "-m", "unittest", code=1)
    assert not result["culprits"] and "test_rows was skipped" in result["message"]
    assert check(result)["state"] == "failed"


def test_the_commit_that_adds_a_failing_test_is_not_blamed(repo, bisect):
    repo.line(3, lambda n: files(broken=True, name="test_rows" if n else "helper"))
    ends = ("--good", "c0", "--bad", "c2", "--deterministic")
    result = bisect(*ends, "--", sys.executable, "-m", "unittest", code=1)
    assert not result["culprits"] and "--pin" in result["message"]
    assert check(result)["state"] == "failed"


def test_an_end_that_is_cut_off_is_told_from_one_that_fails_the_test(repo, bisect):
    repo.line(3, lambda n: files(broken=n == 2) | {"test_0.py": f"def test_0(): assert {n}\n"})
    ends = ("--good", "c0", "--bad", "c2", "--deterministic")
    result = bisect(*ends, "--", sys.executable, "-m", "pytest", "-x", code=1)
    assert "cannot be tested: test_a.py::T::test_rows did not run" in result["message"]
    assert "Leave that flag out" in result["message"] and "--all" not in result["hint"]


def test_a_junit_report_is_found_where_the_run_wrote_it(repo, bisect):
    def tree(n):
        news = "<skipped/>" if 4 <= n < 8 else "<failure message='2 rows'/>" * (n >= 2)
        report = (
            f"<testsuite><testcase name='rows'>{news}</testcase><testcase name='b'/></testsuite>"
        )
        return {"t.sh": f'echo "{report}" > r.xml\n! grep -q failure r.xml\n'}

    repo.line(10, tree)
    result = bisect(*RANGE, "--", "sh", "t.sh")
    assert [culprit["commit"] for culprit in result["culprits"]] == [repo["c2"]]
    assert result["failure"]["tests"] == ["rows"]
