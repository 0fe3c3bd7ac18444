"""Made-up histories and results, and a loop that drives a search as the engine does."""

from bireme_bisect.search import Costs, Graph, Observation, Verdict


def random_graph(rng, size, old_ends=1):
    """Several roots, branches off branches and octopus merges, given in no order."""
    parents = {}
    for i in range(size):
        known = ["outside", *list(parents)[-6:]]
        parents[f"c{i}"] = rng.sample(known, min(rng.choice([1, 1, 1, 2, 2, 3]), len(known)))
    parents["tip"] = sorted(set(parents) - {p for named in parents.values() for p in named})
    pairs = list(parents.items())
    rng.shuffle(pairs)
    return Graph(pairs, "tip", old_ends)


def ancestry(space):
    """Each point's ancestors, by brute force."""
    found = {end: set() for end in range(-space.old_ends, 0)}
    for point in range(space.size):
        found[point] = {point}.union(*(found[parent] for parent in space.parents(point)))
    return found


def hidden_with(truth, culprit, broken):
    """The candidates that no testable point tells from the culprit."""
    testable = [ancestors for point, ancestors in truth.items() if point not in broken]
    same = (c for c in truth if c >= 0 and all((c in a) == (culprit in a) for a in testable))
    return set(same)


def result(point, failed, label=None):
    return Observation(point, Verdict.FAIL, label=label) if failed else passed(point)


def passed(point):
    return Observation(point, Verdict.PASS)


def skip(point):
    return Observation(point, Verdict.SKIP)


def value(point, number):
    return Observation(point, Verdict.VALUE, number)


def drive(search, run, slots=1, build=0, budget=1500):
    """Run to the outcome, and give the number of rounds."""
    rounds, built = 0, set()
    while search.state().outcome is None:
        assert len(search.observations) < budget, search.state()
        points = search.choose(slots, costs=Costs(1, build, built))
        assert 0 < len(points) <= slots
        rounds += 1
        for point in points:
            built.add(point)
            search.record(run(point))
    return rounds


def culprits(search):
    return [change.point for change in search.state().changes]
