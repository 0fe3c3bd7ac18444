"""Stored results that would take too long to come by, written as the product writes them."""

import math
import random
from pathlib import Path

from bireme_bisect.bisection import journal
from bireme_bisect.bisection.options import Options
from bireme_bisect.bisection.result import BisectResult, Culprit, Point, Run
from bireme_bisect.git.details import CommitDetails
from bireme_bisect.sweep import journal as sweeps
from bireme_bisect.sweep.result import SweepRun
from bireme_jobs.failures.model import Diagnosis
from bireme_jobs.failures.signature import make_failure
from bireme_jobs.jobfile.loader import from_document
from bireme_launcher.result import Host, Layer
from bireme_launcher.store import events, layout, runs
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.recorder import Recorder, Watcher

JOB = from_document(
    {"roles": {"trainer": {"command": "true"}}, "expect": {"loss": "< 0.3"}}, Path()
)
LAYERS = (
    Layer("tables.user", "Embedding", "cpu", 4_000_000, 16_000_000),
    Layer("tables.item", "Embedding", "cpu", 2_000_000, 8_000_000),
    Layer("tower_a", "Linear", "gpu:0", 1_500_000, 6_000_000),
    Layer("tower_b", "Linear", "gpu:1", 900_000, 3_600_000),
)


def run(replicas, attempts=1, steps=20, loss=lambda step, index: 1 / step + index / 1000):
    """In each attempt the last trainer but one fails, and the first hears of it."""
    entry = Entry.create("run", "wide")
    runs.write_job(entry, JOB)
    record, now = Recorder(entry, Watcher()), 1e9
    seats = [
        events.ReplicaAssignment("trainer", i, f"10.0.0.{i // 8}", (str(i % 8),))
        for i in range(replicas)
    ]
    hosts = {s.host: Host(s.host, "Linux", 64, 2**39, "3.11", "2.61", ("G",) * 8) for s in seats}
    record.record(events.Waiting("8 GPUs", time=now - 10))
    record.record(events.Planned(tuple(seats), tuple(hosts.values()), time=now))
    cause = max(replicas - 2, 0)
    for attempt in range(attempts):
        record.record(events.Attempted(attempt, time=now))
        for index in range(replicas):
            name = f"trainer.{index}"
            record.record(events.Started(name, time=now + 1 + index / 200))
            record.record(events.Placed(name, LAYERS, time=now + 5))
            for step in range(1, steps + 1):
                record.record(events.Measured(name, "loss", loss(step, index), step, time=now + 9))
            if index not in (0, cause):
                record.record(events.Stopping(name, 0, time=now + 51))
            record.record(events.Exited(name, 1, None, 2**30, time=now + 50 + 5 * (index != cause)))
        log = layout.log(f"trainer.{cause}", attempt)
        (entry.path / log).parent.mkdir(parents=True)
        (entry.path / log).write_text(f"step 1\nValueError: attempt {attempt}\n")
        failure = make_failure(
            "exception", f"ValueError: attempt {attempt}", role="trainer", index=cause, log=log
        )
        parts = {"trainer.0": "echo", f"trainer.{cause}": "cause"}
        record.record(events.Diagnosed(Diagnosis(failure, parts), time=now + 55))
        now += 60
    record.finish(events.Ended("failed", time=now))
    entry.unlock()
    return entry.id


def bisect(size, culprit, subject="Tune the kernel", metric=None, files=("kernel.cu",)):
    """A halving search, with each commit run three times."""
    entry = Entry.create("bisect", "long")
    stored = journal.BisectJournal(entry)
    stored.write_request(journal.Request(JOB, Options(), False, "bireme bisect", "/a/b"))
    positions, low, high = [-1, size - 1], -1, size - 1
    while high - low > 1:
        positions.append(middle := (low + high) // 2)
        low, high = (low, middle) if middle >= culprit else (middle, high)
    names = {p: f"{random.Random(p + 2).getrandbits(160):040x}" for p in positions}
    noise = random.Random(0)
    history = []
    for number, position in enumerate(p for p in positions for _ in range(3)):
        bad = position >= culprit
        value = math.nan if number == 4 else noise.gauss(2 + bad, 0.1)
        verdict = "value" if metric else "fail" if bad else "pass"
        history.append(Run(f"{entry.id}.{number}", names[position], verdict, "", metric and value))
    failure = None if metric else make_failure("exception", f"ValueError: {subject}")
    url = "https://github.com/example/project/pull/12"
    details = CommitDetails(
        names[culprit], subject, subject, "2024-01-01", files, len(files), 12, url
    )
    old, new = (2.0, 3.0) if metric else (0.0, 1.0)
    result = BisectResult(
        entry.id,
        entry.name,
        "finished",
        str(entry.path),
        outcome="found",
        runs=len(history),
        culprits=(Culprit(0.97, names[culprit], after=failure, old=old, new=new, details=details),),
        failure=failure,
        notes=(f"A note about {subject}",),
        old_ends=(names[-1],),
        new_end=names[size - 1],
        mode="metric" if metric else "default",
        metric=metric,
        size=size,
        command="bireme bisect",
        points=tuple(Point(names[p], p, 0.97 * (p == culprit), subject) for p in sorted(names)),
        history=tuple(history),
    )
    stored.write_result(result)
    entry.unlock()
    return entry.id


def sweep(over, fails, repeat=1):
    """`fails` is given a cell's position."""
    entry = Entry.create("sweep", "grid")
    stored = sweeps.SweepJournal(entry)
    stored.write_request(sweeps.Request(JOB, over, repeat, None, "bireme sweep", "/a/b"))
    cells, failure = math.prod(map(len, over.values())), make_failure("exception", "KeyError: 1")
    for number in range(cells * repeat):
        cell = number % cells
        ending = ("failed", failure) if fails(cell) else ("succeeded", None)
        metrics = {"loss": cell / 10 + number / 1000}
        stored.append(SweepRun(f"{entry.id}.{number + 1}", cell, *ending, metrics))
    stored.write_status(sweeps.SweepStatus("finished", 1.0))
    entry.unlock()
    return entry.id
