"""One simulated bisect, by Bireme's search or by git-bayesect's."""

import math
import random
from dataclasses import dataclass, replace

import numpy as np
import regressions
from git_bayesect import Bisector
from search_cases import CRASHES, METRIC, SEEDED, Case

from bireme_bisect.bisection.window import window_mean
from bireme_bisect.git.history import GROWTH
from bireme_bisect.search import Costs, Line, Observation, Search, Settings, Verdict
from bireme_bisect.search.elsewhere import weigh_known
from bireme_bisect.search.prior import blend

BUDGET = 2000
HISTORY = 5000
"""How many commits there are in all, where no good one is given."""


@dataclass(frozen=True)
class World:
    """One history of a case. Both tools get the same, with the same hints."""

    case: Case
    rng: random.Random
    commits: int
    culprit: int
    known: list[Observation]
    fits: np.ndarray | None

    @classmethod
    def of(cls, case, seed, trial):
        rng = random.Random(f"{seed} {trial} {case.q} {case.p} {case.step}")
        commits, culprit, fits = case.commits, rng.randrange(case.commits), None
        hints = random.Random(f"{seed} {trial} hints")
        if case.prior.startswith("real"):
            fits, culprit = regressions.held_out(trial)
            commits, fits = len(fits), fits if case.prior == "real" else None
        elif case.prior:
            wrong = (
                culprit + 1 if case.prior == "the child" else culprit + hints.randrange(1, commits)
            )
            fits = 30.0 * (np.arange(commits) == wrong % commits)
        known = list(known_results(case, hints, culprit)) if case.known else []
        return cls(case, rng, commits, culprit, known, fits)


def known_results(case, rng, culprit):
    known = case.known
    there = case if known.q is None else replace(case, q=known.q, p=known.p)
    for point in range(case.commits):
        if rng.random() < known.share:
            seen = observe(there, rng, point, culprit + known.later)
            other = Verdict.PASS if seen.verdict is Verdict.FAIL else Verdict.FAIL
            yield replace(seen, verdict=other) if rng.random() < known.wrong else seen


def curve(rng, level):
    """A loss's last values. Each run has an offset, and half of each step's noise carries over."""
    offset, noise, values = rng.gauss(0, 0.2), rng.gauss(0, 1), []
    for _ in range(50):
        noise = noise / 2 + rng.gauss(0, math.sqrt(0.75))
        values.append(level + offset + noise)
    return values


def timed(case, rng, seen, culprit, limit):
    if seen.verdict is Verdict.FAIL:
        seconds = CRASHES[case.crash](rng, seen.point - culprit)
        if seconds < (limit or 1):
            return replace(seen, seconds=seconds, limit=limit)
    return Observation(seen.point, Verdict.PASS, seconds=limit or 1, limit=limit, cut=bool(limit))


def observe(case, rng, point, culprit):
    changed = point >= culprit
    if case.curve:
        values = curve(rng, 100 + case.step * changed)
        return Observation(point, Verdict.VALUE, window_mean(values, case.window))
    if case.mode is METRIC:
        # An outlier has ten times the usual noise.
        noise = rng.gauss(0, 10 if rng.random() < case.outliers else 1)
        return Observation(point, Verdict.VALUE, 100 + case.step * changed + noise)
    failed = rng.random() < (case.q if changed else case.p)
    return Observation(point, Verdict.FAIL if failed else Verdict.PASS)


def seeded_runs(case, rng, culprit):
    seeding = SEEDED[case.seeded]
    offsets = seeding.offsets(rng, case.commits)

    def run(point):
        value = case.step * (point >= culprit) + offsets[point + 1] + rng.gauss(0, seeding.noise)
        return Observation(point, Verdict.VALUE, round(100 + value, seeding.digits))

    return run


def ours(world):
    """The cost, the commit blamed if any, the confidence stated, and the candidates listed."""
    case, rng, culprit = world.case, world.rng, world.culprit
    if case.walks_back:
        return walking_back(world)
    line, settings = Line(world.commits + 1), Settings(case.mode)
    known = weigh_known(line, world.known, settings) if world.known else None
    search = Search(line, settings, prior=blend(line.size, world.fits, known=known))
    run = seeded_runs(case, rng, culprit) if case.seeded else None
    built, cost = set(), 0
    while not search.state().outcome and len(search.observations) < BUDGET:
        for point in search.choose(case.slots, costs=Costs(1, case.build, built)):
            built.add(point)
            seen = run(point) if run else observe(case, rng, point, culprit)
            if case.crash:
                seen = timed(
                    case, rng, seen, culprit, search.limit(point) if case.cut_short else None
                )
            search.record(seen)
        cost += seen.seconds or 1
    return cost + case.build * len(built), *answer(search)


def answer(search, first=0):
    state = search.state()
    blamed = first + state.changes[0].point if state.changes else None
    return blamed, state.confidence, {first + candidate.point for candidate in state.candidates}


def walking_back(world):
    case, size, runs = world.case, 1, []
    while True:
        size = min(size * GROWTH, HISTORY)
        first = world.commits - size
        shifted = [replace(run, point=run.point - first) for run in runs]
        search = Search(Line(size + 1), Settings(case.mode, guessed_end=True), shifted)
        while not (search.ends_alike() and size < HISTORY):
            if search.state().outcome or len(runs) >= BUDGET:
                return len(runs), *answer(search, first)
            (point,) = search.choose()
            runs.append(observe(case, world.rng, first + point, world.culprit))
            search.record(replace(runs[-1], point=point))


def peer(world):
    """The loop of `git bayesect run`, which numbers commits from the new end to the old one.

    It has no slots of its own, so its pick is run in all of them. It takes known results as runs
    of its own.
    """
    case, rng, last = world.case, world.rng, world.commits - 1
    prior = blend(world.commits, world.fits)
    weights = prior.weights[::-1] * world.commits if prior else np.ones(world.commits)
    bisector = Bisector(np.append(weights, 1))
    for seen in world.known:
        bisector.record(last - seen.point, seen.verdict is Verdict.FAIL)
    built, cost = set(), 0
    while bisector.distribution.max() < 0.95 and bisector.num_total_observations < BUDGET:
        index = bisector.select()
        built.add(index)
        for _ in range(case.slots):
            seen = observe(case, rng, last - index, world.culprit)
            seen = timed(case, rng, seen, world.culprit, None) if case.crash else seen
            bisector.record(index, seen.verdict is Verdict.FAIL)
        cost += seen.seconds or 1
    confidence = float(bisector.distribution.max())
    blamed = last - int(bisector.distribution.argmax())
    # Naming the old end is its way to say that the range holds no culprit.
    named = confidence >= 0.95 and blamed >= 0
    return cost + case.build * len(built), blamed if named else None, confidence, ()
