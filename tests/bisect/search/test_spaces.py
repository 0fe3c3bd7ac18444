import random

import numpy as np
import pytest

from bireme_bisect.search import Graph, Line, Observation, Search, Settings, Verdict, spans
from support.worlds import ancestry, random_graph


def test_spans_agree_with_sets():
    rng = random.Random(0)
    for _ in range(300):
        a, b = ({rng.randrange(-3, 20) for _ in range(rng.randrange(15))} for _ in range(2))
        first, second = spans.of(a), spans.of(b)
        assert spans.both(first, second) == spans.of(a & b)
        assert spans.without(first, second) == spans.of(a - b)
        assert list(spans.members(first)) == sorted(a)
        for point in range(-4, 22):
            assert spans.holds(first, point) == (point in a)
            below = [p for p in sorted(a) if p <= point][-1:]
            above = [p for p in sorted(a) if p >= point][:1]
            assert spans.around(first, point) == sorted({*below, *above})


def test_a_graph_knows_exactly_who_descends_from_whom():
    for seed in range(40):
        graph = random_graph(random.Random(seed), 40)
        truth = ancestry(graph)
        assert truth[graph.new_end] == set(range(graph.size))
        for point in range(graph.size):
            assert set(spans.members(graph.ancestors(point))) == truth[point]
            later = {other for other in range(graph.size) if point in truth[other]}
            assert set(spans.members(graph.descendants(point))) == later


def test_cuts_bracket_the_target_weight():
    for seed in range(20):
        graph = random_graph(random.Random(seed), 60)
        whole = ((0, graph.size),)
        miss = {p: abs(len(a) / graph.size - 0.3) for p, a in ancestry(graph).items() if p >= 0}
        cuts = graph.cuts(whole, np.ones(1), np.array([0.3]), whole)
        assert min(miss[point] for point in cuts) == min(miss.values())


def test_a_deep_history_needs_no_recursion():
    graph = Graph(((str(i), [str(i - 1)]) for i in range(20_000)), "19999")
    assert graph.ancestors(graph.new_end) == ((0, 20_000),)
    assert graph.commits[graph.points["7"]] == "7"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Line(1), "two values"),
        (lambda: Graph([("a", [])], "b"), "not in the range"),
        (lambda: Graph([("a", ["b"]), ("b", ["a"])], "b"), "its own ancestor"),
        (lambda: Settings(confidence=1), "between 0 and 1"),
        (lambda: Observation(0, Verdict.VALUE), "a value goes with"),
        (lambda: Search(Line(3)).record(Observation(2, Verdict.PASS)), "not in the space"),
    ],
)
def test_misuse_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
