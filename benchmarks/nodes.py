"""Start, watch and stop a job on simulated nodes, with the real controller, links and leases.

    python benchmarks/nodes.py [--nodes 100 1000] [--delay 0.2] [--watch 40]

Each node has one replica, gets a project of 100 kB, and prints a step a second. The delay is that
of a round trip. Ray is not measured. Each size runs in a fresh process, whose CPU time and memory
include the simulated nodes'. The exit code is 1 if a target is missed.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from bireme_launcher.controller.stopping import StopRequest
from bireme_launcher.protocol.cluster import LEASE
from bireme_launcher.store import events
from bireme_launcher.store.recorder import Watcher

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.simulated import SimulatedCluster

MOST_MB = 300
# Of time and memory, over that of the nodes: 12 times for 10 times as many.
MOST_GROWTH = 1.2
GROWING = ("seconds to start", "seconds to stop", "CPU seconds", "peak memory, MB")


class Stopwatch(Watcher):
    """Stops the job when all its replicas have run for a while."""

    def __init__(self, replicas, seconds):
        self.stop, self._waiting, self._seconds = StopRequest(), replicas, seconds
        self.started = self.stopping = None
        self.steps = 0

    def event(self, event):
        self.steps += isinstance(event, events.Measured)
        if isinstance(event, events.Started):
            self._waiting -= 1
            if not self._waiting:
                self.started = time.monotonic()
                timer = threading.Timer(self._seconds, self._stop)
                timer.daemon = True
                timer.start()

    def _stop(self):
        self.stopping = time.monotonic()
        self.stop.request()


def measure(nodes, delay, seconds):
    cluster, watch = SimulatedCluster(nodes, delay), Stopwatch(nodes, seconds)
    with tempfile.TemporaryDirectory() as folder:
        began, cpu = time.monotonic(), time.process_time()
        result = cluster.run(Path(folder), watch.stop, watch)
        ended, cpu = time.monotonic(), time.process_time() - cpu
    lapses, sent = sum(node.lapses for node in cluster.nodes), cluster.network.sent
    if result.state != "stopped":
        sys.exit(f"{nodes} nodes: the job {result.state}, {lapses} leases lost: {result.failure}")
    return {
        "seconds to start": watch.started - began,
        "seconds to stop": ended - watch.stopping,
        "CPU seconds": cpu,
        "  of the simulated nodes": cluster.timer.cpu_seconds,
        "peak memory, MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
        "steps heard": watch.steps,
        "longest gap between renewals, s": max(node.longest_gap for node in cluster.nodes),
        "leases lost": lapses,
        **{f"kB sent as {name}": size / 1e3 for name, size in sent.most_common()},
        "kB of answers": cluster.network.answered.total() / 1e3,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, nargs=2, default=(100, 1000))
    parser.add_argument("--delay", type=float, default=0.2)
    parser.add_argument("--watch", type=float, default=LEASE + 10)
    options = parser.parse_args()
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        small, large = (
            pool.submit(measure, nodes, options.delay, options.watch).result()
            for nodes in options.nodes
        )
    few, many = options.nodes
    print(f"{'nodes':32}{few:12,}{many:12,}{'ratio':>8}")
    for name, value in large.items():
        digits, before = (0 if isinstance(value, int) else 1), small.get(name, 0)
        ratio = f"{value / before:8.1f}" if before else ""
        print(f"{name:32}{before:12,.{digits}f}{value:12,.{digits}f}{ratio}")
    growth = MOST_GROWTH * many / few
    targets = {
        "no lease lost": not small["leases lost"] + large["leases lost"],
        f"under {MOST_MB} MB": large["peak memory, MB"] < MOST_MB,
        **{f"{n}: at most {growth:g} times": large[n] <= growth * small[n] for n in GROWING},
    }
    print()
    for target, met in targets.items():
        print(f"{'met' if met else 'MISSED':8}{target}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
