from pathlib import Path

import pytest

from bireme_bisect.sweep.result import SweepRun
from bireme_bisect.sweep.room import Share, share_of
from bireme_bisect.sweep.schedule import Need, Schedule
from bireme_jobs.jobfile.loader import from_document
from bireme_jobs.plan import Amounts, Node


def at_once(role, *, gpu_types=(), loose=True):
    """How many runs start together on a machine with 8 CPUs and 4 GPUs."""
    job = from_document({"roles": {"trainer": {"command": "true", **role}}}, Path())
    has = Amounts(8, 4, 2**36)
    share = share_of(job, [Node("n", "h", has, has, gpu_types)], inherits=True, loose=loose)
    return len(list(iter(Schedule({0: Need(share)}, 100, ()).take, None)))


@pytest.mark.parametrize(
    ("role", "count"),
    [
        ({}, 8),
        ({"replicas": 3}, 2),
        ({"replicas": 20}, 1),
        ({"resources": {"memory": "1Mi"}}, 8),
        ({"resources": {"memory": "32Gi"}}, 2),
        ({"resources": {"cpus": 0.5}}, 16),
        ({"resources": {"gpus": 2}}, 2),
    ],
)
def test_as_many_start_as_there_is_room_for(role, count):
    assert at_once(role) == count


def test_with_j_only_reservations_hold_runs_back():
    assert at_once({}, loose=False) == 100
    assert at_once({"resources": {"cpus": 4}}, loose=False) == 2


def test_runs_that_would_share_real_gpus_unreserved_go_one_at_a_time():
    assert at_once({}, gpu_types=("H100",)) == 1
    assert at_once({"resources": {"gpus": 0}}, gpu_types=("H100",)) == 8


def test_every_cell_has_a_run_before_any_has_another():
    done = [SweepRun("s.1", 0, "succeeded"), SweepRun("s.2", 1, "cancelled")]
    schedule = Schedule(dict.fromkeys(range(3), Need(Share(0))), 2, done)
    assert list(iter(schedule.take, None)) == [1, 2, 0, 1, 2]


def test_a_cell_that_keeps_losing_its_runs_is_given_up_alone():
    schedule = Schedule(dict.fromkeys(range(2), Need(Share(1))), 2, ())
    for again in (True, True, False):
        assert schedule.take() == 0
        assert schedule.end(SweepRun("s.1", 0, "cluster_fault")) is again
    assert list(schedule.queue) == [1, 1]
