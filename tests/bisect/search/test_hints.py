"""Priors, known results and runs cut short: they may cost runs, but never make a wrong culprit."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest

from bireme_bisect.search import (
    Graph,
    Line,
    Mode,
    Observation,
    Outcome,
    Search,
    Settings,
    Verdict,
    cutting,
)
from bireme_bisect.search.elsewhere import weigh_known
from bireme_bisect.search.prior import blend
from support.worlds import ancestry, culprits, drive, passed, random_graph, result, skip, value

pytestmark = pytest.mark.filterwarnings("error")
EXACT, METRIC = Settings(Mode.DETERMINISTIC), Settings(Mode.METRIC)


def aimed_at(point, size):
    return blend(size, 50.0 * (np.arange(size) == point))


def known(space, results, settings=None):
    return blend(space.size, known=weigh_known(space, results, settings or Settings()))


def test_hints_that_favour_nothing_are_no_prior():
    assert blend(8) is None
    assert blend(8, np.full(8, 3.0), np.ones(8, bool)) is None
    assert known(Line(9), [value(point, 1.5) for point in range(8)], METRIC) is None


def test_no_prior_takes_more_than_two_bits_from_a_commit():
    weights = blend(100, 900.0 * np.arange(100), np.arange(100) == 0).weights
    assert weights.sum() == pytest.approx(1) and weights.min() >= 0.25 / 100
    assert weights[0] > 0.5


@pytest.mark.parametrize("seed", range(40))
def test_any_prior_on_any_graph_leads_to_the_culprit(seed):
    rng = random.Random(seed)
    space = random_graph(rng, rng.choice([2, 9, 40]), rng.choice([1, 2]))
    settings = Settings(list(Mode)[seed % 4], fix=seed % 8 < 2)
    truth, culprit = ancestry(space), rng.randrange(space.size)
    prior = blend(space.size, np.array([rng.gauss(0, 6) for _ in range(space.size)]))
    search = Search(space, settings, prior=prior, doubted=[rng.randrange(space.size)])

    def run(point):
        changed = culprit in truth[point]
        if settings.mode is Mode.METRIC:
            return value(point, rng.gauss(50 * changed, 1))
        return result(point, changed != settings.fix)

    drive(search, run, slots=rng.choice([1, 3]), build=rng.choice([0, 5]), budget=120)
    assert culprits(search) == [culprit]


def test_a_right_prior_leaves_only_the_ends_the_culprit_and_its_parent():
    search = Search(Line(257), EXACT, prior=aimed_at(99, 256))
    assert search.state().candidates[0].point == 99
    drive(search, lambda point: result(point, point >= 99))
    assert sorted(o.point for o in search.observations) == [-1, 98, 99, 255]


def test_however_sure_the_hints_are_a_parent_has_to_pass_often():
    search = Search(Line(257), prior=aimed_at(99, 256))
    for point, failed in [
        (255, False),
        (-1, False),
        (255, True),
        *[(99, n == 2) for n in range(4)],
    ]:
        search.record(result(point, failed))
    drive(search, lambda p: result(p, p >= 99 and len(search.observations) % 3 == 0))
    assert culprits(search) == [99]
    # At a rate of a third, seven passes in a row are still a chance of one in twenty.
    assert sum(o.point == 98 for o in search.observations) > 7


def test_a_run_that_is_chosen_for_the_proof_is_not_cancelled():
    rng, search = random.Random(0), Search(Line(257), prior=aimed_at(99, 256))

    def run(point):
        return result(point, point >= 99 and rng.random() < 0.4)

    while not search.state().outcome:
        (point,) = search.choose()
        assert search.matters(point)
        assert search.state().confidence < 0.95
        search.record(run(point))
    assert culprits(search) == [99]


def test_known_results_never_settle_an_answer_that_our_runs_deny():
    line = Line(65)
    prior = known(line, [result(point, point >= 40) for point in range(64)] * 50)
    elsewhere = Search(line, prior=prior)
    assert elsewhere.state().outcome is None
    drive(elsewhere, lambda point: result(point, point >= 7))
    assert culprits(elsewhere) == [7]
    for failing in (False, True):
        none = Search(line, prior=prior)
        drive(none, lambda point, failing=failing: result(point, failing))
        assert none.state().outcome is Outcome.NOT_REPRODUCED


@pytest.mark.slow
@pytest.mark.parametrize(("theirs", "most"), [(0.3, 60), (0.9, 80)])
def test_known_results_save_runs_whatever_the_other_machines_rate(theirs, most):
    line, right, runs = Line(257), 0, 0
    for seed in range(30):
        rng = random.Random(seed)
        culprit = rng.randrange(256)

        def run(point, rate=0.3, rng=rng, culprit=culprit):
            return result(point, point >= culprit and rng.random() < rate)

        search = Search(line, prior=known(line, [run(point, theirs) for point in range(256)]))
        runs += drive(search, run)
        right += culprits(search) == [culprit]
    assert right >= 27 and runs / 30 < most


def test_known_results_follow_the_graph_and_the_direction():
    space = random_graph(random.Random(3), 40)
    truth = ancestry(space)
    for culprit in (5, 22):
        for fix in (False, True):
            results = [result(point, (culprit in truth[point]) != fix) for point in truth]
            assert known(space, results, Settings(fix=fix)).weights.argmax() == culprit


@pytest.mark.parametrize("odd", [5.0, 1e300, math.nan, -math.inf])
def test_known_values_point_to_their_step_in_spite_of_an_outlier(odd):
    rng = random.Random(0)
    values = [value(p, odd if p == 9 else rng.gauss(5 + 4 * (p >= 70), 1)) for p in range(100)]
    assert known(Line(101), values, METRIC).weights[68:73].sum() > 0.6


def test_a_commit_that_was_skipped_elsewhere_is_run_only_if_need_be():
    for culprit, is_run in ((3, False), (7, True)):
        search = Search(Line(17), EXACT, doubted=[7])
        drive(search, lambda point, culprit=culprit: result(point, point >= culprit))
        assert culprits(search) == [culprit]
        assert any(o.point == 7 for o in search.observations) == is_run


def test_a_prior_does_not_choose_among_commits_that_cannot_be_tested():
    for settings in (EXACT, Settings()):
        search = Search(Line(33), settings, prior=aimed_at(11, 32))
        drive(search, lambda point: skip(point) if 10 <= point < 13 else result(point, point >= 12))
        assert search.state().outcome is Outcome.AMBIGUOUS
        assert search.state().changes[0].candidates == (10, 11, 12, 13)


def timed(search, strikes):
    """Runs of 100 seconds, which fail at `strikes(point)` unless that is None."""

    def run(point):
        limit, at = search.limit(point), strikes(point)
        if at is not None and at < (limit or 100):
            return Observation(point, Verdict.FAIL, seconds=at, limit=limit)
        return replace(passed(point), seconds=limit or 100, limit=limit, cut=bool(limit))

    return run


def test_an_untestable_parent_is_not_cleared_by_a_cut_run_on_another_branch():
    pairs = [("bug", ["old"]), ("broken", ["bug"]), ("late", ["broken"]), ("next", ["broken"])]
    graph = Graph([*pairs, ("tip", ["next", "late"])], "tip")
    at = graph.points
    search = Search(graph, EXACT, skipped=[at["broken"]])
    run = timed(search, lambda point: None if point < 0 else 90 if point == at["late"] else 5)
    for point in (at["tip"], -1, at["late"], at["next"]):
        search.record(run(point))
    assert search.observations[2].cut
    drive(search, run)
    assert culprits(search) == [at["bug"]]


def test_the_limit_closes_in_as_failures_agree():
    whole = replace(passed(-1), seconds=1000)
    failure = Observation(5, Verdict.FAIL, seconds=10)
    assert cutting.limit([failure]) is cutting.limit([whole]) is None
    limits = [cutting.limit([whole, *[failure] * count]) for count in (1, 2, 9)]
    assert limits == pytest.approx([59, 18, 12.5], abs=0.5)
    assert cutting.limit([whole, replace(failure, seconds=450), *[failure] * 9]) is None


def test_failures_just_inside_their_limit_do_not_show_that_none_comes_later():
    start = [replace(passed(-1), seconds=1000), Observation(5, Verdict.FAIL, seconds=10)]
    later = Observation(5, Verdict.FAIL, seconds=40)
    assert cutting.limit([*start, *[later] * 5]) == 50
    assert cutting.limit([*start, *[replace(later, limit=41)] * 5]) > 200


@pytest.mark.parametrize("settings", [EXACT, Settings(), Settings(fix=True)])
@pytest.mark.parametrize("culprit", [0, 37, 63])
def test_the_passing_side_of_a_culprit_is_run_whole(settings, culprit):
    search = Search(Line(65), settings)
    drive(search, timed(search, lambda p: 5 if (p >= culprit) != settings.fix else None))
    assert culprits(search) == [culprit]
    beside = culprit if settings.fix else culprit - 1
    assert any(o.point == beside and not o.cut for o in search.observations)
    assert culprit != 37 or any(o.cut for o in search.observations)


@pytest.mark.parametrize("slots", [1, 3])
@pytest.mark.parametrize(("settings", "rate"), [(EXACT, 1), (Settings(), 1), (Settings(), 0.5)])
@pytest.mark.parametrize("late", [range(20, 45), range(20, 21), range(30, 33)])
def test_a_crash_that_comes_later_at_some_commits_is_not_cut_off(settings, rate, late, slots):
    rng, search = random.Random(1), Search(Line(65), replace(settings, confidence=0.999))

    def strikes(point):
        return None if point < 20 or rng.random() > rate else 90 if point in late else 5

    drive(search, timed(search, strikes), slots)
    assert culprits(search) == [20]
