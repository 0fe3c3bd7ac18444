"""Simulate the product's search beside git-bayesect's own selection code.

    python benchmarks/search.py [--trials N] [--seed S] [--only TEXT] [--others] [--cache FILE]

Each trial plants a culprit at random in a line of commits. Every run and build is counted, those
at the ends too. Both tools run with their defaults and see the same culprits. Intervals are 95%.
"""

import argparse
import json
import math
import random
import statistics
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from git_bayesect import Bisector

from bireme_bisect.search import Costs, Line, Mode, Observation, Search, Settings, Verdict

BUDGET = 2000


@dataclass(frozen=True)
class Seeding:
    shifting: float = 1.0
    """The share of commits that draw a new offset, of standard deviation 1."""
    kept: float = 0.0
    """How much of the last offset stays when they do."""
    slope: float = 0.0
    noise: float = 0.0
    """From run to run."""
    digits: int = 12

    def offsets(self, rng, commits):
        """For each commit, the old end first."""
        offsets = [rng.gauss(0, 1)]
        for _ in range(commits):
            shifts = rng.random() < self.shifting
            offsets.append(self.kept * offsets[-1] + rng.gauss(0, 1) if shifts else offsets[-1])
        return [offset + self.slope * i for i, offset in enumerate(offsets)]


SEEDED = {
    "seeded": Seeding(),
    "seeded with jitter": Seeding(noise=0.01),
    "half seeded": Seeding(noise=1),
    "seeded and rounded": Seeding(digits=0),
    "seeded, 1 in 5 shifts": Seeding(shifting=0.2),
    "seeded with jitter, 1 in 5 shifts": Seeding(shifting=0.2, noise=0.01),
    "seeded, 1 in 20 shifts": Seeding(shifting=0.05),
    "seeded, shifts add up": Seeding(kept=1),
    "seeded, drifting": Seeding(slope=0.2),
}


@dataclass(frozen=True)
class Case:
    mode: Mode = Mode.DEFAULT
    q: float = 1.0
    p: float = 0.0
    step: float = 0.0
    outliers: float = 0.0
    seeded: str = ""
    """How harmless commits move the metric: a key of `SEEDED`. `step` is in units of that."""
    build: int = 0
    slots: int = 1
    commits: int = 256
    trials: int = 500
    ratio: float | None = None
    """The target, as a multiple of git-bayesect's cost."""
    most: float | None = None
    """The target, in runs or rounds."""

    @property
    def has_culprit(self):
        return self.step != 0 if self.mode is Mode.METRIC else self.q != self.p

    @property
    def name(self):
        parts = [self.mode.value if self.has_culprit else f"no culprit, {self.mode.value}"]
        parts += [f"{self.step:g}σ" if self.mode is Mode.METRIC else f"q={self.q:g} p={self.p:g}"]
        parts += [self.seeded] * bool(self.seeded)
        parts += [f"{self.outliers:.0%} outliers"] * bool(self.outliers)
        parts += [f"build={self.build}"] * bool(self.build)
        parts += [f"{self.slots} slots"] * (self.slots > 1)
        parts += [f"{self.commits} commits"] * (self.commits != 256)
        return ", ".join(parts)


TRUST, METRIC = Mode.TRUST_FAILURES, Mode.METRIC
RATES = ((0.7, 2000), (0.3, 500), (0.1, 250))
TARGETS = [
    Case(ratio=1.0),
    *(Case(q=q, ratio=0.95, trials=trials) for q, trials in RATES),
    *(Case(q=q, p=0.05, ratio=1.15, trials=1000) for q in (0.7, 0.3)),
    *(Case(TRUST, q=q, ratio=0.8, trials=trials) for q, trials in RATES),
    *(Case(q=q, build=10, ratio=ratio) for q, ratio in ((0.7, 0.7), (0.3, 0.45))),
    *(Case(q=q, slots=8, most=most) for q, most in ((1, 4), (0.7, 7), (0.3, 16))),
    *(Case(METRIC, step=step, most=most) for step, most in ((1, 145), (2, 42), (4, 19))),
    *(Case(METRIC, step=step, outliers=0.03) for step in (1, 2, 4)),
    *(Case(q=rate, p=rate) for rate in (0, 0.3, 1)),
    Case(METRIC),
    *(
        Case(METRIC, step=step, seeded="seeded", commits=commits, trials=40)
        for commits in (20, 256)
        for step in (0, 1, 2, 4, 8)
    ),
]
OTHERS = [
    *(Case(q=q) for q in (0.9, 0.5, 0.18)),
    *(Case(q=q, p=p) for q, p in ((0.95, 0.2), (0.5, 0.02), (0.6, 0.2))),
    *(Case(q=0.5, commits=commits) for commits in (12, 5000)),
    *(Case(TRUST, q=q) for q in (0.9, 0.5, 0.18)),
    Case(q=0.5, build=3),
    Case(q=0.5, build=100),
    Case(q=0.5, slots=3),
    Case(q=0.5, slots=32),
    *(Case(METRIC, step=step) for step in (-1.5, 3, -10, 1000)),
    Case(METRIC, step=-3, outliers=0.1, commits=2000),
    Case(q=0.6, p=0.6, commits=12),
    Case(METRIC, outliers=0.03, commits=12),
    *(
        Case(METRIC, step=step, seeded=seeded, commits=64)
        for seeded in SEEDED
        for step in (0, 3, 10)
    ),
    Case(METRIC, step=4, seeded="seeded", slots=8),
]


def observe(case, rng, point, culprit):
    changed = point >= culprit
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


def ours(case, rng, culprit):
    """The cost, the commit blamed if any, the confidence stated, and the candidates listed."""
    search = Search(Line(case.commits + 1), Settings(case.mode))
    run = seeded_runs(case, rng, culprit) if case.seeded else None
    built, rounds = set(), 0
    while not search.state().outcome and len(search.observations) < BUDGET:
        rounds += 1
        for point in search.choose(case.slots, costs=Costs(1, case.build, built)):
            built.add(point)
            search.record(run(point) if run else observe(case, rng, point, culprit))
    state = search.state()
    blamed = state.changes[0].point if state.changes else None
    listed = {candidate.point for candidate in state.candidates}
    return rounds + case.build * len(built), blamed, state.confidence, listed


def peer(case, rng, culprit):
    """The loop of `git bayesect run`, which numbers commits from the new end to the old one.

    It has no slots of its own, so its pick is run in all of them.
    """
    bisector = Bisector(np.ones(case.commits + 1))
    built, rounds = set(), 0
    while bisector.distribution.max() < 0.95 and bisector.num_total_observations < BUDGET:
        rounds += 1
        index = bisector.select()
        built.add(index)
        for _ in range(case.slots):
            seen = observe(case, rng, case.commits - 1 - index, culprit)
            bisector.record(index, seen.verdict is Verdict.FAIL)
    confidence = float(bisector.distribution.max())
    blamed = case.commits - 1 - int(bisector.distribution.argmax())
    # Naming the old end is its way to say that the range holds no culprit.
    named = confidence >= 0.95 and blamed >= 0
    return rounds + case.build * len(built), blamed if named else None, confidence, ()


def simulate(tool, case, trials, seed):
    results, wrong, listing = [], 0, 0
    for trial in range(trials):
        rng = random.Random(f"{seed} {trial} {case.q} {case.p} {case.step}")
        culprit = rng.randrange(case.commits)
        with np.errstate(divide="ignore", invalid="ignore"):
            cost, blamed, confidence, listed = tool(case, rng, culprit)
        right = blamed == culprit if case.has_culprit else blamed is None
        wrong += blamed is not None and not right
        listing += blamed is None and culprit in listed
        results.append((cost, right, None if blamed is None else confidence))
    costs = [cost for cost, _, _ in results]
    stated = [confidence for _, _, confidence in results if confidence]
    return {
        "cost": statistics.fmean(costs),
        "error": 1.96 * statistics.stdev(costs) / math.sqrt(trials),
        "right": statistics.fmean(right for _, right, _ in results),
        "stated": statistics.fmean(stated) if stated else None,
        "wrong": wrong / trials,
        "listed": listing / trials,
    }


def wilson(share, trials):
    z2 = 1.96**2 / trials
    half = math.sqrt(z2 * share * (1 - share) + z2**2 / 4)
    return (share + z2 / 2 - half) / (1 + z2), (share + z2 / 2 + half) / (1 + z2)


def row(case, mine, theirs, trials):
    low, high = wilson(mine["right"], trials)
    met = mine["right"] >= (0.95 if case.has_culprit else 0.98)
    cells = [case.name, str(trials), f"{mine['cost']:.1f} ± {mine['error']:.1f}"]
    cells += [f"{mine['right']:.1%} ({low:.1%} to {high:.1%})"]
    cells += [f"{mine['stated']:.1%}" if case.has_culprit and mine["stated"] else ""]
    if theirs:
        ratio = mine["cost"] / theirs["cost"]
        error = ratio * math.hypot(*(tool["error"] / tool["cost"] for tool in (mine, theirs)))
        cells += [f"{theirs['cost']:.1f} at {theirs['right']:.1%}", f"{ratio:.2f} ± {error:.2f}"]
    else:
        cells += ["", ""]
    if case not in TARGETS:
        return "| " + " | ".join([*cells, ""]) + " |"
    target = "95% right" if case.has_culprit else "98% right"
    if case.ratio:
        target, met = f"{case.ratio:.2f} ×", met and ratio <= case.ratio
    if case.most:
        target, met = f"{case.most}", met and mine["cost"] <= case.most
    return "| " + " | ".join([*cells, f"{target}: {'met' if met else 'MISSED'}"]) + " |"


def seeded_row(case, mine, trials):
    """Here no answer is often the best answer, so it is told from a wrong one."""
    low, high = wilson(mine["wrong"], trials)
    cells = [case.name, str(trials), f"{mine['cost']:.1f} ± {mine['error']:.1f}"]
    cells += [f"{mine[key]:.1%}" if case.has_culprit else "" for key in ("right", "listed")]
    cells += [f"{mine['wrong']:.1%} ({abs(low):.1%} to {high:.1%})"]
    target = f"5% wrong: {'met' if mine['wrong'] <= 0.05 else 'MISSED'}"
    return "| " + " | ".join([*cells, target if case in TARGETS else ""]) + " |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, help="for every case, in place of its own")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="only the cases whose name holds this text")
    parser.add_argument("--others", action="store_true", help="rates and sizes with no target")
    parser.add_argument("--cache", type=Path, help="keep git-bayesect's results in this file")
    args = parser.parse_args()
    cache = json.loads(args.cache.read_text()) if args.cache and args.cache.exists() else {}
    print("| case | trials | cost | right | stated | git-bayesect | ratio | target |")
    print("| --- " * 8 + "|")
    cases = [case for case in (OTHERS if args.others else TARGETS) if args.only in case.name]
    for case in (case for case in cases if not case.seeded):
        trials = args.trials or (100 if args.others else case.trials)
        key = f"{replace(case, mode=Mode.DEFAULT).name}; {trials} trials; seed {args.seed}"
        compared = case.mode is not METRIC and case.has_culprit
        if compared and key not in cache:
            cache[key] = simulate(peer, case, trials, args.seed)
            if args.cache:
                args.cache.write_text(json.dumps(cache))
        mine = simulate(ours, case, trials, args.seed)
        print(row(case, mine, cache[key] if compared else None, trials), flush=True)
    if seeded := [case for case in cases if case.seeded]:
        print("\n| case | trials | cost | right | listed | wrong | target |")
        print("| --- " * 7 + "|")
    for case in seeded:
        trials = args.trials or (100 if args.others else case.trials)
        print(seeded_row(case, simulate(ours, case, trials, args.seed), trials), flush=True)


if __name__ == "__main__":
    main()
