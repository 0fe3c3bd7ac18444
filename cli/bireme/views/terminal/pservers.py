"""The tables that a run's pservers hold, and how long its trainers waited for them."""

import statistics
from collections.abc import Iterator, Sequence

from bireme.views.terminal.text import size, table
from bireme_launcher.result import PserverWait, ReplicaResult

HEADS = ("table", "on", "rows", "size", "optimizer state")
_ROWS = 24


def text(replicas: Sequence[ReplicaResult]) -> str:
    rows, hidden = shard_rows(replicas)
    lines = [table(HEADS, rows)] if rows else []
    lines += [f"and {hidden:,} smaller; --json has all"] if hidden else []
    return "\n".join([*lines, *waits(replicas)])


def shard_rows(replicas: Sequence[ReplicaResult]) -> tuple[list[tuple[str, ...]], int]:
    """Those of the largest tables, and how many are left out."""
    by_table: dict[str, list[tuple[str, ...]]] = {}
    sizes: dict[str, int] = {}
    for replica in replicas:
        for it in replica.shards:
            state = size(it.state_bytes) if it.state_bytes else ""
            row = (it.table, replica.name, f"{it.rows:,}", size(it.bytes), state)
            by_table.setdefault(it.table, []).append(row)
            sizes[it.table] = sizes.get(it.table, 0) + it.bytes
    rows = [row for name in sorted(sizes, key=lambda name: -sizes[name]) for row in by_table[name]]
    return rows[:_ROWS], max(0, len(rows) - _ROWS)


def waits(replicas: Sequence[ReplicaResult]) -> Iterator[str]:
    """A line for each role. Its slowest trainer waits least, since the others wait for it too."""
    by_role: dict[str, dict[str, PserverWait]] = {}
    for replica in replicas:
        if (wait := replica.pserver_wait) and wait.steps and wait.seconds:
            by_role.setdefault(replica.role, {})[replica.name] = wait
    for role, its in by_role.items():
        shares = {name: wait.waited / wait.seconds for name, wait in its.items()}
        least, most = min(shares, key=shares.__getitem__), max(shares, key=shares.__getitem__)
        step = statistics.fmean(wait.seconds / wait.steps for wait in its.values())
        exchanges = statistics.fmean(wait.exchanges / wait.steps for wait in its.values())
        line = (
            f"A step of {role} took {1000 * step:,.1f} ms, with {exchanges:.1f} exchanges with the "
            f"pservers. It waited for them {statistics.fmean(shares.values()):.0%} of that time"
        )
        spread = f" ({least} {shares[least]:.0%}, {most} {shares[most]:.0%})"
        yield line + spread * (least != most) + "."
