"""Simulate the product's search beside git-bayesect's own selection code.

    python benchmarks/search.py [--trials N] [--seed S] [--only TEXT] [--table NAME] [--cache FILE]

Each trial plants a culprit at random in a line of commits. Every run and build is counted, those
at the ends too. Both tools run with their defaults and see the same culprits. Intervals are 95%.
"""

import argparse
import functools
import json
import math
import statistics
from dataclasses import replace
from pathlib import Path

import numpy as np
from search_cases import HINTED, METRIC, OTHERS, TARGETS
from search_tools import World, ours, peer

from bireme_bisect.search import Mode

TABLES = {"blind": TARGETS, "hinted": HINTED, "others": OTHERS}


@functools.cache
def simulate(tool, case, trials, seed):
    results, wrong, listing = [], 0, 0
    for trial in range(trials):
        world = World.of(case, seed, trial)
        culprit = world.culprit
        with np.errstate(divide="ignore", invalid="ignore"):
            cost, blamed, confidence, listed = tool(world)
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
        cells += [brief(theirs), f"{ratio:.2f} ± {error:.2f}"]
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


def hinted_row(case, mine, plain, theirs, trials):
    low, high = wilson(mine["right"], trials)
    ratio = mine["cost"] / plain["cost"]
    cells = [case.name, str(trials), f"{mine['cost']:.1f} ± {mine['error']:.1f}"]
    cells += [f"{mine['right']:.1%} ({low:.1%} to {high:.1%})", brief(plain), f"{ratio:.2f}"]
    target, met = "95% right", mine["right"] >= 0.95
    if case.most:
        target, met = f"{case.most}", met and mine["cost"] <= case.most
    if case.of_plain:
        target, met = f"{case.of_plain} ×", met and ratio <= case.of_plain
    cells += [brief(theirs) if theirs else "", f"{target}: {'met' if met else 'MISSED'}"]
    return "| " + " | ".join(cells) + " |"


def brief(tool):
    return f"{tool['cost']:.1f} at {tool['right']:.1%}"


def heading(*names):
    print("\n| case | trials | cost | right | " + " | ".join(names) + " | target |")
    print("| --- " * (len(names) + 5) + "|")


def of_peer(case, trials, args):
    if case.mode is METRIC or not case.has_culprit or case.walks_back:
        return None
    cache = json.loads(args.cache.read_text()) if args.cache and args.cache.exists() else {}
    key = f"{replace(case, mode=Mode.DEFAULT).name}; {trials} trials; seed {args.seed}"
    if key not in cache:
        cache[key] = simulate(peer, case, trials, args.seed)
        if args.cache:
            args.cache.write_text(json.dumps(cache))
    return cache[key]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, help="for every case, in place of its own")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="only the cases whose name holds this text")
    parser.add_argument("--table", choices=TABLES, help="default: blind and hinted")
    parser.add_argument("--cache", type=Path, help="keep git-bayesect's results in this file")
    args = parser.parse_args()
    for table in [args.table] if args.table else ["blind", "hinted"]:
        headed = None
        for case in sorted(TABLES[table], key=lambda case: bool(case.seeded)):
            if args.only not in case.name:
                continue
            trials = args.trials or (100 if table == "others" else case.trials)
            mine, theirs = simulate(ours, case, trials, args.seed), of_peer(case, trials, args)
            if table == "hinted":
                plain = simulate(ours, case.plain, trials, args.seed)
                names = "no hint", "ratio", "git-bayesect"
                line = hinted_row(case, mine, plain, theirs, trials)
            elif case.seeded:
                names, line = ("listed", "wrong"), seeded_row(case, mine, trials)
            else:
                names, line = ("stated", "git-bayesect", "ratio"), row(case, mine, theirs, trials)
            if names != headed:
                heading(*(headed := names))
            print(line, flush=True)


if __name__ == "__main__":
    main()
