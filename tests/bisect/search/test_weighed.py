"""The default, trusting and metric modes. Every trial is seeded."""

import math
import random
import statistics

import numpy as np
import pytest

from bireme_bisect.search import (
    OLD_END,
    Graph,
    Line,
    Mode,
    Observation,
    Outcome,
    Reason,
    Search,
    Settings,
    Verdict,
)
from bireme_bisect.search.prior import blend
from support.worlds import (
    ancestry,
    culprits,
    drive,
    hidden_with,
    passed,
    random_graph,
    result,
    skip,
    value,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error")]
WEIGHED = [Mode.DEFAULT, Mode.TRUST_FAILURES, Mode.METRIC]
METRIC = Settings(Mode.METRIC)


def world(mode, rng, changed, fix=False):
    """Runs that fail 70% of the time, or give a value three times the noise lower."""
    if mode is Mode.METRIC:
        return lambda point: value(point, rng.gauss(-3 * changed(point), 1))
    return lambda point: result(point, changed(point) != fix and rng.random() < 0.7)


@pytest.mark.parametrize("mode", WEIGHED)
def test_stated_confidence_is_calibrated(mode):
    # A low confidence makes mistakes common enough for a few trials to count them.
    stated, right = [], []
    for seed in range(150):
        rng = random.Random(seed)
        culprit, q, step = rng.randrange(16), rng.uniform(0.4, 1), rng.uniform(1.5, 4)
        p = rng.choice([0, 0.06]) if mode is Mode.DEFAULT else 0

        def run(point, rng=rng, culprit=culprit, q=q, p=p, step=step):
            if mode is Mode.METRIC:
                return value(point, rng.gauss(step * (point >= culprit), 1))
            return result(point, rng.random() < (q if point >= culprit else p))

        search = Search(Line(17), Settings(mode, confidence=0.7))
        drive(search, run)
        stated.append(search.state().confidence)
        right.append(culprits(search) == [culprit])
    claimed = statistics.fmean(stated)
    error = math.sqrt(claimed * (1 - claimed) / len(stated))
    assert claimed - 2 * error <= statistics.fmean(right) < 0.99


@pytest.mark.parametrize("mode", WEIGHED)
@pytest.mark.parametrize("seed", range(10))
def test_histories_with_merges_and_skips_agree_with_brute_force(mode, seed):
    rng = random.Random(seed)
    graph = random_graph(rng, 30, old_ends=1 + seed % 2)
    truth, culprit, fix = ancestry(graph), rng.randrange(graph.size), seed % 3 == 0
    broken = {point for point in range(graph.size - 1) if rng.random() < 0.35}
    run = world(mode, rng, lambda point: culprit in truth[point], fix)
    search = Search(graph, Settings(mode, 0.999, fix=fix))
    drive(search, lambda p: skip(p) if p in broken else run(p), slots=rng.choice([1, 4]))
    (change,) = search.state().changes
    assert set(change.candidates or [change.point]) == hidden_with(truth, culprit, broken)
    assert search.state().outcome is (Outcome.AMBIGUOUS if change.candidates else Outcome.FOUND)


@pytest.mark.parametrize("mode", WEIGHED)
def test_a_line_too_wide_to_list(mode):
    search = Search(Line(10**30), Settings(mode, 0.99))
    drive(search, world(mode, random.Random(0), lambda point: point >= 10**18 + 7))
    assert culprits(search) == [10**18 + 7]


@pytest.mark.parametrize("mode", list(Mode))
@pytest.mark.parametrize("every_change", [False, True])
def test_the_state_is_a_function_of_the_observations(mode, every_change):
    settings, rng = Settings(mode, every_change=every_change), random.Random(0)
    run = world(mode, rng, lambda point: point >= 20)
    if mode is Mode.DETERMINISTIC:
        run = lambda point: result(point, point >= 20)  # noqa: E731
    search = Search(Line(65), settings)
    for _ in range(5):
        for point in search.choose(2):
            search.record(run(point))
        again = Search(Line(65), settings, search.observations)
        assert again.choose(3, [5]) == search.choose(3, [5])
        assert repr(again.state()) == repr(search.state())
        assert again.probabilities(range(64)) == search.probabilities(range(64))


@pytest.mark.parametrize("mode", WEIGHED)
def test_the_ends_come_first_and_spare_slots_look_inside(mode):
    chosen = Search(Line(257), Settings(mode)).choose(8)
    assert chosen[:2] == [255, OLD_END]
    assert len({point for point in chosen if 0 <= point < 255}) >= 4
    assert Search(Line(257), Settings(mode, fix=True)).choose(2, running=[255])[0] == OLD_END


def test_both_rates_are_learned():
    rng = random.Random(0)
    runs = [result(p, rng.random() < (0.6 if p >= 5 else 0.1)) for p in list(range(-1, 10)) * 60]
    search = Search(Line(11), observations=runs)
    assert search.state().old == pytest.approx(0.1, abs=0.04)
    assert search.state().new == pytest.approx(0.6, abs=0.06)
    assert search.probabilities([4, 5, OLD_END]) == pytest.approx([0, 1, 0], abs=0.01)


@pytest.mark.parametrize("fix", [False, True])
@pytest.mark.parametrize("mode", [Mode.DEFAULT, Mode.TRUST_FAILURES])
def test_a_failure_that_never_shows_is_given_up_after_a_hundred_passes(mode, fix):
    search = Search(Line(257), Settings(mode, fix=fix))
    drive(search, passed, budget=120)
    state, end = search.state(), OLD_END if fix else 255
    assert (state.outcome, state.reason) == (Outcome.NOT_REPRODUCED, Reason.NEVER_FAILED)
    assert sum(o.point == end for o in search.observations) == 100
    assert (1 - state.ruled_out) ** 100 == pytest.approx(0.05)


@pytest.mark.parametrize("mode", [Mode.DEFAULT, Mode.TRUST_FAILURES])
@pytest.mark.parametrize(
    ("rate", "old_ends", "reason"),
    [
        (lambda point: 1, 1, Reason.ALIKE),
        (lambda point: 0.7, 1, Reason.ALIKE),
        (lambda point: point < 20, 1, Reason.SWAPPED),
        (lambda point: 0.7 * (point != OLD_END), 2, Reason.OLD_END_CHANGED),
    ],
)
def test_no_culprit_is_invented(mode, rate, old_ends, reason):
    rng = random.Random(0)
    graph = Graph([(str(i), [str(i - 1)]) for i in range(40)], "39", old_ends)
    search = Search(graph, Settings(mode))
    drive(search, lambda point: result(point, rng.random() < rate(point)), budget=300)
    assert (search.state().outcome, search.state().reason) == (Outcome.NOT_REPRODUCED, reason)
    assert search.state().changes == ()
    if reason is Reason.OLD_END_CHANGED:
        assert search.state().points == (-2,)


@pytest.mark.parametrize("mode", list(Mode))
@pytest.mark.parametrize("every_change", [False, True])
def test_a_range_where_nothing_can_be_run_ends(mode, every_change):
    search = Search(Line(9), Settings(mode, every_change=every_change))
    drive(search, skip, budget=10)
    assert search.state().outcome in (Outcome.AMBIGUOUS, Outcome.INCONCLUSIVE)


def test_a_point_that_breaks_after_one_run_does_not_hold_the_search_up():
    search = Search(Line(21), observations=[passed(7), skip(7)])
    drive(search, world(Mode.DEFAULT, random.Random(1), lambda point: point >= 8), budget=100)
    assert search.state().changes[0].candidates == (7, 8)


def test_broken_stretches_and_points_that_waste_runs_are_avoided():
    run = world(Mode.DEFAULT, random.Random(0), lambda point: point >= 850)
    for verdict in (Verdict.SKIP, Verdict.WASTED):
        search = Search(Line(1001))
        drive(search, lambda p, v=verdict: Observation(p, v) if 300 <= p < 800 else run(p))
        assert culprits(search) == [850]
        assert sum(o.verdict is verdict for o in search.observations) <= 20


def test_dear_builds_are_few():
    builds = {}
    for cost in (0, 30):
        rng, search = random.Random(0), Search(Line(257))
        drive(search, lambda p, rng=rng: result(p, p >= 77 and rng.random() < 0.3), build=cost)
        assert culprits(search) == [77]
        builds[cost] = len({o.point for o in search.observations})
    assert builds[30] <= 13 < builds[0]


def test_a_run_far_behind_the_suspects_stops_mattering():
    runs = [result(99, True), result(80, True), result(80, True), *[passed(60)] * 12]
    search = Search(Line(101), Settings(Mode.TRUST_FAILURES), [passed(OLD_END), *runs])
    assert search.matters(70)
    assert not search.matters(10)


@pytest.mark.parametrize(
    ("level", "step"), [(0, 1), (1e12, -500), (3e-200, 1e-201), (-1e300, 1e299)]
)
def test_a_metric_may_have_any_scale(level, step):
    rng, search = random.Random(0), Search(Line(257), METRIC)
    drive(search, lambda p: value(p, level + step * rng.gauss(p >= 99, 0.25)), budget=30)
    state = search.state()
    assert culprits(search) == [99]
    assert (state.new - state.old) / step == pytest.approx(1, abs=0.3)
    assert state.noise / abs(step) == pytest.approx(0.25, abs=0.12)


def test_two_values_on_one_side_are_no_hint_of_a_second_step():
    runs = [(28, 1.601), (-1, 1.018), (6, 1.591), (5, 1.003)]
    prior = blend(29, 30.0 * (np.arange(29) == 6))
    search = Search(Line(30), METRIC, [value(*run) for run in runs], prior=prior)
    assert (culprits(search), search.hints()) == ([6], ())


@pytest.mark.parametrize("confidence", [0.9, 0.95])
def test_the_noise_between_two_runs_is_no_step(confidence):
    blamed = 0
    for seed in range(20):
        rng, search = random.Random(seed), Search(Line(2), Settings(Mode.METRIC, confidence))
        while not search.state().outcome and len(search.observations) < 8:
            search.record(value(search.choose()[0], rng.gauss(0, 1)))
        blamed += len(culprits(search))
    assert blamed <= 2


@pytest.mark.parametrize(
    ("old", "new", "budget"),
    [
        (lambda rng: 5.0, lambda rng: 4.0, 15),
        (lambda rng: rng.gauss(5, 1e-9), lambda rng: rng.gauss(6, 1e-9), 15),
        (lambda rng: round(rng.gauss(5, 0.4)), lambda rng: round(rng.gauss(7, 0.4)), 30),
        (lambda rng: rng.gauss(5, 1), lambda rng: math.nan, 18),
        (lambda rng: -math.inf, lambda rng: rng.gauss(5, 1), 18),
        (lambda rng: rng.gauss(5, 1), lambda rng: rng.choice([math.nan, rng.gauss(5, 1)]), 150),
        (lambda rng: 0.0, lambda rng: float(rng.random() < 0.6), 100),
        (lambda rng: rng.gauss(1, 0.02), lambda rng: rng.lognormvariate(2, 0.2), 30),
        (
            lambda rng: rng.choices([rng.gauss(5, 1), 1e9, math.nan], [18, 1, 1])[0],
            lambda rng: rng.choices([rng.gauss(9, 1), 1e9, math.nan], [18, 1, 1])[0],
            100,
        ),
    ],
    ids=["exact", "jitter", "rounded", "nan", "inf", "some nan", "some ones", "uneven", "wild"],
)
def test_awkward_metrics(old, new, budget):
    for culprit in (0, 99, 255):
        rng, search = random.Random(culprit), Search(Line(257), METRIC)
        drive(search, lambda p, c=culprit, r=rng: value(p, (new if p >= c else old)(r)), 1, 0, 300)
        assert culprits(search) == [culprit]
        assert len(search.observations) <= budget


@pytest.mark.parametrize(
    ("draw", "budget"),
    [(lambda rng: 2.5, 20), (lambda rng: math.nan, 120), (lambda rng: rng.gauss(0, 1), 600)],
)
def test_a_metric_with_one_level_has_no_culprit(draw, budget):
    rng, search = random.Random(0), Search(Line(33), METRIC)
    drive(search, lambda point: value(point, draw(rng)), slots=4, budget=budget)
    assert search.state().outcome is Outcome.NOT_REPRODUCED
    assert search.state().reason is Reason.ALIKE


@pytest.mark.parametrize("slots", [1, 4])
def test_a_very_high_confidence_is_proved_at_the_parent_and_not_by_learning_the_rate(slots):
    for seed in range(6):
        rng = random.Random(seed)
        culprit = rng.randrange(200)
        search = Search(Line(201), Settings(Mode.TRUST_FAILURES, confidence=0.9999))
        run = world(Mode.TRUST_FAILURES, rng, lambda point, culprit=culprit: point >= culprit)
        drive(search, run, slots, budget=100)
        assert culprits(search) == [culprit]
