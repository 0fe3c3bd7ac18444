"""Learning the failure and judging runs, with the real search and made-up runs."""

import random
from dataclasses import replace

import pytest

from bireme_bisect.bisection.hypotheses import HypothesisSet
from bireme_bisect.bisection.revert import revert_outcome
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.bisection.verdicts import Judged, Rules, judge, targets
from bireme_bisect.search import Costs, Line, Mode, Outcome, Reason, SearchState, Settings, Verdict
from bireme_jobs.failures.model import Failure
from bireme_jobs.failures.signature import make_failure

SIZE = 32
GOOD, BAD = -1, SIZE - 1
CRASH = make_failure("exception", "ValueError: the batch has more rows than the table holds")
REWORDED = make_failure("exception", "ValueError: the batch has more rows than the table can hold")
NOISE = make_failure("exception", "OSError: the data server did not answer")
UNBUILDABLE = make_failure("setup_failed", "setup exited with code 2")


def failing_tests(*names):
    ids = tuple(f"t.py::{name}" for name in names)
    return Failure(
        "test_failed", f"{ids[0]} failed: assert 0", "test_failed:" + ",".join(ids), tests=ids
    )


def inquire(world, mode=Mode.DEFAULT, slots=1, **rules):
    """`world(point)` is the failure of a run there, or None."""
    deterministic = mode is Mode.DETERMINISTIC
    ends = frozenset({str(BAD)}), frozenset({str(GOOD)})
    hypotheses = HypothesisSet(
        Line(SIZE + 1), int, Settings(mode), Rules(*ends, deterministic, **rules)
    )
    trials, running = [], []
    while not hypotheses.done:
        running += hypotheses.choose(slots - len(running), running, Costs())
        # The last to start ends first, so with several slots the failing end is slow to be heard.
        point = running.pop(-1 if len(trials) < 8 else 0)
        failure = world(point)
        state = "untestable" if failure is UNBUILDABLE else "failed" if failure else "succeeded"
        trials.append(Trial(len(trials) + 1, str(point), state, failure))
        hypotheses.update(trials)
        assert len(trials) < 1500
    return hypotheses, trials


def culprit(hypotheses):
    assert hypotheses.state.outcome is Outcome.FOUND and not hypotheses.leader.blocked
    return hypotheses.state.changes[0].point


@pytest.mark.parametrize("slots", [1, 4])
def test_a_failure_that_the_good_end_shares_is_not_the_regression_though_it_came_first(slots):
    right = 0
    for seed in range(8):
        rng, seen = random.Random(seed), []

        def world(point, rng=rng, seen=seen):
            seen.append(point)
            if (point == BAD and seen.count(BAD) == 1) or rng.random() < 0.25:
                return NOISE
            return CRASH if point >= 20 and rng.random() < 0.6 else None

        hypotheses, _ = inquire(world, slots=slots)
        found = hypotheses.state.outcome is Outcome.FOUND and culprit(hypotheses) == 20
        right += found and hypotheses.leader.target.failure == CRASH
    assert right >= 7


def test_noise_alone_blames_no_commit():
    rng = random.Random(1)
    hypotheses, _ = inquire(lambda point: NOISE if rng.random() < 0.4 else None)
    assert (hypotheses.state.outcome, hypotheses.state.reason) == (
        Outcome.NOT_REPRODUCED,
        Reason.ALIKE,
    )


@pytest.mark.parametrize("mode", [Mode.DETERMINISTIC, Mode.DEFAULT])
@pytest.mark.parametrize("slots", [1, 4])
def test_a_failure_may_drift_with_the_code(mode, slots):
    assert CRASH.signature != REWORDED.signature
    hypotheses, _ = inquire(lambda p: None if p < 9 else CRASH if p < 25 else REWORDED, mode, slots)
    assert culprit(hypotheses) == 9


def test_a_like_failure_that_the_good_end_has_is_not_drift():
    hypotheses, _ = inquire(lambda p: CRASH if p < 9 else REWORDED, Mode.DETERMINISTIC)
    assert hypotheses.leader.blocked.at == str(GOOD)


def test_a_persistent_other_failure_is_tried_thrice_at_most_and_steered_round():
    hypotheses, trials = inquire(lambda p: NOISE if 8 <= p <= 22 else CRASH if p >= 26 else None)
    assert culprit(hypotheses) == 26
    lost = [trial.at for trial in trials if trial.failure is NOISE]
    assert lost and max(map(lost.count, lost)) <= 3 and len(set(lost)) < 15


def test_a_build_that_failed_once_does_not_hide_the_culprit():
    tried = set()

    def world(point):
        first = point not in tried
        tried.add(point)
        return UNBUILDABLE if first and point in (GOOD, 11) else CRASH if point >= 12 else None

    assert culprit(inquire(world)[0]) == 12


def test_a_build_that_always_fails_is_tried_twice_at_most():
    hypotheses, trials = inquire(lambda p: UNBUILDABLE if p == 11 else CRASH if p >= 12 else None)
    assert hypotheses.state.outcome is Outcome.AMBIGUOUS
    assert [trial.at for trial in trials].count("11") == 2


@pytest.mark.parametrize("mode", [Mode.DETERMINISTIC, Mode.DEFAULT])
@pytest.mark.parametrize("slots", [1, 4])
def test_a_test_that_always_fails_does_not_hide_the_one_that_broke(mode, slots):
    def world(point):
        return failing_tests("test_old", *(["test_new"] if point >= 7 else []))

    hypotheses, _ = inquire(world, mode, slots)
    assert (culprit(hypotheses), hypotheses.leader.target.test) == (7, "t.py::test_new")


def test_another_test_that_fails_for_a_while_says_nothing_of_ours():
    def world(point):
        """As under `pytest -x`, where the first failure ends the session."""
        if 10 <= point <= 20:
            return failing_tests("test_early")
        return failing_tests("test_new") if point >= 5 else None

    assert culprit(inquire(world, Mode.DETERMINISTIC)[0]) == 5


def test_any_failure_takes_the_first_of_two():
    def world(point):
        return None if point < 5 else NOISE if point < 8 else CRASH

    assert culprit(inquire(world, Mode.DETERMINISTIC, any_failure=True)[0]) == 5
    (change,) = inquire(world, Mode.DETERMINISTIC)[0].state.changes
    assert change.candidates == (5, 6, 7, 8)


@pytest.mark.parametrize("mode", [Mode.DETERMINISTIC, Mode.DEFAULT])
def test_ends_given_the_wrong_way_round_are_recognised(mode):
    hypotheses, _ = inquire(lambda point: CRASH if point < 9 else None, mode)
    assert hypotheses.state.reason is Reason.SWAPPED


def test_a_revert_needs_as_many_passes_as_the_failures_rate_calls_for():
    def outcome(verdicts):
        runs = [Judged(Trial(1, "", "succeeded"), verdict) for verdict in verdicts]
        return revert_outcome(runs, SearchState(old=0.0, new=0.3), 0.95, deterministic=False)

    assert outcome([Verdict.PASS] * 8) is None
    assert outcome([Verdict.PASS] * 9) == "cured"
    assert outcome([Verdict.PASS, Verdict.FAIL]) == "not_cured"
    assert outcome([Verdict.WASTED] * 5) == "untestable"


def test_one_value_of_a_metric_does_not_settle_a_revert():
    def outcome(*values):
        runs = [Judged(Trial(1, "", "succeeded", value=v), Verdict.VALUE) for v in values]
        return revert_outcome(runs, SearchState(old=1, new=2, noise=0.1), 0.95, deterministic=False)

    assert (outcome(1.0), outcome(1.0, 1.1), outcome(2.0, 1.9)) == (None, "cured", "not_cured")
    assert outcome(50.0, 1.0, 1.0, 1.0) == "cured"


@pytest.mark.parametrize(
    ("kind", "message", "code"),
    [
        ("no_tests", "file or directory not found: test_n.py", 4),
        ("exit", "exit code 5", 5),
        ("command_failed", "can't open file 'test_n.py': [Errno 2] No such file or directory", 2),
        ("command_failed", "cannot open t.sh: No such file", 2),
        ("exit", "exit code 126", 126),
        ("exit", "exit code 127", 127),
    ],
)
def test_a_missing_test_can_be_the_failure_of_a_bad_end_but_not_of_a_broken_one(
    kind, message, code
):
    trials = [Trial(1, "end", "failed", make_failure(kind, message), code)]
    bad = Rules(frozenset({"end"}), frozenset({"other"}), deterministic=True, pytest=True)
    broken = replace(bad, fix=True)
    assert targets(trials, bad) and not targets(trials, broken)
    for rules, verdict in [
        (replace(bad, every_change=True), Verdict.FAIL),
        (replace(broken, every_change=True), Verdict.SKIP),
        (replace(broken, any_failure=True), Verdict.FAIL),
    ]:
        assert judge(trials, rules, None)[0].verdict is verdict
