"""Whether a test fails for the same reason as it did."""

import pytest

from bireme_bisect.suites.errors import same_error, steady_code
from bireme_bisect.suites.printed import read_printed
from bireme_bisect.suites.report import Error


def error(message, line, before=""):
    return Error(message, steady_code(message, before, line))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (("assert 2 == 3", "assert a.f(1) == 3"), ("assert 1 == 3", "assert b.a.f( 1 ) == 3")),
        (("assert 2 == 3", "assert rows(1) == 3"), ("assert 2 == 3", "assert count == 3")),
        (("AssertionError: odd", "assert x, 'odd'"), ("AssertionError: no rows", "assert x, (")),
        (
            ("AssertionError: 2 != 3", "self.assertEqual(n, 3)"),
            ("AssertionError: 2 != 3 : rows", "self.assertEqual(n, 3, 'rows')"),
        ),
        (
            ("ValueError: too few", "raise ValueError('too few')", "if n < 3:"),
            ("ValueError: a row is lost", "raise ValueError(", "if n < 3:"),
        ),
        (("OSError: no /a/b/rows.csv here", "f()"), ("OSError: no /c/rows.csv here", "g()")),
    ],
)
def test_a_failure_outlasts_new_words_names_and_paths(a, b):
    assert same_error(error(*a), error(*b))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (("assert False", "assert f(1, 'a')"), ("assert False", "assert f(1, 'b')")),
        (("assert 2 == 3", "assert rows() == 3"), ("assert 7 == 8", "assert port() == 8")),
        (("assert 2 == 3", "assert rows() == 3"), ("ModuleNotFoundError: No module", "import x")),
        (
            ("ValueError: too few", "raise ValueError(m)", "if n < 3:"),
            ("ValueError: no such device", "raise ValueError(m)", "if not gpu:"),
        ),
    ],
)
def test_another_check_or_error_is_another_failure(a, b):
    assert not same_error(error(*a), error(*b))


@pytest.mark.parametrize("line", ["0 errors in 0.52s", "3 skipped in 2s", "100 steps in 3.25s"])
def test_a_jobs_own_totals_are_no_runners_summary(line):
    assert not read_printed(f"loading\n{line}\n", str).sources
