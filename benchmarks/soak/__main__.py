"""Train a checkpointing PyTorch job on three hosts through random faults. Needs root.

    python -m benchmarks.soak [--faults 100] [--seed 0] [--only KIND]

A run is right if every failure that it reports is a fault that struck it, if it ends with the
weights of an undisturbed run, by itself or through `bireme resume`, and if it leaves no process.
The seed fixes the faults and their delays; the step at which each lands depends on the machine.
"""

import argparse
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from benchmarks.soak.faults import KINDS
from benchmarks.soak.site import Site

from support.hosts import World

MOST_RESUMES = 12


class Run:
    """One run, from its launch to its weights."""

    def __init__(self, site, tally):
        self.site, self.tally = site, tally
        self.struck, self.wrong, self.resumes = [], [], 0
        site.begin()

    def strike(self, kind, draw, *, near_the_end):
        while not self.site.trains():
            if self.settle():
                return
        if near_the_end:
            self.site.hurry()
        time.sleep(draw.uniform(0, 5))
        if self.site.process.poll() is None and (struck := KINDS[kind](self.site, draw)):
            print(f"  {struck.what}", flush=True)
            self.struck.append(struck)
            self.tally[kind] += 1

    def settle(self):
        """Judge how the command ended, and resume the run unless it succeeded."""
        said, result = self.site.said(), self.site.final_status()
        failures = [attempt["failure"] for attempt in result["attempts"]] + [result["failure"]]
        if error := said.get("error"):
            failures.append({"kind": "error", "index": None, "signal": None, **error})
        for failure in filter(None, [*failures, said.get("failure")]):
            if not any(struck.is_cause(failure) for struck in self.struck):
                self.wrong.append(f"blamed {failure['kind']}: {failure['message'][:300]}")
        if result["state"] == "stopped" and not any(struck.stops for struck in self.struck):
            self.wrong.append("stopped, though nobody asked")
        self.result = result
        if result["state"] == "succeeded" or self.resumes >= MOST_RESUMES or self.wrong:
            return True
        self.resumes += 1
        self.site.start("resume", result["id"])
        return False

    def finish(self):
        """The final weights."""
        self.site.hurry()
        while not self.settle():
            pass
        self.wrong += [f"left {line}" for line in self.site.leftovers()]
        if self.result["state"] != "succeeded":
            self.wrong.append(f"ended {self.result['state']}")
            return None
        return self.site.read(f"{self.result['folder']}/output/weights")


def soak(site, faults, seed, kinds):
    tally, began = Counter(), time.monotonic()
    expected = Run(site, tally).finish()
    assert expected, "the undisturbed run failed"
    runs = right = resumes = restarts = 0
    while tally.total() < faults:
        draw = random.Random(f"{seed}.{runs}")
        print(f"run {runs}", flush=True)
        run, count = Run(site, tally), draw.randint(3, 7)
        for number in range(1, count + 1):
            late = number == count and draw.random() < 0.5
            if not run.wrong:
                run.strike(draw.choice(kinds), draw, near_the_end=late)
        if (weights := run.finish()) and weights != expected:
            run.wrong.append("other weights")
        for line in dict.fromkeys(run.wrong):
            print(f"  WRONG: {line}", flush=True)
        runs, right, resumes = runs + 1, right + (not run.wrong), resumes + run.resumes
        restarts += run.result["restarts"] - run.resumes
        if not run.wrong:
            site.bireme("rm", run.result["id"], code=0)
    print(f"{tally.total()} faults: " + ", ".join(f"{n} {kind}" for kind, n in tally.items()))
    print(f"{right} of {runs} runs right, with {restarts} restarts and {resumes} resumes")
    print(f"{(time.monotonic() - began) / 60:.0f} minutes")
    return right == runs


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=KINDS, action="append")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder))
        try:
            world.start()
            right = soak(Site(world), options.faults, options.seed, options.only or list(KINDS))
        finally:
            world.close()
    sys.exit(not right)


if __name__ == "__main__":
    main()
