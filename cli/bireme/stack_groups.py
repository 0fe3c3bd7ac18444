"""A running job's stacks, with the replicas that stand in the same place together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from bireme_jobs.failures.dumps import Thread

Reason = Literal["not_running", "no_answer", "wrote_none"]


@dataclass(frozen=True)
class Stack:
    """Where one or more threads stand."""

    # Newest first.
    frames: tuple[str, ...]
    # Of its process.
    main_thread: bool
    # Its process is not the replica's first Python.
    child_process: bool
    # Those of the group that have it, and how many such threads they have in all.
    replicas: tuple[str, ...]
    threads: int


@dataclass(frozen=True)
class StackGroup:
    """Replicas of one role whose processes' main threads stand in the same places."""

    role: str
    replicas: tuple[str, ...]
    # The main thread's newest frame outside any library.
    location: str
    # The main thread's comes first.
    stacks: tuple[Stack, ...]


@dataclass(frozen=True)
class Stacks:
    id: str
    # The smallest first.
    groups: tuple[StackGroup, ...]
    # The replicas that gave none.
    missing: Mapping[str, Reason]


def grouped(found: Mapping[str, Sequence[Thread]]) -> tuple[StackGroup, ...]:
    # Other threads come and go, and would put every replica in a group of its own.
    groups: dict[object, dict[str, Sequence[Thread]]] = {}
    for name, threads in found.items():
        places = frozenset(_kind(thread) for thread in threads if thread.main)
        groups.setdefault((name.rpartition(".")[0], places), {})[name] = threads
    return tuple(sorted(map(_group, groups.values()), key=lambda group: len(group.replicas)))


def _kind(thread: Thread) -> tuple[tuple[str, ...], bool, bool]:
    """Without folders, which differ between nodes."""
    return tuple(map(str, thread.frames)), thread.main, thread.process > 0


def _group(members: Mapping[str, Sequence[Thread]]) -> StackGroup:
    owners: dict[tuple[tuple[str, ...], bool, bool], list[str]] = {}
    for name, threads in members.items():
        for thread in threads:
            owners.setdefault(_kind(thread), []).append(name)
    stacks = [Stack(*kind, tuple(dict.fromkeys(its)), len(its)) for kind, its in owners.items()]
    stacks.sort(key=lambda stack: (stack.child_process, not stack.main_thread))
    first, threads = next(iter(members.items()))
    # A launcher's own Python has no line of the user's, and then its child's says more.
    own = (f for thread in threads if thread.main for f in thread.frames if not f.library)
    location = str(next(own, threads[0].frames[0]))
    return StackGroup(first.rpartition(".")[0], tuple(members), location, tuple(stacks))
