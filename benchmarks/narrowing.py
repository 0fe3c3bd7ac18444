"""Runs and right answers of the smallest-set search, beside plain delta debugging.

    python benchmarks/narrowing.py [--trials N] [--seed N] [--only TEXT]

Jobs are simulated, and both searches get the same ones. Runs of the two ends are not counted: the
bisect has made them. The peer is Zeller's ddmin with a cache, and takes a set that does not build
for one that does not fail. For a flaky job it repeats a set until it fails or has passed so often
that a wrong pass has a chance of 1%, and it is told the true failure rate for that.
"""

import argparse
import math
import random
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bireme_bisect.search.subsets import Subset, subset

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.subsets import Commit, narrow, random_commit


@dataclass(frozen=True)
class Case:
    name: str
    guilty: int = 1
    q: float | None = None
    p: float = 0.0
    # Hunks that do not build without another, and pairs that need each other.
    needs: int = 0
    mutual: int = 0


CASES = (
    Case("one hunk"),
    Case("a pair", 2),
    Case("three together", 3),
    Case("one; 10 hunks need another", needs=10),
    Case("one; 10 need another, 10 pairs each other", needs=10, mutual=10),
    Case("a pair; 10 need another, 10 pairs each other", 2, needs=10, mutual=10),
    Case("one, q = 0.5", q=0.5),
    Case("a pair, q = 0.5", 2, q=0.5),
    Case("one, q = 0.5, p = 0.05", q=0.5, p=0.05),
)


def ddmin(count: int, fails: Callable[[Subset], bool]) -> Subset:
    left, parts = list(range(count)), 2
    while len(left) > 1:
        edges = [len(left) * n // parts for n in range(parts + 1)]
        pieces = [left[edges[n] : edges[n + 1]] for n in range(parts)]
        rests = (left[: edges[n]] + left[edges[n + 1] :] for n in range(parts))
        if piece := next((piece for piece in pieces if fails(subset(piece))), None):
            left, parts = piece, 2
        elif rest := next((rest for rest in rests if fails(subset(rest))), None):
            left, parts = rest, max(parts - 1, 2)
        elif parts < len(left):
            parts = min(2 * parts, len(left))
        else:
            break
    return subset(left)


def peer(commit: Commit, dice: random.Random) -> tuple[Subset, int]:
    repeats = math.ceil(math.log(0.01) / math.log(1 - commit.q)) if commit.q else 1
    known: dict[Subset, bool] = {}
    runs = 0

    def fails(some: Subset) -> bool:
        nonlocal runs
        for _ in range(0 if some in known else repeats):
            runs += 1
            known[some] = commit.builds(some) and commit.fails(some, dice)
            if known[some] or not commit.builds(some):
                break
        return known[some]

    return ddmin(len(commit.files), fails), runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="")
    given = parser.parse_args()
    print("| 200 hunks | runs: mean | most | right | ddmin: mean | most | right | ratio |")
    print("| --- " * 8 + "|")
    for case in (case for case in CASES if given.only in case.name):
        rows: list[list[tuple[bool, int]]] = [[], []]
        for trial in range(given.trials):
            dice = random.Random(f"{given.seed} {case.name} {trial}")
            commit = random_commit(dice, 200, case.guilty, case.q, case.p, case.needs, case.mutual)
            found, runs = narrow(commit, dice)
            rows[0].append((found.minimal and found.subset == commit.answer, runs))
            theirs, runs = peer(commit, dice)
            rows[1].append((theirs == commit.answer, runs))
        means = [statistics.mean(runs for _, runs in row) for row in rows]
        cells = [
            f"{mean:.1f} | {max(r for _, r in row)} | {sum(ok for ok, _ in row) / len(row):.1%}"
            for mean, row in zip(means, rows, strict=True)
        ]
        print(f"| {case.name} | {' | '.join(cells)} | {means[0] / means[1]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
