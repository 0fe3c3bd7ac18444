"""The memory and time of `status` and `report` on a day-long run, against a short one.

    python benchmarks/long_journal.py [--values 3000000]

Both runs have 64 replicas and 3 metrics, and are still going on. It exits 1 if a command takes
100 MB or more, or if `status` gives a wrong last step.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bireme_launcher.store import events, layout
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.files import Journal

NAMES = [f"trainer.{index}" for index in range(64)]
METRICS = ("loss", "accuracy", "samples_per_second")
DAY = 86_400
MOST_MB = 100


def write_run(steps: int) -> Entry:
    """We hold its lock, as its controller would."""
    entry, began = Entry.create("run", "long"), time.time() - DAY
    seats = tuple(events.ReplicaAssignment("trainer", n, "10.0.0.1", ()) for n in range(64))
    opening = [events.Planned(seats, (), time=began), events.Attempted(0, time=began)]
    opening += [events.Started(name, time=began) for name in NAMES]
    Journal(entry.path / layout.EVENTS).extend(map(events.to_record, opening))
    record = events.to_record(events.Measured("", "", 0.0, 0))
    with (entry.path / layout.EVENTS).open("a") as journal:
        for step in range(1, steps + 1):
            record |= {"time": began + DAY * step / steps, "count": step, "step": step}
            for number, name in enumerate(NAMES):
                for metric in METRICS:
                    record |= {"name": name, "metric": metric, "value": (1 + number / 64) / step}
                    journal.write(json.dumps(record, separators=(",", ":")) + "\n")
    return entry


def measure(*words: object) -> tuple[float, float, bytes]:
    """Peak MB, CPU seconds, and the output."""
    command = [sys.executable, "-m", "bireme", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        output = process.stdout.read()
        _, status, used = os.wait4(process.pid, 0)
    assert status == 0, output
    return used.ru_maxrss * 1024 / 1e6, used.ru_utime + used.ru_stime, output


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--values", type=int, default=3_000_000)
    long = max(parser.parse_args().values // (len(NAMES) * len(METRICS)), 1)
    good = True
    print("   values  journal  command          peak     CPU")
    with tempfile.TemporaryDirectory() as home:
        os.environ["BIREME_HOME"] = home
        for steps in (10, long):
            entry = write_run(steps)
            values = steps * len(NAMES) * len(METRICS)
            size = (entry.path / layout.EVENTS).stat().st_size / 1e6
            for label, words in {
                "status": ("status", entry.id, "--json"),
                "status, again": ("status", entry.id, "--json"),
                "report --html": ("report", entry.id, "--html", Path(home, "report.html")),
            }.items():
                peak, seconds, output = measure(*words)
                print(f"{values:9,} {size:5.0f} MB  {label:13} {peak:4.0f} MB {seconds:5.1f} s")
                good &= peak < MOST_MB
                if words[0] == "status":
                    good &= {r["step"] for r in json.loads(output)["replicas"]} == {steps}
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
