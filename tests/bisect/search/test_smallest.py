"""The smallest set, on simulated commits. Every case is seeded."""

import random

import pytest

from bireme_bisect.search import Mode, Observation, Reason, Settings, Verdict
from bireme_bisect.search.smallest import SetSearch
from bireme_bisect.search.subsets import Changes, members, subset
from support.subsets import Commit, narrow, random_commit

EXACT = Settings(Mode.DETERMINISTIC)


def drive(search, verdict):
    """The sets that were run."""
    ran = []
    while not search.done:
        (some,) = search.choose()
        ran.append(some)
        search.record(Observation(some, verdict(some)))
    return ran


def needing(*guilty):
    return lambda some: Verdict.PASS if subset(guilty) & ~some else Verdict.FAIL


@pytest.mark.parametrize(("guilty", "most"), [(1, 14), (2, 30)])
def test_among_200_hunks_one_takes_14_runs_at_most_and_a_pair_30(guilty, most):
    for seed in range(60):
        dice = random.Random(seed)
        commit = random_commit(dice, 200, guilty)
        found, runs = narrow(commit, dice)
        assert (found.subset, found.minimal, found.rest) == (commit.guilty, True, "old"), seed
        assert set(found.without.values()) == {"old"}
        assert runs <= most, seed


@pytest.mark.slow
@pytest.mark.parametrize("guilty", [1, 2])
def test_a_failure_in_half_of_the_runs_is_narrowed_rightly(guilty):
    right = 0
    for seed in range(20):
        dice = random.Random(seed)
        commit = random_commit(dice, 24, guilty, q=0.5)
        right += narrow(commit, dice)[0].subset == commit.guilty
    assert right >= 19


@pytest.mark.slow
@pytest.mark.parametrize("slots", [1, 4])
def test_whatever_does_not_build_the_answer_fails_and_none_of_it_can_go(slots):
    exact = 0
    for seed in range(60):
        dice = random.Random(seed)
        commit = random_commit(dice, 24, dice.randint(1, 3), needs=4, mutual=2)
        found, _ = narrow(commit, dice, slots)
        assert found.minimal and commit.verdict(found.subset, dice) is Verdict.FAIL, seed
        for hunk in members(found.subset):
            verdict = commit.verdict(found.subset & ~(1 << hunk), dice)
            assert verdict is {"old": Verdict.PASS, "untestable": Verdict.SKIP}[found.without[hunk]]
        exact += found.subset == commit.answer
    # In the others, two hunks that need only each other have stayed.
    assert exact >= 48


def test_a_file_is_opened_only_once_it_is_known_to_matter():
    files = [hunk // 10 for hunk in range(80)]
    for some in drive(SetSearch(Changes(files), EXACT), needing(34)):
        counts = [sum(files[hunk] == file for hunk in members(some)) for file in range(8)]
        assert all(count in (0, 10) for file, count in enumerate(counts) if file != 3)


@pytest.mark.parametrize("needs", [{}, {7: [30], 30: [7]}, {7: [30]}, {30: [7]}])
def test_among_40_none_runs_without_what_it_needs_and_ten_runs_are_enough(needs):
    for guilty in range(40):
        search = SetSearch(Changes(range(40), needs), EXACT)
        ran = drive(search, needing(guilty))
        assert len(ran) <= 10
        assert all(s >> b & 1 for s in ran for a, (b,) in needs.items() if s >> a & 1)
        assert members(search.best().subset) == sorted({guilty, *needs.get(guilty, ())})


def test_a_second_cause_shows_in_the_rest():
    search = SetSearch(Changes(range(30)), EXACT)
    drive(search, lambda some: Verdict.FAIL if some & subset((4, 20)) else Verdict.PASS)
    assert (members(search.best().subset), search.best().rest) == ([4], "new")


def test_half_of_a_harmless_change_that_fails_alike_is_not_blamed():
    for seed in range(40):
        one, other, guilty = random.Random(seed).sample(range(30), 3)
        search = SetSearch(Changes(range(30)), EXACT)

        def verdict(some, one=one, other=other, guilty=guilty):
            return (
                Verdict.FAIL if (some >> one ^ some >> other | some >> guilty) & 1 else Verdict.PASS
            )

        drive(search, verdict)
        assert (members(search.best().subset), search.best().rest) == ([guilty], "old"), seed


def test_the_changes_that_cure_are_found_as_those_that_break():
    search = SetSearch(Changes(range(30)), Settings(Mode.DETERMINISTIC, fix=True))
    drive(search, lambda some: Verdict.FAIL if subset((4, 20)) & ~some else Verdict.PASS)
    assert members(search.best().subset) == [4, 20]


def test_many_that_are_needed_together_cost_a_few_runs_each():
    search, guilty = SetSearch(Changes(range(200)), EXACT), range(3, 200, 8)
    assert len(drive(search, needing(*guilty))) <= 7.5 * len(guilty)
    assert members(search.best().subset) == list(guilty)


def test_at_every_moment_the_best_so_far_fails():
    commit, dice = Commit(tuple(range(100)), subset((17, 60))), random.Random(0)
    search, sizes = SetSearch(Changes(commit.files), EXACT), []
    while not search.done:
        assert commit.verdict(search.best().subset, dice) is Verdict.FAIL
        sizes.append(search.best().subset.bit_count())
        (some,) = search.choose()
        search.record(Observation(some, commit.verdict(some, dice)))
    assert sizes == sorted(sizes, reverse=True) and len(set(sizes)) > 3


def test_the_same_runs_give_the_same_search():
    dice = random.Random(3)
    commit = random_commit(dice, 20, 2, q=0.6, needs=2)
    search = SetSearch(Changes(commit.files), Settings())
    drive(search, lambda some: commit.verdict(some, dice))
    again = SetSearch(Changes(commit.files), Settings(), search.observations)
    assert again.done and again.best() == search.best()


def test_trusted_results_that_disagree_give_no_minimal_set():
    search = SetSearch(Changes(range(8)), EXACT)
    search.record(Observation(255, Verdict.FAIL))
    search.record(Observation(255, Verdict.PASS))
    assert search.done and not search.best().minimal
    assert search.best().reason is Reason.CONTRADICTION
