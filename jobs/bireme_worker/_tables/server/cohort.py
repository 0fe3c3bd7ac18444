"""The trainers that share a model's tables, and when each of their steps takes effect.

A step is applied once, to the mean of all trainers' gradients, and steps are applied in order. So
the tables cannot move on while any one trainer stands still, which is what makes a save consistent.
"""

from __future__ import annotations

import dataclasses
import threading
from typing import Callable, Mapping, NamedTuple, Sequence

import torch

from bireme_worker._tables.layout import Layout, sparse
from bireme_worker._tables.server.shard import Gradient, Shard
from bireme_worker._tables.updates import Update
from bireme_worker._tables.wire import PATIENCE


class Refusal(Exception):
    """A request cannot be met. The trainer raises this text."""


class Push(NamedTuple):
    """One trainer's part in one step."""

    gradients: Sequence[Gradient]
    updates: Mapping[int, Update]
    # The step has to wait for the factor that clips it.
    clipped: bool


@dataclasses.dataclass
class Member:
    name: str
    # Tells a process that connects again from the one that a restart put in its place.
    process: str
    steps: int
    gone: bool = False


class _Step(NamedTuple):
    gradients: Sequence[Gradient]
    updates: Mapping[int, Update]


class Cohort:
    """Hold `lock` for every call. It is released while a call waits."""

    def __init__(self, shard: Shard, size: int, edits: int, lock: threading.RLock) -> None:
        self._shard: Shard | None = shard
        self.size, self._edits = size, edits
        self._changed = threading.Condition(lock)
        self.members: dict[int, Member] = {}
        # Whether rank 0 has filled the tables.
        self.open = False
        self._failure = ""
        self._applied = 0
        self._pushes: dict[int, dict[int, Push]] = {}
        # The step that waits to be clipped, and the squared norm of the last one that did.
        self._unclipped: _Step | None = None
        self._norm = (0, 0.0)

    @property
    def shard(self) -> Shard:
        if self._shard is None:
            raise Refusal(self._failure)
        return self._shard

    def end(self, reason: str) -> None:
        """Free the tables, and refuse every request from now on."""
        self._shard, self._failure = None, self._failure or reason
        self._changed.notify_all()

    def join(self, rank: int, member: Member) -> None:
        self.members[rank] = member
        if member.steps > self._applied:
            # We were restarted, and the gradients of these steps went to our predecessor.
            self._applied, self._unclipped = member.steps, None
            self._pushes = {n: its for n, its in self._pushes.items() if n > member.steps}
            self._changed.notify_all()

    def leave(self, rank: int) -> None:
        self.members[rank].gone = True
        if sum(member.gone for member in self.members.values()) == self.size:
            self.end("all trainers have left")
        self._changed.notify_all()

    def edited(self, edits: int) -> None:
        self._edits = edits
        self._changed.notify_all()

    def push(self, rank: int, step: int, push: Push) -> None:
        self.members[rank].steps = step
        if step > self._applied:
            self._pushes.setdefault(step, {})[rank] = push
            self._advance()

    def squared_norm(self, step: int) -> float:
        """Of our rows of the step's mean gradient."""
        self._wait(lambda: max(self._norm[0], self._applied) >= step, step)
        return self._norm[1] if self._norm[0] == step else 0.0

    def clip(self, step: int, factor: float) -> None:
        if self._unclipped and step == self._applied + 1:
            unclipped, self._unclipped = self._unclipped, None
            for gradient in unclipped.gradients:
                gradient.values.mul_(factor)
            self._apply(unclipped)
            self._advance()

    def reach(self, step: int, edits: int) -> Shard:
        """The tables, once they have had so many steps, and so many edits by rank 0."""
        self._wait(lambda: self._applied >= step and self._edits >= edits, step)
        return self.shard

    def _advance(self) -> None:
        while not self._unclipped and len(self._pushes.get(self._applied + 1, ())) == self.size:
            # In the order of the ranks, so that a run can be repeated to the last bit.
            pushes = [push for _, push in sorted(self._pushes.pop(self._applied + 1).items())]
            step = _mean(pushes, self.shard.layout)
            if pushes[0].clipped:
                norms = (torch.linalg.vector_norm(g.values.double()) for g in step.gradients)
                self._norm = self._applied + 1, sum(float(norm) ** 2 for norm in norms)
                self._unclipped = step
                self._changed.notify_all()
            else:
                self._apply(step)

    def _apply(self, step: _Step) -> None:
        self.shard.apply(*step)
        self._applied += 1
        self._changed.notify_all()

    def _wait(self, done: Callable[[], bool], step: int) -> None:
        def awaited() -> list[int]:
            """If no gradient is missing, it is a word from rank 0."""
            steps = {rank: member.steps for rank, member in self.members.items()}
            return [r for r in range(self.size) if steps.get(r, 0) < step > self._applied] or [0]

        def lost() -> list[Member]:
            gone = {rank: member for rank, member in self.members.items() if member.gone}
            return [gone[rank] for rank in awaited() if rank in gone] if gone else []

        self._changed.wait_for(lambda: done() or self._failure or lost(), PATIENCE)
        if self._failure:
            raise Refusal(self._failure)
        if done():
            return
        rule = "Every trainer must take the same steps, and make the same changes to a table."
        for member in lost():
            raise Refusal(
                f"lost the connection to {member.name}, which ended after {member.steps} steps. "
                + rule
            )
        names = (self.members[r].name if r in self.members else f"rank {r}" for r in awaited())
        raise Refusal(
            f"deadline exceeded: waited {PATIENCE / 60:.0f} minutes for {', '.join(names)} "
            f"at step {step}. {rule}"
        )


def _sum(parts: Sequence[torch.Tensor]) -> torch.Tensor:
    """Two sparse tensors are added by merging their rows, which is quicker than sorting all."""
    half = len(parts) // 2
    return _sum(parts[:half]) + _sum(parts[half:]) if half else parts[0]


def _mean(pushes: Sequence[Push], layout: Layout) -> _Step:
    gradients = []
    for pool, parts in zip(layout.pools, zip(*(push.gradients for push in pushes))):
        shape = (pool.rows, pool.width)
        total = _sum([sparse(rows, values, shape) for rows, values in parts]).coalesce()
        gradients.append(Gradient(total._indices()[0], total._values().div_(len(pushes))))
    return _Step(gradients, {t: how for push in pushes[::-1] for t, how in push.updates.items()})
