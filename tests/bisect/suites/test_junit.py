"""JUnit XML: its dialects, and which files count as a run's own."""

import shutil

import pytest

from bireme_bisect.suites.junit import NotJUnit, read_junit

DIALECTS = """<?xml version="1.0" encoding="{}"?>
<testsuites><testsuite name="all"><testsuite name="shards">
  <testcase classname="org.x.RowsTest" name="größe"/>
  <testcase classname="org.x.RowsTest" name="uneven">
    <failure type="org.x.AssertionFailedError" message="expected: 3 but was: 2">at X</failure>
  </testcase>
  <testcase classname="org.x.RowsTest" name="again"><flakyFailure message="once"/></testcase>
  <testcase classname="Rows" name="DISABLED_Big" status="notrun" result="suppressed"/>
  <testcase classname="ctest" name="ctest" status="notrun"><skipped message="No GPU"/></testcase>
  <testcase name="TestGo"><failure message="Failed">=== RUN   TestGo
    rows_test.go:12: got 2, want 3
--- FAIL: TestGo (0.00s)</failure></testcase>
  <testcase classname="t" name="known"><skipped type="pytest.xfail" message="bug"/></testcase>
</testsuite></testsuite></testsuites>
"""


def junit(inside):
    cases = f'<testcase name="rows">{inside}</testcase><testcase name="other"/>'
    return f'<testsuite name="s">{cases}</testsuite>'


FAILS, PASSES, SKIPS = map(junit, ('<failure message="2 rows"/>', "", "<skipped/>"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "iso-8859-1"])
def test_each_dialect_is_read(tmp_path, encoding):
    path = tmp_path / "report.xml"
    path.write_text(DIALECTS.format(encoding), encoding, newline="\r\n")
    cases = read_junit(path, str).cases
    assert {name: (c.outcome, *(e.message for e in c.errors)) for name, c in cases.items()} == {
        "org.x.RowsTest::größe": ("passed",),
        "org.x.RowsTest::uneven": ("failed", "AssertionFailedError: expected: 3 but was: 2"),
        "org.x.RowsTest::again": ("passed",),
        "Rows::DISABLED_Big": ("skipped",),
        "ctest": ("skipped",),
        "shards::TestGo": ("failed", "got 2, want 3"),
        "t::known": ("xfailed",),
    }


@pytest.mark.parametrize("text", ["", "<project/>", FAILS[:-9], "ok 1 - rows"])
def test_anything_else_is_refused(tmp_path, text):
    (tmp_path / "report.xml").write_text(text)
    with pytest.raises(NotJUnit):
        read_junit(tmp_path / "report.xml", str)


def test_only_a_report_that_the_run_wrote_counts(bench):
    for at, text, command in [
        ("bad", FAILS, "cp new out/r.xml; exit 1"),
        ("good", PASSES, "cp new out/r.xml"),
        ("skipped", SKIPS, "cp new out/r.xml"),
        ("stale", "", "true"),
        ("torn", PASSES[:-9], "cp new out/r.xml"),
    ]:
        bench.run(at, {"new": text, "out/r.xml": PASSES}, command, junit=("**/*.xml",))
    verdicts = bench.verdicts()
    assert "wrote no file that matches --junit **/*.xml" in verdicts.pop("stale")
    assert "r.xml is not JUnit XML" in verdicts.pop("torn")
    assert verdicts == {"bad": "fail", "good": "pass", "skipped": "s::rows was skipped"}
    assert bench.trials[0].failure.message == "s::rows failed: 2 rows"


def test_a_renamed_test_is_known_by_its_failure(bench):
    for at, text in {"bad": FAILS.replace('"rows"', '"new"'), "old": FAILS, "good": PASSES}.items():
        bench.run(at, {"r": text}, "cp r $BIREME_OUTPUT/r.xml; ! grep -q failure r")
    assert bench.verdicts() == {"bad": "fail", "old": "fail", "good": "pass"}


@pytest.mark.skipif(not shutil.which("ctest"), reason="needs CMake")
def test_a_report_in_the_output_folder_needs_no_flag(bench):
    def run(at, code, more=""):
        tests = f'add_test(rows sh -c "exit {code}")\nadd_test(other false)\n{more}'
        bench.run(at, {"CTestTestfile.cmake": tests}, "ctest --output-junit $BIREME_OUTPUT/r.xml")

    run("bad", 1)
    run("good", 0)
    run("disabled", 1, "set_tests_properties(rows PROPERTIES DISABLED TRUE)")
    assert bench.verdicts() == {"bad": "fail", "good": "pass", "disabled": "rows was skipped"}
