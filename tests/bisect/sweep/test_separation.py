import itertools
import math
import random

import pytest

from bireme_bisect.sweep.result import SweepResult, SweepRun
from bireme_bisect.sweep.separation import _log_share_of_values, _Split
from bireme_bisect.sweep.summary import summarise
from bireme_jobs.failures.signature import make_failure

CRASH = make_failure("signal", "Segmentation fault")
ERROR = make_failure("exception", "KeyError: 'rate'")
MISSED = make_failure("expectation", "Expected loss < 1")
TOPOLOGY = {"trainers": "12", "pservers": "12"}


def swept(over, ending, repeat=1, metrics=lambda **cell: {}):
    """`ending` is given a cell's keys, and gives its failure or something false."""
    over = {key: tuple(values) for key, values in over.items()}
    cells = [dict(zip(over, row, strict=True)) for row in itertools.product(*over.values())]
    history = []
    for number, cell in list(enumerate(cells)) * repeat:
        failure = ending(**cell) or None
        state = "failed" if failure else "succeeded"
        history.append(SweepRun(f"s.{len(history) + 1}", number, state, failure, metrics(**cell)))
    return summarise(SweepResult("s", "job", "finished", "", over, repeat), history, {})


def lone(trainers, pservers):
    return trainers == pservers == "1" and CRASH


def test_a_combination_of_keys_is_named():
    (finding,) = swept(TOPOLOGY, lone, 3).findings
    assert finding.separation.where == ({"trainers": ("1",), "pservers": ("1",)},)
    assert finding.separation.supported and finding.separation.exact
    assert finding.conclusion == (
        "Fails only where trainers=1 and pservers=1: 3 of 3 runs there, 0 of 9 elsewhere."
    )


def test_one_run_a_cell_proves_nothing_and_the_repeats_that_would_are_named():
    (finding,) = swept(TOPOLOGY, lone).findings
    assert finding.separation.exact and not finding.separation.supported
    assert finding.conclusion.endswith("Too few runs to rule out chance; --repeat 3 could.")
    assert not swept(TOPOLOGY, lone, 2).findings[0].separation.supported


def test_keys_that_make_no_difference_are_left_out():
    result = swept({"a": "123", "b": "xyz", "c": "12"}, lambda a, b, c: b != "y" and CRASH, 2)
    assert result.findings[0].conclusion.startswith("Fails only where b is x or z: 24 of 24 ")


def test_a_threshold_is_named_by_its_ends():
    result = swept({"n": map(str, range(30))}, lambda n: int(n) >= 18 and CRASH)
    assert result.findings[0].conclusion.startswith("Fails only where n is 18 to 29:")


def test_either_of_two_causes():
    result = swept({"a": "123", "b": "123"}, lambda a, b: (a == "1" or b == "3") and CRASH, 4)
    where = result.findings[0].separation.where
    assert sorted(where, key=list) == [{"a": ("1",)}, {"b": ("3",)}]


def test_each_failure_is_explained_apart():
    result = swept({"v": "1234"}, lambda v: {"1": CRASH, "2": CRASH, "3": ERROR}.get(v), 5)
    assert [(f.label, f.failure, f.separation.where) for f in result.findings] == [
        ("A", CRASH, ({"v": ("1", "2")},)),
        ("B", ERROR, ({"v": ("3",)},)),
    ]
    assert [cell.failure for cell in result.cells] == [CRASH, CRASH, ERROR, None]


def test_nothing_separates_cells_that_all_behave_alike():
    assert swept(TOPOLOGY, lambda **_: None).findings == ()
    (finding,) = swept(TOPOLOGY, lambda **_: CRASH).findings
    assert finding.separation is None
    assert "every run" in finding.conclusion


def test_a_key_that_only_raises_the_rate_is_found_and_said_to():
    luck = random.Random(1)
    over = {"a": "123", "b": "12", "c": "12"}
    result = swept(over, lambda a, b, c: luck.random() < (0.7 if b == "2" else 0.1) and CRASH, 10)
    assert result.findings[0].conclusion.startswith("Fails more often where b=2:")


@pytest.mark.parametrize("over", [TOPOLOGY, {"a": "12345678"}, {"a": "123", "b": "12", "c": "123"}])
@pytest.mark.parametrize("repeat", [1, 5])
def test_a_failure_that_no_key_affects_is_seldom_blamed_on_one(over, repeat):
    luck = random.Random(0)
    findings = [
        finding
        for _ in range(200)
        for finding in swept(over, lambda **_: luck.random() < 0.3 and CRASH, repeat).findings
    ]
    assert len(findings) > 100
    assert sum(bool(f.separation and f.separation.supported) for f in findings) <= 10


@pytest.mark.parametrize("split", [(3, 3, 12, 3), (10, 7, 30, 9), (50, 20, 200, 45)])
def test_the_p_value_is_fishers(split):
    inside, hits, runs, failures = split
    ways = sum(
        math.comb(failures, k) * math.comb(runs - failures, inside - k)
        for k in range(hits, inside + 1)
    )
    assert math.exp(_Split(*split).log_p()) == pytest.approx(ways / math.comb(runs, inside))


@pytest.mark.parametrize("size", [2, 3, 7])
def test_the_shares_of_all_sets_of_values_make_one(size):
    sets = [s for count in range(1, size) for s in itertools.combinations(range(size), count)]
    shares = [math.exp(_log_share_of_values(len(s), s[0], s[-1], size)) for s in sets]
    assert sum(shares) == pytest.approx(1)


def test_the_largest_grids():
    digits = dict.fromkeys("abcd", "0123456789")
    result = swept(digits, lambda a, b, c, d: a == "3" and d > "7" and CRASH)
    assert result.findings[0].separation.where == ({"a": ("3",), "d": ("8", "9")},)
    result = swept({"n": map(str, range(10_000))}, lambda n: int(n) > 9000 and CRASH)
    assert "n is 9001 to 9999" in result.findings[0].conclusion


def test_metrics_are_of_runs_that_reached_their_end():
    values = {"1": iter([1.0, 3.0]), "2": iter([5.0, 5.0]), "3": iter([9.0, 9.0])}
    values["4"] = iter([1.0, math.nan])
    result = swept(
        {"v": "1234"},
        lambda v: {"2": MISSED, "3": CRASH}.get(v),
        2,
        lambda v: {"loss": next(values[v])},
    )
    passed, missed, crashed, diverged = result.cells
    assert (passed.metrics, passed.deviations) == ({"loss": 2}, {"loss": pytest.approx(2**0.5)})
    assert (missed.metrics, crashed.metrics) == ({"loss": 5}, {})
    assert math.isnan(diverged.metrics["loss"]) and not diverged.deviations
