"""The trainers that share a model's tables, and when each of their steps takes effect.

A step is applied once, to the mean of all trainers' gradients, and steps are applied in order. So
the tables cannot move on while any one trainer stands still, which is what makes a save consistent.
"""

from __future__ import annotations

import dataclasses
import threading
from typing import Callable, Mapping, NamedTuple, Sequence

import torch

from bireme_worker._report import warn
from bireme_worker._tables.layout import Edit, Layout, sparse
from bireme_worker._tables.server.shard import Gradient, Shard
from bireme_worker._tables.updates import Update
from bireme_worker._tables.wire import PATIENCE
from bireme_worker._wording import some

# Seconds of waiting for a trainer, after which the log says so.
_WORTH_TELLING = 10.0


class Refusal(Exception):
    """A request cannot be met. The trainer raises this text."""


class Push(NamedTuple):
    """One trainer's part in one step."""

    gradients: Sequence[Gradient]
    updates: Mapping[int, Update]
    # The step has to wait for the factor that clips it.
    clipped: bool
    # The trainer's last.
    edit: Edit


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

    def __init__(self, size: int, edit: Edit, lock: threading.RLock) -> None:
        self._shard: Shard | None = None
        self.size, self._edit = size, edit
        self._changed = threading.Condition(lock)
        self.members: dict[int, Member] = {}
        # Whether rank 0 has filled the tables, and whether it has since crashed.
        self.open = self._abandoned = False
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

    def hold(self, shard: Shard) -> None:
        self._shard = shard

    def end(self, reason: str) -> None:
        """Free the tables, and refuse every request from now on."""
        self._shard, self._failure = None, self._failure or reason
        self._changed.notify_all()

    def has_place_for(self, rank: int, newcomer: Member) -> bool:
        """A restarted trainer has to wait for the cohort that a restarted rank 0 will make."""
        if self._abandoned or not (self.open or self._failure):
            return False
        return self.members.get(rank, newcomer).process == newcomer.process

    def join(self, rank: int, member: Member, lead: int) -> None:
        """Others may have taken up to `lead` more steps, and never speak to us again."""
        lost = member.steps + (0 if self.members else lead)
        self.members[rank] = member
        if lost > self._applied:
            # We were restarted, and some gradients of these steps went to our predecessor.
            self._applied, self._unclipped = lost, None
            self._pushes = {n: its for n, its in self._pushes.items() if n > lost}
            self._changed.notify_all()

    def leave(self, rank: int, *, crashed: bool) -> None:
        if not self.members[rank].gone:
            self.members[rank].gone = True
            self._abandoned |= crashed and rank == 0
        if sum(member.gone for member in self.members.values()) == self.size:
            self.end("all trainers have left")
        self._changed.notify_all()

    def edited(self, edit: Edit) -> None:
        self._edit = edit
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

    def reach(self, step: int, edit: Sequence[int] = (0, 0)) -> Shard:
        """The tables, once they have had so many steps, and this edit by rank 0."""
        self._wait(
            lambda: self._applied >= step and max(self._edit, (self._applied, 0)) >= tuple(edit),
            step,
        )
        return self.shard

    def _advance(self) -> None:
        while not self._unclipped and len(self._pushes.get(self._applied + 1, ())) == self.size:
            # In the order of the ranks, so that a run can be repeated to the last bit.
            pushes = [push for _, push in sorted(self._pushes.pop(self._applied + 1).items())]
            if len({push.edit for push in pushes if push.edit[0] == self._applied} - {(0, 0)}) > 1:
                warn(
                    f"trainers set a table's rows different numbers of times after step "
                    f"{self._applied}, so until the next step some may have read older rows. Make "
                    "each change on all trainers, or follow the last with a barrier."
                )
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
        def is_over() -> bool:
            return bool(done() or self._failure or self._lost(step))

        if not self._changed.wait_for(is_over, _WORTH_TELLING):
            print(f"Waiting for {self._names(step)} to finish step {step}.", flush=True)
            self._changed.wait_for(is_over, PATIENCE - _WORTH_TELLING)
        if self._failure:
            raise Refusal(self._failure)
        if done():
            return
        rule = "Every trainer must take the same steps, and the first must make every edit."
        if lost := self._lost(step):
            raise Refusal(
                f"lost the connection to {lost.name}, which ended after {lost.steps} steps. {rule}"
            )
        raise Refusal(
            f"deadline exceeded: waited {PATIENCE / 60:.0f} minutes for {self._names(step)} "
            f"at step {step}. {rule}"
        )

    def _awaited(self, step: int) -> list[int]:
        """The ranks whose gradients the step lacks. If there are none, it is a word from rank 0."""
        steps = {rank: member.steps for rank, member in self.members.items()}
        late = [rank for rank in range(self.size) if steps.get(rank, 0) < step]
        return late if late and step > self._applied else [0]

    def _names(self, step: int) -> str:
        names = {rank: member.name for rank, member in self.members.items()}
        return some([names.get(rank, f"rank {rank}") for rank in self._awaited(step)])

    def _lost(self, step: int) -> Member | None:
        gone = {rank: member for rank, member in self.members.items() if member.gone}
        return next((gone[r] for r in self._awaited(step) if r in gone), None) if gone else None


def _sum(parts: Sequence[torch.Tensor]) -> torch.Tensor:
    """Two sparse tensors are added by merging their rows, which is quicker than sorting all."""
    half = len(parts) // 2
    return _sum(parts[:half]) + _sum(parts[half:]) if half else parts[0]


def _mean(pushes: Sequence[Push], layout: Layout) -> _Step:
    gradients = []
    for pool, parts in zip(layout.pools, zip(*(push.gradients for push in pushes))):
        # Half precision could overflow, and has no sparse sum.
        shape, wide = (pool.rows, pool.width), torch.promote_types(pool.dtype, torch.float32)
        total = _sum([sparse(rows, values.to(wide), shape) for rows, values in parts]).coalesce()
        mean = total._values().div_(len(pushes)).to(pool.dtype)
        gradients.append(Gradient(total._indices()[0], mean))
    return _Step(gradients, {t: how for push in pushes[::-1] for t, how in push.updates.items()})
