"""Which slot a trial gets, and when a slot gives up its nodes."""

import contextlib
import threading

from bireme_bisect.trials.pool import Pool, PoolSpec
from support.cli import wait_until


class Nodes:
    def __init__(self):
        self.released = threading.Event()

    def release(self):
        self.released.set()


class Launcher:
    @contextlib.contextmanager
    def slot(self, *, exclusive):
        yield (nodes := Nodes())
        nodes.release()


def new_pool(spec, make=lambda trial: trial):
    return contextlib.closing(Pool(Launcher(), spec, None, 0, make))


def slots_of(pool, points):
    pool.start(points)
    ended = []
    while pool.running:
        ended += pool.collect(60)
    return [trial.slot.number for trial in sorted(ended, key=lambda trial: trial.number)]


def test_a_point_goes_back_to_the_slot_that_built_it():
    with new_pool(PoolSpec(3, idle=1e9, affinity=True)) as pool:
        assert slots_of(pool, "abc") == [0, 1, 2]
        assert slots_of(pool, "dca") == [1, 2, 0]
        assert slots_of(pool, "bb") == [1, 0]
        assert not any(slot.nodes.released.is_set() for slot in pool.slots)
    assert all(slot.nodes.released.is_set() for slot in pool.slots)


def test_an_idle_slot_gives_up_its_nodes_and_closing_stops_the_rest():
    def make(trial):
        wait_until(lambda: trial.point == "short" or trial.stop.requested)
        return trial

    with new_pool(PoolSpec(2), make) as pool:
        pool.start(["short", "long"])
        (short,), (long,) = pool.collect(60), pool.running
        assert pool.collect(0) == []
        assert short.slot.nodes.released.wait(60)
        assert not long.slot.nodes.released.is_set() and not long.stop.requested
    assert long.stop.requested and long.slot.nodes.released.is_set()
