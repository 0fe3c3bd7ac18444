"""Ends that cannot be tested, with the real search and made-up runs."""

import random

import numpy as np
import pytest

from bireme_bisect.bisection.hypotheses import HypothesisSet
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.bisection.verdicts import Rules
from bireme_bisect.search import Costs, Graph, Mode, Outcome, Reason, Settings
from bireme_bisect.search.prior import blend
from bireme_jobs.failures.signature import make_failure
from support.worlds import ancestry, random_graph

CRASH = make_failure("exception", "ValueError: the batch has more rows than the table holds")
OTHER = make_failure("exception", "OSError: the data server did not answer")
WAYS = pytest.mark.parametrize(
    ("mode", "fix", "every", "slots"),
    [
        (Mode.DETERMINISTIC, False, False, 1),
        (Mode.DETERMINISTIC, True, False, 3),
        (Mode.DETERMINISTIC, False, True, 1),
        (Mode.DETERMINISTIC, True, True, 1),
        (Mode.DEFAULT, False, False, 3),
        (Mode.DEFAULT, True, False, 1),
        (Mode.DEFAULT, False, True, 1),
        (Mode.TRUST_FAILURES, False, False, 1),
        (Mode.METRIC, False, False, 1),
        (Mode.METRIC, False, True, 1),
    ],
)


def line(size):
    return Graph([(str(i), [str(i - 1)]) for i in range(size)], str(size - 1))


def inquire(
    space, changed, broken, mode=Mode.DETERMINISTIC, fix=False, every=False, slots=1, prior=None
):
    """`changed(point)` is true or false, or a failure other than the usual one."""
    old = frozenset(str(end) for end in range(-space.old_ends, 0))
    new, metric = frozenset({str(space.new_end)}), mode is Mode.METRIC
    sides = (old, new) if fix else (new, old)
    rules = Rules(*sides, mode is Mode.DETERMINISTIC, metric=metric, every_change=every, fix=fix)
    settings = Settings(mode, fix=fix, every_change=every)
    hypotheses = HypothesisSet(space, int, settings, rules, prior=prior)
    trials, running = [], []
    while not hypotheses.done:
        running += hypotheses.choose(slots - len(running), running, Costs())
        point, number = running.pop(0), len(trials) + 1
        if point in broken:
            trial = Trial(number, str(point), "untestable", reason="exit code 125")
        elif metric and changed(point) is OTHER:
            trial = Trial(number, str(point), "failed", OTHER)
        elif metric or changed(point) == fix:
            trial = Trial(number, str(point), "succeeded", value=float(changed(point)))
        else:
            trial = Trial(number, str(point), "failed", OTHER if changed(point) is OTHER else CRASH)
        trials.append(trial)
        hypotheses.update(trials)
        assert len(trials) < 150
    return hypotheses, trials


def answer(hypotheses):
    state = hypotheses.state
    assert not hypotheses.leader.blocked
    points = state.changes if state.outcome is Outcome.FOUND else state.candidates
    return state.outcome, sorted(each.point for each in points)


@WAYS
@pytest.mark.parametrize("broken", [{-1, 0}, {18, 19}, {-1, 19}])
def test_an_untestable_end_is_stepped_round(broken, mode, fix, every, slots):
    hypotheses, _ = inquire(line(20), lambda p: p >= 7, broken, mode, fix, every, slots)
    assert answer(hypotheses) == (Outcome.FOUND, [7])


@WAYS
@pytest.mark.parametrize("broken", [[19], [17, 18, 19]])
def test_a_change_next_to_an_untestable_new_end_is_ambiguous(broken, mode, fix, every, slots):
    hypotheses, _ = inquire(line(20), lambda p: p >= 19, broken, mode, fix, every, slots)
    assert answer(hypotheses) == (Outcome.AMBIGUOUS, broken)


@WAYS
@pytest.mark.parametrize("broken", [[-1], [-1, 0, 1]])
def test_a_change_that_may_be_older_than_the_range_has_no_culprit(broken, mode, fix, every, slots):
    hypotheses, _ = inquire(line(20), lambda p: True, broken, mode, fix, every, slots)
    assert answer(hypotheses) == (Outcome.INCONCLUSIVE, [point + 1 for point in broken])
    assert (hypotheses.state.reason, hypotheses.state.changes) == (Reason.UNTESTED_OLD_END, ())


@WAYS
@pytest.mark.parametrize("hinted", [0, 7, 19])
def test_a_prior_changes_none_of_these_answers(hinted, mode, fix, every, slots):
    ways = mode, fix, every, slots, blend(20, suspects=np.arange(20) == hinted)
    for first, broken, expected in (
        (7, {-1, 19}, (Outcome.FOUND, [7])),
        (19, {18, 19}, (Outcome.AMBIGUOUS, [18, 19])),
        (-1, {-1, 0}, (Outcome.INCONCLUSIVE, [0, 1])),
    ):
        hypotheses, _ = inquire(line(20), lambda p, first=first: p >= first, broken, *ways)
        assert answer(hypotheses) == expected


@WAYS
def test_a_command_that_can_test_nothing_stops_soon(mode, fix, every, slots):
    hypotheses, trials = inquire(line(500), bool, range(-1, 500), mode, fix, every, slots)
    assert hypotheses.leader.blocked and len(trials) <= 13


@pytest.mark.parametrize("slots", [1, 3])
@pytest.mark.parametrize("mode", [Mode.DEFAULT, Mode.TRUST_FAILURES, Mode.METRIC])
@pytest.mark.parametrize("says_so", [False, True])
def test_runs_go_to_the_stretch_that_hides_the_change_and_not_to_repeats(says_so, mode, slots):
    stretch = range(12, 20)

    def changed(point):
        return OTHER if point in stretch else point >= 15

    broken = stretch if says_so else ()
    hypotheses, trials = inquire(line(40), changed, broken, mode, slots=slots)
    assert answer(hypotheses) == (Outcome.AMBIGUOUS, [*stretch, 20])
    assert sum(int(trial.at) not in stretch for trial in trials) <= 15


def test_a_long_stretch_at_an_end_is_not_run_to_the_last():
    hypotheses, trials = inquire(line(900), lambda p: p >= 300, range(-1, 600))
    assert answer(hypotheses) == (Outcome.INCONCLUSIVE, list(range(601)))
    assert len(trials) < 40


@pytest.mark.parametrize("slots", [1, 4])
def test_the_failure_is_learned_next_to_the_end_and_not_on_the_way(slots):
    def changed(point):
        return OTHER if 20 <= point < 70 else point >= 85

    hypotheses, _ = inquire(line(100), changed, range(90, 100), slots=slots)
    assert answer(hypotheses) == (Outcome.FOUND, [85])
    assert hypotheses.leader.target.failure == CRASH and "89" in hypotheses.rules.failing


def test_a_merge_is_not_blamed_for_what_an_untested_good_end_may_have_brought():
    pairs = [("a", ["-1"]), ("b", ["a"]), ("merge", ["b", "-2"]), ("tip", ["merge"])]
    graph = Graph(pairs, "tip", old_ends=2)
    assert answer(inquire(graph, lambda p: p >= 2, {-2})[0]) == (Outcome.INCONCLUSIVE, [2])
    assert answer(inquire(graph, lambda p: p >= 0, {-2})[0]) == (Outcome.FOUND, [0])


@pytest.mark.parametrize("seed", range(60))
def test_histories_with_merges_get_the_culprit_or_list_it(seed):
    rng = random.Random(seed)
    graph = random_graph(rng, 20)
    truth, culprit = ancestry(graph), rng.randrange(graph.size)
    broken = {*rng.sample([-1, graph.new_end], rng.choice([1, 2])), *rng.sample(range(20), 3)}
    fix, every = rng.random() < 0.3, rng.random() < 0.3
    hypotheses, _ = inquire(graph, lambda p: culprit in truth[p], broken, fix=fix, every=every)
    outcome, points = answer(hypotheses)
    assert points == [culprit] if outcome is Outcome.FOUND else culprit in points


def test_the_answer_says_which_end_was_taken_on_trust(bisect, repo):
    repo.line(6, lambda i: {"code": str({0: 125, 5: 125}.get(i, int(i >= 3)))})
    test = ("--deterministic", "--", "exit $(cat code)")
    result = bisect("--good", "c0", "--bad", "c5", *test)
    assert [culprit["commit"] for culprit in result["culprits"]] == [repo["c3"]]
    warnings = " ".join(result["warnings"])
    assert "is taken to be good" in warnings and "is taken to be bad" in warnings
    assert f"The failure sought is that of {repo['c4'][:7]}" in warnings
    result = bisect("--broken", "c3", "--fixed", "c5", *test, code=1)
    assert (result["outcome"], result["candidates"]) == ("ambiguous", [repo["c5"]])
    assert "cannot be tested (exit code 125)" in result["message"]


def test_no_value_is_blamed_on_the_word_of_an_untestable_first_one(bisect):
    command = "[ $N -gt 1 ] || exit 125; exit 1"
    result = bisect("--over", "env.N=0..6", "--deterministic", "--", command, code=1)
    assert (result["reason"], result["culprits"]) == ("untestable_end", [])
    assert result["candidates"] == ["1", "2"] and "older than the range" in result["message"]


def test_a_broken_end_that_passes_may_lack_the_test(bisect, repo):
    repo.line(
        3, lambda i: {"test.sh": "test -f mended" * (i == 2), **({"mended": ""} if i else {})}
    )
    flags = ("--broken", "c0", "--fixed", "c2", "--deterministic")
    result = bisect(*flags, "--", "sh test.sh", code=1)
    assert result["reason"] == "never_failed" and "--pin PATH" in result["hint"]
    result = bisect(*flags, "--pin", "test.sh", "--", "sh test.sh")
    assert [culprit["commit"] for culprit in result["culprits"]] == [repo["c1"]]
