import math
import random
import subprocess
import sys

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
from support import SHARED
from support.worlds import (
    ancestry,
    culprits,
    drive,
    hidden_with,
    passed,
    random_graph,
    result,
    skip,
)

EXACT = Settings(Mode.DETERMINISTIC)


@pytest.mark.parametrize("seed", range(300))
def test_random_histories_with_skips_agree_with_brute_force(seed):
    rng = random.Random(seed)
    graph = random_graph(rng, rng.randrange(1, 45), old_ends=rng.choice([1, 1, 3]))
    truth = ancestry(graph)
    culprit, fix, share = rng.randrange(graph.size), rng.random() < 0.3, rng.choice([0, 0.2, 0.6])
    broken = {point for point in range(graph.size - 1) if rng.random() < share}
    known = {point for point in broken if rng.random() < 0.3}
    search = Search(graph, Settings(Mode.DETERMINISTIC, fix=fix), skipped=known)
    drive(
        search,
        lambda p: skip(p) if p in broken else result(p, (culprit in truth[p]) != fix),
        slots=rng.choice([1, 1, 2, 5]),
        build=rng.choice([0, 10]),
    )
    expected, state = hidden_with(truth, culprit, broken), search.state()
    assert {candidate.point for candidate in state.candidates} == expected
    assert state.outcome is (Outcome.FOUND if len(expected) == 1 else Outcome.AMBIGUOUS)
    ran = [observation.point for observation in search.observations]
    assert len(ran) == len(set(ran))
    assert not known & set(ran)
    assert set(range(-graph.old_ends, 0)) | {graph.new_end} <= set(ran)


@pytest.mark.parametrize("values", [2, 3, 257, 7600 - 760 + 1, 10**18])
def test_a_line_is_halved(values):
    for culprit in {0, values // 3, values - 2}:
        culprit = min(culprit, values - 2)
        search = Search(Line(values), EXACT)
        drive(search, lambda point, culprit=culprit: result(point, point >= culprit))
        assert culprits(search) == [culprit]
        assert [o.point for o in search.observations[:2]] == [values - 2, OLD_END]
        assert len(search.observations) <= 2 + math.ceil(math.log2(values - 1))


@pytest.mark.parametrize("mode", [Mode.DETERMINISTIC, Mode.DEFAULT])
def test_a_line_may_be_wider_than_a_float_can_count(mode):
    size = 10**400
    search = Search(Line(size + 1), Settings(mode), [result(size - 1, True), passed(OLD_END)] * 5)
    assert 0.4 < search.choose()[0] / size < 0.6
    search = Search(Line(size + 1), Settings(mode), [result(9, True), passed(5)] * 900)
    drive(search, lambda point: result(point, point >= 7), budget=1900)
    assert culprits(search) == [7]


def test_slots_cut_the_range_into_equal_parts():
    assert sorted(Search(Line(701), EXACT).choose(8)) == [-1, *range(99, 700, 100)]
    for culprit in range(0, 567, 41):
        search = Search(Line(7 * 9 * 9 + 1), EXACT)
        assert drive(search, lambda p, culprit=culprit: result(p, p >= culprit), slots=8) == 3


def test_runs_in_flight_are_not_repeated_and_can_stop_mattering():
    search = Search(Line(101), EXACT, [result(99, True), passed(OLD_END)])
    assert search.choose(1, running=[24]) in ([61], [62])
    assert search.matters(24)
    search.record(passed(61))
    assert not search.matters(24)
    assert search.matters(80)


def test_a_broken_stretch_is_stepped_over():
    search = Search(Line(1001), EXACT)
    drive(search, lambda point: skip(point) if 300 <= point < 800 else result(point, point >= 123))
    assert culprits(search) == [123]
    assert sum(o.verdict is Verdict.SKIP for o in search.observations) <= 4


def test_a_wasted_run_is_no_evidence_and_an_end_is_tried_again():
    search = Search(Line(11), EXACT, [Observation(9, Verdict.WASTED)])
    assert search.choose() == [9]
    assert search.state().left == 10


@pytest.mark.parametrize(
    ("failing", "fix", "reason"),
    [
        (set(), False, Reason.NEVER_FAILED),
        (set(), True, Reason.NEVER_FAILED),
        ({-1, -2, 9}, False, Reason.ALIKE),
        ({-1, -2, 9}, True, Reason.ALIKE),
        ({-1, -2}, False, Reason.SWAPPED),
        ({9}, True, Reason.SWAPPED),
        ({-2, 9}, False, Reason.OLD_END_CHANGED),
        ({-1}, True, Reason.OLD_END_CHANGED),
    ],
)
def test_ends_that_do_not_frame_a_change_are_reported(failing, fix, reason):
    graph = Graph([(str(i), [str(i - 1)]) for i in range(10)], "9", old_ends=2)
    search = Search(graph, Settings(Mode.DETERMINISTIC, fix=fix))
    assert drive(search, lambda point: result(point, point in failing)) == 3
    assert (search.state().outcome, search.state().reason) == (Outcome.NOT_REPRODUCED, reason)
    if reason is Reason.OLD_END_CHANGED:
        assert search.state().points == (-2,)


@pytest.mark.parametrize("later", [3, 6])
def test_a_pass_at_or_after_a_failure_is_a_contradiction(later):
    state = Search(Line(11), EXACT, [result(3, True), passed(later)]).state()
    assert (state.outcome, state.reason) == (Outcome.INCONCLUSIVE, Reason.CONTRADICTION)
    assert state.points == (3, later)


def test_one_bug_on_two_branches_does_not_put_the_blame_on_their_fork():
    graph = Graph([("fork", []), ("a", ["fork"]), ("b", ["fork"]), ("m", ["a", "b"])], "m")
    search = Search(graph, EXACT, [result(graph.points[name], True) for name in "ab"])
    drive(search, lambda point: result(point, point > 0))
    assert culprits(search) == [graph.points["a"]]


@pytest.mark.skipif(not SHARED.exists(), reason="the shared folder with Paddle's history is absent")
def test_paddles_history_takes_at_most_twelve_runs(tmp_path):
    def git(*args):
        return subprocess.check_output(["git", "-C", tmp_path, *args], text=True).strip()

    subprocess.run([sys.executable, SHARED / "bin" / "replay-history", tmp_path], check=True)
    lines = [line.split() for line in git("rev-list", "--parents", "bd84409..30b7032").splitlines()]
    graph = Graph([(line[0], line[1:]) for line in lines], lines[0][0])
    search = Search(graph, EXACT)
    drive(search, lambda p: result(p, p >= 0 and git("show", f"{graph.commits[p]}:state") == "bad"))
    assert culprits(search) == [graph.points[git("rev-parse", "00e596e")]]
    assert len(search.observations) <= 12
