"""What real runners are made to report."""

import gzip
import re

import pytest

from support.suites import PYTEST, PYTHON, UNITTEST

KINDS = """
import os, subprocess, sys, unittest, pytest

@pytest.fixture
def broken():
    raise OSError("no server")

@pytest.fixture
def leaky():
    yield
    raise OSError("left open")

def test_passes(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr("builtins.open", None)
def test_fails():
    assert 1 + 1 == 3, "sums"
@pytest.mark.skip(reason="later")
def test_marked(): pass
def test_skips_itself(): pytest.importorskip("absent_module")
@pytest.mark.xfail
def test_xfails(): assert 0
@pytest.mark.xfail
def test_xpasses(): pass
@pytest.mark.xfail(strict=True)
def test_xpasses_strictly(): pass
def test_setup(broken): pass
def test_teardown(leaky): pass
def test_unwanted(): pass
def test_nests():
    assert pytest.main(["-p", "no:cacheprovider", "inner.py"]) == 1
    assert subprocess.run([sys.executable, "-m", "unittest", "inner"]).returncode == 1
"""
INNER = "import unittest\nclass Inner(unittest.TestCase):\n    def test_in(self): self.fail()\n"
SUITE = {
    "test_k.py": KINDS,
    "inner.py": INNER,
    "test_gpu.py": "import pytest\npytest.importorskip('absent_module')\n",
    "test_lost.py": "import absent_module\n",
}
UNITS = """
import unittest, inner

class T(unittest.TestCase):
    def test_passes(self): pass
    def test_fails(self):
        self.assertEqual(2, 3)
    @unittest.skip("later")
    def test_marked(self): pass
    @unittest.expectedFailure
    def test_xfails(self): self.fail()
    @unittest.expectedFailure
    def test_xpasses(self): pass
    def test_parts(self):
        for n in (1, 2):
            with self.subTest(n=n):
                self.assertEqual(n, 1)
    def test_nests(self):
        inner.Inner("test_in").run(unittest.TestResult())

class Gpu(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise unittest.SkipTest("no GPU")
    def test_a(self): pass
"""


def outcomes(report):
    return {name: case.outcome for name, case in report.cases.items()}


def timeless(output):
    return re.sub(r"[\d.]+s\b|checkout\d+|0x\w+", "", output)


@pytest.mark.parametrize("flags", ["", "-p xdist.plugin -n 2"])
def test_pytest_reports_every_outcome_and_no_nested_session(bench, flags):
    report = bench.report(
        SUITE, f"{PYTEST} {flags} -k 'not unwanted' --continue-on-collection-errors"
    )
    assert outcomes(report) == {
        "test_gpu.py": "skipped",
        "test_lost.py": "failed",
        "test_k.py::test_passes": "passed",
        "test_k.py::test_fails": "failed",
        "test_k.py::test_marked": "skipped",
        "test_k.py::test_skips_itself": "skipped",
        "test_k.py::test_xfails": "xfailed",
        "test_k.py::test_xpasses": "passed",
        "test_k.py::test_xpasses_strictly": "xpassed",
        "test_k.py::test_setup": "failed",
        "test_k.py::test_teardown": "failed",
        "test_k.py::test_unwanted": "deselected",
        "test_k.py::test_nests": "passed",
    }
    (error,) = report.cases["test_k.py::test_fails"].errors
    assert (error.message, error.code) == ("AssertionError: sums", "assert 1 + 1 == 3")
    assert "No module named" in report.cases["test_lost.py"].errors[0].message
    assert report.cases["test_k.py::test_marked"].reason == "later"
    assert report.cases["test_k.py::test_passes"].body and not report.stopped


def test_unittest_reports_every_outcome_and_no_nested_run(bench):
    files = {"test_u.py": UNITS, "inner.py": INNER, "test_lost.py": "import absent_module\n"}
    report = bench.report(files, UNITTEST)
    assert outcomes(report) == {
        "test_lost": "failed",
        "test_u.Gpu": "skipped",
        "test_u.T.test_passes": "passed",
        "test_u.T.test_fails": "failed",
        "test_u.T.test_marked": "skipped",
        "test_u.T.test_xfails": "xfailed",
        "test_u.T.test_xpasses": "xpassed",
        "test_u.T.test_parts": "skipped",
        "test_u.T.test_parts (n=1)": "passed",
        "test_u.T.test_parts (n=2)": "failed",
        "test_u.T.test_nests": "passed",
    }
    (error,) = report.cases["test_u.T.test_fails"].errors
    assert (error.message, error.code) == ("AssertionError: 2 != 3", "assertEqual(2, 3)")
    assert report.cases["test_u.T.test_parts (n=2)"].body


@pytest.mark.parametrize("command", [PYTEST, f"{PYTHON} -X dev -m unittest -v"])
def test_a_runner_prints_what_it_would_without_us(bench, command):
    files, outputs = {"test_u.py": UNITS, "inner.py": INNER}, []
    for watched in (True, False):
        bench.run("bad", files, command, watched=watched)
        outputs.append(timeless(bench.output))
    assert outputs[0] == outputs[1] and "test_fails" in outputs[0]


def test_a_python_that_runs_no_tests_loads_no_recorder(bench):
    code = "import sys, unittest; print([m for m in sys.modules if m.startswith('bireme')])"
    report = bench.report({}, f'{PYTHON} -c "{code}"')
    assert sorted(re.findall(r"\w+", bench.output)) == ["bireme_imports", "bireme_runners"]
    assert not report.sources


def test_each_session_of_a_script_is_reported_whatever_its_runner_overrides(bench):
    script = """
import sys, unittest, pytest
class Quiet(unittest.TestResult):
    def addFailure(self, test, err): pass
sys.path[:] = [path for path in sys.path if "startup" not in path]
pytest.main(["-p", "no:cacheprovider", "test_a.py"])
unittest.defaultTestLoader.loadTestsFromName("inner").run(Quiet())
"""
    files = {"all.py": script, "inner.py": INNER, "test_a.py": "def test_a(): pass"}
    assert outcomes(bench.report(files, f"{PYTHON} all.py")) == {
        "test_a.py::test_a": "passed",
        "inner.Inner.test_in": "failed",
    }


def test_no_secret_is_stored(bench):
    test = "import os, unittest\nclass T(unittest.TestCase):\n  def test(s): s.fail(os.getenv('K'))"
    bench.run("bad", {"test_a.py": test}, UNITTEST, secrets={"K": "hunter2-hunter2"})
    (stored,) = bench.folder.glob("tests/*")
    assert b"AssertionError: ***" in gzip.decompress(stored.read_bytes())
    assert not list(bench.folder.glob("runs/*/reports/*/*"))
