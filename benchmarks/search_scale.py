"""Time the first trial in a long history beside `git bisect start`, and then each later step.

    python benchmarks/search_scale.py [--commits N]

A quarter of the commits are merges of pull requests, each of one to three commits that branched
off up to 50 merges earlier. Our time is a whole process: Python's start, the imports,
`git rev-list --parents`, the graph and the choice.
"""

import argparse
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time

from bireme_bisect.search import Graph, Mode, Observation, Search, Settings, Verdict, spans


def history(size):
    """Each commit's parents, from a root numbered 1."""
    rng = random.Random(0)
    parents, main = {1: []}, [1]

    def commit(*named):
        parents[len(parents) + 1] = list(named)
        return len(parents)

    while len(parents) < size:
        branch = rng.choice(main[-100:])
        for _ in range(rng.randint(1, 3)):
            branch = commit(branch)
        main.append(commit(main[-1]))
        main.append(commit(main[-1], branch))
    return parents


def write(repo, parents):
    lines = []
    for mark, named in parents.items():
        lines += ["commit refs/heads/main", f"mark :{mark}"]
        lines += [f"committer Benchmark <benchmark@example.com> {10**9 + mark} +0000", "data 0"]
        lines += [f"{'merge' if i else 'from'} :{parent}" for i, parent in enumerate(named)]
    lines += ["reset refs/tags/good", "from :1", ""]
    subprocess.run(["git", "init", "-q", "-b", "main", repo], check=True)
    stream = "\n".join(lines).encode()
    subprocess.run(["git", "-C", repo, "fast-import", "--quiet"], input=stream, check=True)


def first_trial(repo):
    listing = subprocess.check_output(["git", "-C", repo, "rev-list", "--parents", "good..main"])
    rows = [line.split() for line in listing.decode().splitlines()]
    search = Search(Graph(((row[0], row[1:]) for row in rows), rows[0][0]))
    search.record(Observation(search.space.new_end, Verdict.FAIL))
    search.record(Observation(-1, Verdict.PASS))
    assert search.choose()
    peaks = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(sum(peak.ru_maxrss for peak in peaks) // 1024)


def timed(*command):
    """Wall seconds, CPU seconds and output."""
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.check_output(command, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return time.perf_counter() - start, cpu, output


def step_time(graph, mode):
    """The median CPU milliseconds to record a run, give the state and choose the next."""
    rng, times = random.Random(0), []
    for _ in range(3):
        culprit = rng.randrange(graph.size)
        search = Search(graph, Settings(mode))
        while not search.state().outcome:
            start = time.process_time()
            (point,) = search.choose()
            changed = spans.holds(graph.ancestors(point), culprit)
            if mode is Mode.METRIC:
                search.record(Observation(point, Verdict.VALUE, rng.gauss(3 * changed, 1)))
            else:
                failed = changed and (mode is Mode.DETERMINISTIC or rng.random() < 0.5)
                search.record(Observation(point, Verdict.FAIL if failed else Verdict.PASS))
            search.state()
            times.append(time.process_time() - start)
    return 1000 * statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--commits", type=int, default=100_000)
    parser.add_argument("--first-trial", metavar="REPO", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.first_trial:
        first_trial(args.first_trial)
        return
    parents = history(args.commits)
    with tempfile.TemporaryDirectory() as repo:
        write(repo, parents)
        ours = timed(sys.executable, __file__, "--first-trial", repo)
        git = timed("git", "-C", repo, "bisect", "start", "--no-checkout", "main", "good")
    print(f"{len(parents)} commits, {sum(len(named) > 1 for named in parents.values())} merges")
    print(f"first trial: {ours[0]:.2f} s ({ours[1]:.2f} s of CPU), {ours[2].strip()} MB with git's")
    print(f"git bisect start: {git[0]:.2f} s ({git[1]:.2f} s of CPU)")
    print(f"ratio: {git[0] / ours[0]:.1f} ({git[1] / ours[1]:.1f} by CPU)")
    for size in (256, 5000, args.commits):
        pairs = [(str(mark), list(map(str, named))) for mark, named in history(size).items()]
        graph = Graph(pairs, pairs[-1][0])
        steps = ", ".join(f"{mode.value} {step_time(graph, mode):.1f} ms" for mode in Mode)
        print(f"a step at {size} commits: {steps}")


if __name__ == "__main__":
    main()
