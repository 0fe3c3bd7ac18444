"""Priors on real regressions: choose the signs' weights on one set, and measure another.

    python benchmarks/regressions.py fit FOLDER
    python benchmarks/regressions.py measure FOLDER

FOLDER has a folder for each regression, which holds:

    case.json    "repo", "good", "bad", "culprit", and "git_dir", a clone that has the range
    failure.log  the output of a failing run
    loaded.txt   the repository's files that the run loaded, if they are known

Each command records the set in regressions.json. `search.py` reads the measured one from there.
"""

import argparse
import functools
import json
from pathlib import Path

import numpy as np

from bireme_bisect.bisection import signs
from bireme_bisect.git.changes import read_changes
from bireme_bisect.git.history import load_range
from bireme_bisect.git.repository import discover
from bireme_bisect.search import Graph
from bireme_bisect.search.prior import blend
from bireme_launcher.store.files import tail

RECORD = Path(__file__).with_suffix(".json")


@functools.cache
def recorded():
    return json.loads(RECORD.read_text()) if RECORD.exists() else {}


def held_out(trial):
    """How well each commit fits the failure, and which is the culprit."""
    if recorded()["weights"] != signs.WEIGHTS:
        raise SystemExit("The weights have changed: run `regressions.py measure` again.")
    case = recorded()["measured"][trial % len(recorded()["measured"])]
    return np.array(case["fits"].split(), float), case["position"]


def read_case(folder):
    """Its public facts, each commit's signs, and the culprit's place among them."""
    case = json.loads((folder / "case.json").read_text())
    repository = discover(case["git_dir"])
    graph = Graph(load_range(repository, [case["good"]], case["bad"]).items(), case["bad"])
    loaded = (folder / "loaded.txt").read_text() if (folder / "loaded.txt").exists() else ""
    clues = signs.Clues(tail(folder / "failure.log", signs.MOST_PRINTED), loaded.splitlines())
    found = signs.measure(read_changes(repository, graph.commits), clues)
    facts = {"repo": case["repo"], **{key: case[key][:12] for key in ("good", "bad", "culprit")}}
    strengths = np.array([sign.strengths for sign in found], float)
    return facts, strengths, graph.points[case["culprit"]]


def bits_gained(fits, culprit):
    prior = blend(len(fits), fits)
    return float(np.log2(prior.weights[culprit] * len(fits))) if prior else 0.0


def best_weights(cases):
    from scipy.optimize import minimize

    def loss(weights):
        return weights @ weights / 2 - sum(bits_gained(s @ weights, at) for _, s, at in cases)

    return minimize(loss, np.full(len(signs.WEIGHTS), 0.5)).x


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=["fit", "measure"])
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    cases = [read_case(path.parent) for path in sorted(args.folder.glob("*/case.json"))]
    record = recorded()
    if args.command == "fit":
        print(dict(zip(signs.WEIGHTS, best_weights(cases).round(2).tolist(), strict=True)))
        record["fitted"] = [facts for facts, _, _ in cases]
    else:
        record["weights"] = signs.WEIGHTS
        record["measured"] = [
            {**facts, "position": at, "fits": " ".join(f"{fit:.1f}" for fit in signs.fits(s))}
            for facts, s, at in cases
        ]
    RECORD.write_text(json.dumps(record, indent=0) + "\n")
    gains = np.array([bits_gained(signs.fits(s), at) for _, s, at in cases])
    print(f"{len(cases)} regressions: {gains.mean():.1f} bits gained; {sum(gains < 0)} lost some.")


if __name__ == "__main__":
    main()
