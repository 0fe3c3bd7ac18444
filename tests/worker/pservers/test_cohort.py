"""When a pserver applies a step, and whom it admits, in each order that messages can take."""

import random
import threading

import pytest
import torch

from bireme_worker._tables.layout import WEIGHT, Layout, Table
from bireme_worker._tables.server import cohort as module
from bireme_worker._tables.server.cohort import Cohort, Member, Push, Refusal
from bireme_worker._tables.server.shard import Gradient, Shard
from bireme_worker._tables.updates import Update


@pytest.fixture
def opened(monkeypatch):
    """`opened(size)` has one number, which a step raises by the mean of what trainers push.

    A request that would wait is refused at once, so that these tests need no threads.
    """
    monkeypatch.setattr(module, "PATIENCE", 0)
    monkeypatch.setattr(module, "_WORTH_TELLING", 0)

    def make(size):
        cohort = Cohort(size, (0, 0), lock)
        cohort.hold(Shard(Layout([Table("counter", 1, 1, "float64")], 1), 0))
        cohort.shard.part(0, WEIGHT, range(1)).zero_()
        cohort.open = True
        return cohort

    with (lock := threading.RLock()):
        yield make


def member(rank, steps=0, process="first"):
    return Member(f"trainer.{rank}", f"{process} {rank}", steps)


def joined(cohort):
    for rank in range(cohort.size):
        cohort.join(rank, member(rank), 0)
    return cohort


def push(cohort, rank, step, by=1.0, clipped=False):
    gradient = Gradient(torch.tensor([0]), torch.tensor([[-by]], dtype=torch.float64))
    cohort.push(rank, step, Push([gradient], {0: Update("SGD", 1.0)}, clipped, (0, 0)))


def value(cohort, after):
    return cohort.reach(after).part(0, WEIGHT, range(1)).item()


def shuffled(seed, sequences):
    """Each trainer's messages stay in their order."""
    turns = [rank for rank, its in enumerate(sequences) for _ in its]
    random.Random(seed).shuffle(turns)
    left = list(map(iter, sequences))
    return [(rank, next(left[rank])) for rank in turns]


@pytest.mark.parametrize("seed", range(10))
def test_a_step_is_applied_when_its_last_gradient_comes_and_not_before(opened, seed):
    cohort, sent = joined(opened(3)), [0, 0, 0]
    for rank, step in shuffled(seed, [range(1, 6)] * 3):
        push(cohort, rank, step, by=(1 + rank) * 10**step)
        sent[rank] = step
        assert value(cohort, min(sent)) == sum(2 * 10**n for n in range(1, min(sent) + 1))
        with pytest.raises(Refusal, match=f"waited .*trainer.{sent.index(min(sent))}"):
            value(cohort, min(sent) + 1)


def test_later_steps_wait_for_one_that_is_yet_to_be_clipped(opened):
    cohort = joined(opened(2))
    for rank in (0, 1):
        push(cohort, rank, 1, by=4.0, clipped=True)
        push(cohort, rank, 2)
    assert (cohort.squared_norm(1), value(cohort, 0)) == (16, 0)
    cohort.clip(1, 0.5)
    assert value(cohort, 2) == 3


def test_a_restarted_pserver_does_not_wait_for_a_trainer_that_is_idle(opened):
    """Rank 1 sent step 5 to the old pserver, and waits at a barrier while rank 0 saves."""
    cohort = opened(2)
    cohort.join(0, member(0, steps=4), lead=1)
    push(cohort, 0, 5)
    assert value(cohort, 5) == 0
    cohort.join(1, member(1, steps=5), lead=1)
    for rank in (0, 1):
        push(cohort, rank, 6)
    assert value(cohort, 6) == 1


@pytest.mark.parametrize("seed", range(20))
def test_a_restarted_pserver_applies_only_whole_steps_and_never_stalls(opened, seed):
    cohort, lead = opened(3), 2
    had = [10 + random.Random(3 * seed + rank).randint(0, lead) for rank in range(3)]
    for rank, step in shuffled(seed, [[None, *range(its + 1, 21)] for its in had]):
        if step is None:
            cohort.join(rank, member(rank, had[rank]), lead)
        else:
            push(cohort, rank, step, by=1.0 + rank)
    assert value(cohort, 20) in {2 * (20 - max(had) - skipped) for skipped in range(lead + 1)}


@pytest.mark.parametrize(("crashed", "has_place"), [(True, False), (False, True)])
def test_a_latecomer_joins_a_first_trainer_that_finished_but_not_one_that_crashed(
    opened, crashed, has_place
):
    """After a crash it may be of the next attempt, and would train on the last one's tables."""
    cohort = opened(2)
    cohort.join(0, member(0), 0)
    cohort.leave(0, crashed=crashed)
    cohort.leave(0, crashed=True)  # Its link breaks in any case.
    assert cohort.has_place_for(1, member(1)) == has_place


def test_a_restarted_trainer_does_not_take_the_place_of_its_predecessor(opened):
    cohort = joined(opened(2))
    cohort.leave(1, crashed=True)
    assert not cohort.has_place_for(1, member(1, process="second"))


def test_the_last_steps_of_a_trainer_that_left_still_count(opened):
    cohort = joined(opened(2))
    push(cohort, 1, 1)
    cohort.leave(1, crashed=False)
    push(cohort, 0, 1)
    assert value(cohort, 1) == 1
    push(cohort, 0, 2)
    with pytest.raises(Refusal, match=r"trainer\.1, which ended after 1 steps"):
        value(cohort, 2)
