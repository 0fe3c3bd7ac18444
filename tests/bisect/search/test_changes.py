import random

import pytest

from bireme_bisect.search import (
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
from support.worlds import ancestry, culprits, drive, passed, random_graph, result, skip, value

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error")]
PLACES = (40, 101, 170)


def every(mode, space=None, fix=False):
    return Search(space or Line(201), Settings(mode, 0.99, fix=fix, every_change=True))


def state(states, point):
    return states[sum(point >= place for place in PLACES[: len(states) - 1])]


def story(search):
    return [(change.point, change.before, change.after) for change in search.state().changes]


@pytest.mark.parametrize(
    "states", [("A", "B", None), (None, "A", "B"), (None, "A", None), (None, "A", None, "B")]
)
@pytest.mark.parametrize(
    ("mode", "rate", "slots"),
    [
        (Mode.DETERMINISTIC, 1, 1),
        (Mode.DETERMINISTIC, 1, 4),
        (Mode.DEFAULT, 1, 1),
        (Mode.DEFAULT, 0.6, 4),
        (Mode.TRUST_FAILURES, 0.6, 1),
    ],
)
def test_each_change_is_found_with_its_failures(states, mode, rate, slots):
    rng, search = random.Random(0), every(mode, fix=bool(states[0]))
    drive(search, lambda p: result(p, (s := state(states, p)) and rng.random() < rate, s), slots)
    assert story(search) == list(zip(PLACES, states, states[1:], strict=False))
    assert search.state().outcome is Outcome.FOUND
    assert min(search.probabilities(culprits(search))) >= 0.99


@pytest.mark.parametrize("mode", [Mode.DETERMINISTIC, Mode.DEFAULT])
def test_a_failure_that_goes_and_comes_back(mode):
    search = every(mode)
    drive(search, lambda point: result(point, state([0, 1, 0, 1], point), "A"), budget=100)
    assert story(search) == [(40, None, "A"), (101, "A", None), (170, None, "A")]


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("levels", [(0, 5, 10), (0, 9, 4), (0, 6, 0), (0, 5, 1000, 995)])
def test_each_step_of_a_metric(levels, noise):
    rng, search = random.Random(0), every(Mode.METRIC)
    drive(search, lambda point: value(point, rng.gauss(state(levels, point), noise)))
    assert culprits(search) == list(PLACES[: len(levels) - 1])
    found = [level for c in search.state().changes for level in (c.old, c.new)]
    expected = [level for pair in zip(levels, levels[1:], strict=False) for level in pair]  # noqa: RUF007
    assert found == pytest.approx(expected, abs=1.5 * noise)


@pytest.mark.parametrize("mode", [Mode.DETERMINISTIC, Mode.DEFAULT, Mode.METRIC])
@pytest.mark.parametrize("seed", range(12))
def test_two_changes_in_a_history_with_merges(mode, seed):
    rng = random.Random(seed)
    graph = random_graph(rng, 30)
    truth, planted = ancestry(graph), sorted(rng.sample(range(graph.size), 2))

    def run(point):
        first, second = (change in truth[point] for change in planted)
        if mode is Mode.METRIC:
            return value(point, 3.0 * first + 7.0 * second)
        return result(point, first or second, "B" if second else "A")

    search = every(mode, graph)
    drive(search, run)
    # The second failure hides the first, which a short branch may then never show.
    seen = mode is Mode.METRIC or any(o.label == "A" for o in search.observations)
    assert culprits(search) == (planted if seen else planted[1:])


@pytest.mark.parametrize("mode", [Mode.DETERMINISTIC, Mode.DEFAULT])
def test_skips_hide_one_change_and_not_the_other(mode):
    search, states = every(mode), (None, "A", "B")
    drive(search, lambda p: skip(p) if 99 <= p < 103 else result(p, s := state(states, p), s))
    first, second = search.state().changes
    assert search.state().outcome is Outcome.AMBIGUOUS
    assert (first.point, first.candidates) == (40, ())
    assert (second.before, second.after, second.candidates) == ("A", "B", tuple(range(99, 104)))


def test_a_failure_that_is_everywhere_is_no_change():
    rng, search = random.Random(0), every(Mode.DEFAULT)
    drive(search, lambda p: result(p, 1, "noise") if rng.random() < 0.2 else result(p, p > 39, "A"))
    assert story(search) == [(40, None, "A")]


@pytest.mark.parametrize("mode", [Mode.DETERMINISTIC, Mode.DEFAULT])
@pytest.mark.parametrize(("fails", "reason"), [(False, Reason.NEVER_FAILED), (True, Reason.ALIKE)])
def test_no_change_at_all(mode, fails, reason):
    search = every(mode)
    drive(search, lambda point: result(point, fails, "A"), budget=250)
    assert (search.state().outcome, search.state().reason) == (Outcome.NOT_REPRODUCED, reason)


def test_trusted_results_that_disagree_are_reported():
    search = every(Mode.DETERMINISTIC)
    search.record(result(5, True, "A"))
    search.record(result(5, True, "B"))
    assert (search.state().reason, search.state().points) == (Reason.CONTRADICTION, (5, 5))
    search = every(Mode.DETERMINISTIC, Graph([("a", [])], "a", old_ends=2))
    drive(search, lambda point: result(point, point != -1, "A"))
    assert (search.state().reason, search.state().points) == (Reason.OLD_END_CHANGED, (-2,))


@pytest.mark.parametrize(("levels", "hints"), [((0, 10, 20), 1), ((0, 10), 0)])
def test_a_second_step_is_hinted_at(levels, hints):
    rng, search = random.Random(0), Search(Line(201), Settings(Mode.METRIC))
    drive(search, lambda point: value(point, rng.gauss(state(levels, point), 0.5)))
    assert len(search.hints()) == hints


@pytest.mark.parametrize("mode", [Mode.DETERMINISTIC, Mode.DEFAULT])
def test_another_failure_on_part_of_the_range_is_hinted_at(mode):
    runs = [passed(-1), passed(20), passed(60), result(199, True, "B")]
    search = Search(Line(201), Settings(mode), runs * 3)
    assert search.hints() == ()
    for point in (100, 100, 120, 120, 110, 110):
        search.record(Observation(point, Verdict.WASTED, label="A"))
    assert [hint.label for hint in search.hints()] == ["A"]


@pytest.mark.parametrize("mode", Mode)
@pytest.mark.parametrize(
    ("pairs", "broken"),
    [
        # Two branches each show what their untestable fork brought.
        ([("x", ["old"]), ("a", ["x"]), ("b", ["x"]), ("tip", ["a", "b"])], ["x"]),
        ([("x", ["old"]), ("a", ["x"]), ("b", ["x"]), ("tip", ["a", "b"])], ["x", "tip"]),
        # An untestable branch is merged, and forks before the first point that can be tested.
        ([("x", ["old"]), ("a", ["old"]), ("b", ["a"]), ("tip", ["x", "b"])], ["x", "old"]),
        ([("x", ["old"]), ("y", ["x"]), ("a", ["old"]), ("tip", ["y", "a"])], ["y", "old"]),
    ],
)
def test_no_commit_is_blamed_for_what_an_untestable_branch_may_have_brought(pairs, broken, mode):
    graph = Graph(pairs, "tip")
    truth, search = ancestry(graph), every(mode, graph)
    culprit = graph.points["x"]
    broken = [-1 if name == "old" else graph.points[name] for name in broken]

    def run(point):
        if point in broken:
            return skip(point)
        changed = culprit in truth[point]
        return value(point, float(changed)) if mode is Mode.METRIC else result(point, changed, "A")

    drive(search, run)
    changes = search.state().changes
    assert all(culprit in (change.point, *change.candidates) for change in changes)
    assert changes or search.state().outcome is not Outcome.FOUND
