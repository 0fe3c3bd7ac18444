"""Two branches with a cause each, as after a cherry-pick. Every trial is seeded."""

import random

import pytest

from bireme_bisect.search import Graph, Mode, Outcome, Reason, Search, Settings
from support.worlds import ancestry, culprits, drive, result, value

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error")]
PARENTS = {"base": ["old"], "fork": ["base"], "a": ["fork"], "b": ["fork"], "tip": ["a", "b"]}
WORLDS = {
    "steady": (Settings(), lambda rng, point, has: result(point, has)),
    "flaky": (Settings(), lambda rng, point, has: result(point, has and rng.random() < 0.6)),
    "trusted": (Settings(Mode.TRUST_FAILURES), lambda rng, point, has: result(point, has)),
    "fix": (Settings(fix=True), lambda rng, point, has: result(point, not has)),
    "metric": (Settings(Mode.METRIC), lambda rng, point, has: value(point, rng.gauss(20 * has, 1))),
}


def searched(world, seed, causes, slots=1, skipped=()):
    """It begins with runs of both branches, which point to the fork."""
    (settings, draw), space, rng = WORLDS[world], Graph(PARENTS.items(), "tip"), random.Random(seed)
    truth, points = ancestry(space), space.points

    def run(point):
        return draw(rng, point, any(points[cause] in truth[point] for cause in causes))

    first = [-1, *(points[name] for name in ("tip", "a", "b", "base"))]
    search = Search(space, settings, map(run, first * 8), [points[name] for name in skipped])
    drive(search, run, slots, budget=400)
    return search, [space.commits[point] for point in culprits(search)]


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize("seed", range(4))
def test_the_commit_at_which_they_part_is_not_blamed(world, seed):
    search, blamed = searched(world, seed, "ab", slots=1 + seed % 2)
    assert blamed in ([], ["a"], ["b"])
    if search.state().reason is Reason.CONTRADICTION:
        *branches, fork = (search.space.commits[point] for point in search.state().points)
        assert (sorted(branches), fork) == (["a", "b"], "fork")


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize("seed", range(4))
def test_it_is_blamed_if_it_is_the_culprit_and_only_after_it_has_been_run(world, seed):
    search, blamed = searched(world, seed, ["fork"], slots=1 + seed % 2)
    assert blamed == ["fork"]
    assert search.space.points["fork"] in {run.point for run in search.observations}


def test_one_that_cannot_be_run_is_still_inferred():
    search, blamed = searched("steady", 0, ["fork"], skipped=["fork"])
    assert (search.state().outcome, blamed) == (Outcome.FOUND, ["fork"])
