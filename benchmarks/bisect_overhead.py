"""What `bireme bisect` costs beyond its runs, beside `git bisect` on the same repositories.

    python benchmarks/bisect_overhead.py [--files N] [--commits N] [--repeat N]

The test is a `grep`, alone and after a second's sleep. The local cluster is already up.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bireme_bisect.git.checkouts import CheckoutPool
from bireme_bisect.git.overlay import Overlay
from bireme_bisect.git.repository import discover

BIREME = [sys.executable, "-m", "bireme"]
TEST = ["grep", "-qx", "good", "state"]


def git(repo, *arguments, stdin=None):
    done = subprocess.run(["git", *arguments], cwd=repo, input=stdin, capture_output=True)
    if done.returncode:
        sys.exit(done.stderr.decode())
    return done.stdout.decode().strip()


def make(repo, commits, files, merges):
    """Each commit changes one file. With `merges`, three commits in four are on side branches."""
    rng, stream, main = random.Random(0), [], [1]
    culprit = commits * 2 // 3

    def commit(mark, parents, changes):
        stream.append(f"commit refs/heads/main\nmark :{mark}")
        stream.append(f"committer B <b@example.com> {1_500_000_000 + mark} +0000\ndata 0")
        stream.extend(f"{'merge' if n else 'from'} :{parent}" for n, parent in enumerate(parents))
        changes = {"state": "bad" if mark >= culprit else "good", **changes}
        stream.extend(f"M 644 inline {p}\ndata {len(text)}\n{text}" for p, text in changes.items())

    def change(number):
        return {f"d{number % 50}/f{number}.py": f"x = {rng.random()}\n" * 20}

    commit(1, [], {path: text for n in range(files) for path, text in change(n).items()})
    for mark in range(2, commits + 1):
        if not merges:
            parents = [mark - 1]
        elif mark % 4 == 1:
            parents = [main[-1], mark - 1]
            main.append(mark)
        else:
            parents = [rng.choice(main[-10:]) if mark % 4 == 2 else mark - 1]
        commit(mark, parents, change(rng.randrange(files)))
    repo.mkdir()
    git(repo, "init", "-q", "-b", "main")
    git(repo, "fast-import", "--quiet", stdin="\n".join([*stream, ""]).encode())
    git(repo, "reset", "-q", "--hard")
    git(repo, "tag", "first", git(repo, "rev-list", "--max-parents=0", "main"))


def timed(action):
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def bireme(repo, *flags):
    """Its result, and its peak memory in bytes."""
    command = [*BIREME, "bisect", "--json", "--good", "first", "--bad", "main", *flags]
    process = subprocess.Popen(command, cwd=repo, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    result = json.load(process.stdout)
    return result, os.wait4(process.pid, 0)[2].ru_maxrss * 1024


def whole_bisect(repo, repeat, test):
    def with_git():
        git(repo, "bisect", "start", "main", "first")
        runs = git(repo, "bisect", "run", *test).count("running ")
        found = git(repo, "rev-parse", "refs/bisect/bad")
        git(repo, "bisect", "reset")
        return found, runs

    first, _ = timed(lambda: bireme(repo, "--deterministic", "--no-priors", "--", *test))
    ours, theirs = [], []
    for _ in range(repeat):
        seconds, (result, _) = timed(
            lambda: bireme(repo, "--deterministic", "--no-priors", "--", *test)
        )
        peer, (found, runs) = timed(with_git)
        if result["culprits"][0]["commit"] != found:
            sys.exit("the two tools disagree")
        ours.append(seconds)
        theirs.append(peer)
    mine, peer = statistics.median(ours), statistics.median(theirs)
    each = mine / result["runs"]
    print(f"  testing with {' '.join(test)}")
    print(f"    git bisect run: {peer:.2f} s for {runs} runs, {peer / runs:.3f} s each")
    print(f"    bireme bisect: {mine:.2f} s for {result['runs']} runs, {each:.3f} s each")
    print(f"    ratio for each run: {each / (peer / runs):.2f}; our first try took {first:.2f} s")


def moves(repo, home):
    commits = random.Random(0).sample(git(repo, "rev-list", "main").split(), 21)
    with CheckoutPool(discover(str(repo)), Overlay(), home).lease() as lease:
        seconds = [timed(lambda commit=commit: lease.move(commit))[0] for commit in commits][1:]
    print(f"  moving a checkout to a random commit: {statistics.median(seconds) * 1000:.0f} ms")


def first_trial(repo):
    """From the command's start until a commit inside the range is running, the ends done."""
    log = repo.parent / "started"
    start = time.time()
    _, memory = bireme(repo, "--max-runs=3", "--", f"date +%s.%N >> {log}; {' '.join(TEST)}")
    ours = float(log.read_text().split()[2]) - start
    peer, _ = timed(lambda: git(repo, "bisect", "start", "main", "first"))
    print(f"  git bisect start: {peer:.1f} s")
    print(f"  bireme's first trial: {ours:.1f} s ({peer / ours:.1f} x sooner), {memory >> 20} MiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--files", type=int, default=5000)
    parser.add_argument("--commits", type=int, default=100_000)
    parser.add_argument("--repeat", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        wide, long, home = (Path(folder, name) for name in ("wide", "long", "home"))
        os.environ["BIREME_HOME"] = str(home)
        make(wide, 256, options.files, merges=False)
        make(long, options.commits // 4 * 4 + 1, 20, merges=True)
        subprocess.run([*BIREME, "cluster", "up"], check=True, capture_output=True)
        try:
            print(f"256 commits of {options.files:,} files")
            whole_bisect(wide, options.repeat, TEST)
            whole_bisect(wide, options.repeat, ["sh", "-c", f"sleep 1; {' '.join(TEST)}"])
            moves(wide, home)
            print(f"{options.commits:,} commits, a quarter of them merges")
            first_trial(long)
        finally:
            subprocess.run([*BIREME, "cluster", "down"], capture_output=True)


if __name__ == "__main__":
    main()
