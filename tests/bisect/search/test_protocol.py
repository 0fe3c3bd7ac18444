"""What the engine relies on, whatever the runs say and in whatever order they end."""

import math
import random

import numpy as np
import pytest

from bireme_bisect.search import (
    Costs,
    Graph,
    Line,
    Mode,
    Observation,
    Reason,
    Search,
    Settings,
    Verdict,
)
from bireme_bisect.search.elsewhere import weigh_known
from bireme_bisect.search.prior import blend
from support.worlds import drive, random_graph, result, skip, value

pytestmark = pytest.mark.filterwarnings("error")


def nonsense(rng, mode, point, culprit, chaos):
    if rng.random() < chaos:
        return rng.choice([skip(point), Observation(point, Verdict.WASTED, label="C")])
    wild = rng.random() < chaos
    if mode is Mode.METRIC:
        odd = rng.choice([math.nan, math.inf, 1.7e308, -1.7e308, 5e-324, 0.0, rng.random()])
        return value(point, odd if wild else rng.gauss(5 * (point >= culprit), 1))
    return result(point, (point >= culprit) != wild, rng.choice("AB") if wild else "A")


@pytest.mark.parametrize("hinted", [False, True])
@pytest.mark.parametrize("seed", [*range(60), 351])
def test_a_search_always_has_an_outcome_or_something_to_run(seed, hinted):
    rng = random.Random(seed)
    mode, size = list(Mode)[seed % 4], rng.choice([1, 2, 3, 8, 25])
    space = random_graph(rng, size, rng.choice([1, 3])) if rng.random() < 0.6 else Line(size + 1)
    points = range(-space.old_ends, space.size)
    skipped = {point for point in points if rng.random() < 0.1}
    settings = Settings(mode, fix=rng.random() < 0.3, every_change=rng.random() < 0.5)
    prior = None
    if hinted:
        known = [nonsense(rng, rng.choice(list(Mode)), p, size // 2, 0.2) for p in points]
        fits = np.array([rng.gauss(0, 5) for _ in range(space.size)])
        prior = blend(space.size, fits, known=weigh_known(space, known, settings))
    search = Search(space, settings, skipped=skipped, prior=prior)
    culprit, chaos, slots = rng.randrange(space.size), rng.choice([0.05, 0.3]), rng.choice([1, 3])
    running = []
    for _ in range(25):
        assert all(0 <= chance <= 1 for chance in search.probabilities(points))
        if search.state().outcome:
            assert search.choose(slots) == []
            break
        costs = Costs(rng.choice([0, 1]), rng.choice([0, 5]), points[::2])
        chosen = search.choose(slots - len(running), running, costs)
        assert len(chosen) <= slots - len(running)
        assert set(chosen) <= set(points) - skipped
        running += chosen
        assert running
        assert search.matters(running[0]) in (True, False)
        unasked = rng.random() < 0.1
        point = rng.choice(points) if unasked else running.pop(rng.randrange(len(running)))
        observation = nonsense(rng, mode, point, culprit, chaos)
        search.record(observation)
        if observation.verdict is Verdict.SKIP:
            skipped.add(point)
    assert all(hint.point in points for hint in search.hints())


@pytest.mark.parametrize("mode", [Mode.DETERMINISTIC, Mode.DEFAULT, Mode.TRUST_FAILURES])
def test_a_branch_that_hides_the_failure_does_not_put_the_blame_on_its_sibling(mode):
    pairs = [("bug", ["old"]), ("next", ["bug"]), ("hides", ["bug"]), ("tip", ["next", "hides"])]
    graph = Graph(pairs, "tip")
    passing = (-1, graph.points["hides"])

    def run(point):
        return result(point, point not in passing, "A")

    seen = [*passing, graph.points["tip"], graph.points["next"]] * 6
    search = Search(graph, Settings(mode), map(run, seen))
    assert (search.state().changes, search.choose(3)) == ((), [graph.points["bug"]])
    drive(search, run)
    assert (search.state().reason, search.state().changes) == (Reason.CONTRADICTION, ())
