"""Noise between commits: the check of it, and a revert under it."""

import random

import pytest

from bireme_bisect.bisection.checks.noise import noise_check
from bireme_bisect.bisection.hypotheses import HypothesisSet
from bireme_bisect.bisection.revert import revert_outcome
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.bisection.verdicts import Judged, Rules
from bireme_bisect.search import Line, Mode, SearchState, Settings, Verdict


def checked(values, mode=Mode.METRIC):
    ends = frozenset({"10"}), frozenset({"-1"})
    rules = Rules(*ends, mode is Mode.DETERMINISTIC, metric=mode is Mode.METRIC)
    hypotheses = HypothesisSet(Line(12), int, Settings(mode), rules)
    hypotheses.update([Trial(n, str(p), "succeeded", value=v) for n, (p, v) in enumerate(values)])
    check = noise_check(hypotheses)
    return check.state, check.detail


def test_the_check_says_what_was_seen_of_noise():
    rng = random.Random(0)
    once = [(point, rng.gauss(0, 1)) for point in range(-1, 11)]
    assert checked(once)[0] == "unchecked"
    state, detail = checked(once * 2)
    assert state == "failed" and "always gave the same" in detail and "commits move" in detail
    state, detail = checked([(p, rng.gauss(9 * (p > 4), 1)) for p, _ in once * 3])
    assert state == "ok" and "No noise between commits" in detail
    state, detail = checked([], Mode.DETERMINISTIC)
    assert state == "ok" and "--deterministic" in detail


@pytest.mark.parametrize("known", [{"noise": 0.0, "scatter": 1.0}, {"noise": 1.0}])
def test_repeats_of_a_seeded_revert_are_one_piece_of_evidence(known):
    def outcome(value, times):
        runs = [Judged(Trial(1, "", "succeeded", value=value), Verdict.VALUE)] * times
        return revert_outcome(runs, SearchState(old=0, new=5, **known), 0.95, deterministic=False)

    assert (outcome(0.3, 2), outcome(5.5, 2)) == ("cured", "not_cured")
    assert (outcome(2.2, 3), outcome(2.2, 4)) == (None, "undecided")


def test_a_seeded_metric_with_no_clear_step_says_to_vary_the_seed(bisect, repo):
    losses = (1.02, 0.97, 1.05, 0.99, 1.08, 1.01, 1.06)
    repo.line(7, lambda i: {"loss": str(losses[i])})
    flags = ("--good", "c0", "--bad", "c6", r"--metric=loss=([\d.]+)", "--verify-revert")
    result = bisect(*flags, "--", "cat", "loss", code=1)
    assert (result["reason"], result["culprits"]) == ("noise_between_commits", [])
    assert "is the same on repeats but differs from commit to commit" in result["message"]
    assert "seed" in result["hint"] and len(result["candidates"]) == 6 and result["runs"] < 15
