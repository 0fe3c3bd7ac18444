"""Bisect generated histories that are full of hazards, and count the wrong answers.

    python -m benchmarks.hazards [--histories N] [--first SEED] [--only HAZARD] [--keep DIR]

Each seed gives one history of 8 to 24 commits, with a planted culprit and up to five hazards. The
exit code is 1 if a deterministic history is blamed wrongly, if noisy ones are wrong more often than
their stated confidence allows, if fewer than 90% get an answer, or if a user's file is changed.
"""

import argparse
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from . import machine, trial
from .audit import audit
from .draw import draw, forms_of
from .forms import FORMS, KINDS
from .plan import Plan
from .score import Score, shortfalls, table

T = TypeVar("T")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.hazards",
        description=__doc__.splitlines()[0],
        epilog=f"Hazards: {', '.join(form.title for form in FORMS)}.",
    )
    add = parser.add_argument
    add("--histories", type=int, default=300, metavar="N")
    add("--first", "--seed", type=int, default=0, metavar="SEED", help="the first history's seed")
    add(
        "--only",
        action="append",
        default=[],
        choices=[*KINDS, *(form.title for form in FORMS)],
        metavar="HAZARD",
        help="give every history this kind or kind/form; repeatable",
    )
    add("--workers", type=int, default=2, metavar="N", help="how many bisects to run at once")
    add("--keep", type=Path, metavar="DIR", help="keep here the histories that do not end well")
    add("--bireme", default=Path(sys.executable).with_name("bireme"), metavar="PATH")
    add("--audit", action="store_true", help="check the histories by testing every commit by hand")
    options = parser.parse_args()
    if min(options.histories, options.workers) < 1:
        parser.error("--histories and --workers must be at least 1")
    if not (program := shutil.which(options.bireme)):
        parser.error(f"{options.bireme} is not a program")
    options.bireme = Path(program).absolute()
    return options


def plans(options: argparse.Namespace, folder: Path) -> dict[int, Plan]:
    drawn = {}
    for seed in range(options.first, options.first + options.histories):
        plan = draw(seed, folder / str(seed), options.only)
        if plan.top.exists():
            sys.exit(f"{plan.top} exists already. Remove it, or give --keep another folder.")
        needed = {program for form in forms_of(plan) for program in form.programs}
        if missing := sorted(program for program in needed if not shutil.which(program)):
            sys.exit(f"History {seed} needs {' and '.join(missing)}. Install it, and try again.")
        drawn[seed] = plan
    return drawn


def each(work: Callable[[int, Plan], T], drawn: dict[int, Plan], workers: int) -> Iterator[T]:
    """The results, as they come."""
    pool = ThreadPoolExecutor(workers)
    try:
        for future in as_completed([pool.submit(work, *item) for item in drawn.items()]):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def cluster(bireme: Path, home: Path, cpus: int) -> Iterator[None]:
    env = machine.inherited() | {"BIREME_HOME": str(home)}
    up = [bireme, "cluster", "up", "--cpus", str(cpus)]
    if (done := subprocess.run(up, env=env, capture_output=True, text=True)).returncode:
        sys.exit(done.stderr)
    try:
        yield
    finally:
        subprocess.run([bireme, "cluster", "down"], env=env, capture_output=True)


def run_audits(options: argparse.Namespace, drawn: dict[int, Plan]) -> list[str]:
    unsound = []
    for seed, faults in each(lambda seed, plan: (seed, audit(plan)), drawn, options.workers):
        title = f"{seed:4} {'unsound' if faults else 'sound':7} {' '.join(drawn[seed].hazards)}"
        print(title, *faults[:1], sep="\n", flush=True)
        if faults:
            unsound.append(f"history {seed} is not as planned")
    return unsound


def run_bisects(options: argparse.Namespace, drawn: dict[int, Plan], home: Path) -> list[str]:
    def bisect(seed: int, plan: Plan) -> Score:
        return trial.bisect(seed, plan, options.bireme, home)

    scores, start = [], time.monotonic()
    with cluster(options.bireme, home, cpus=2 * options.workers):
        for score in each(bisect, drawn, options.workers):
            scores.append(score)
            print(score, flush=True)
            top = drawn[score.seed].top
            if options.keep and (score.verdict != "right" or score.changed):
                again = ["--seed", str(score.seed), "--histories", "1"]
                again += [f"--only={hazard}" for hazard in options.only]
                print(f"       as it was left: sh {top}/bisect.sh")
                print(f"       anew: python -m benchmarks.hazards {shlex.join(again)}", flush=True)
            else:
                shutil.rmtree(top)
    scores.sort(key=lambda score: score.seed)
    print(f"\n{table(scores)}")
    print(f"{sum(score.runs for score in scores)} runs in {time.monotonic() - start:.0f} s.")
    return shortfalls(scores)


def main() -> None:
    options = parse()
    with tempfile.TemporaryDirectory(prefix="hazards-") as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        # The histories' scripts hold their paths unquoted, as people's scripts do.
        if shlex.quote(str(folder)) != str(folder):
            sys.exit(f"The histories cannot be made in {folder}, since a shell would split it.")
        drawn = plans(options, folder)
        if options.audit:
            failures = run_audits(options, drawn)
        else:
            # A kept history's runs are worth keeping too.
            failures = run_bisects(options, drawn, folder / "home")
    for failure in failures:
        print(f"Failed: {failure}.")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
