"""When a replica is signalled, with no processes and no clock."""

import pytest

from bireme_launcher.node.farewell import LONGEST_SAVE, Farewell, Look, Terms
from bireme_launcher.node.saves import Writing, sort

DONE, FAILED = Terms(5, patient=True), Terms(5)


def signals(terms, look):
    """The tenth of a second at which each signal comes, and the farewell."""
    farewell, found = Farewell(terms, 0), {}
    for tenth in range(int(25 * LONGEST_SAVE)):
        found.setdefault(farewell.step(tenth / 10, look(tenth / 10)), tenth / 10)
    return (found["terminate"], found["kill"]), farewell


def growing(rate, until=10**9):
    return lambda now: Look([Writing("model.pt", int(rate * now), 0)] * (now < until))


@pytest.mark.parametrize(
    ("terms", "look", "terminated", "cut"),
    [
        (DONE, lambda now: Look(), 0, ()),
        (DONE, growing(100, until=50), 51, ()),
        (DONE, growing(100), LONGEST_SAVE, ("model.pt",)),
        (Terms(5, extends=False, patient=True), growing(10**8), 5, ("model.pt",)),
        (FAILED, growing(10**8, until=50), 50, ()),
        (FAILED, growing(100), 5, ("model.pt",)),
    ],
    ids=["idle", "slow", "endless", "fixed grace", "large, after a failure", "trickle, after one"],
)
def test_how_long_sigterm_waits(terms, look, terminated, cut):
    (when, _), farewell = signals(terms, look)
    assert (when, farewell.cut(143)) == (pytest.approx(terminated, abs=0.2), cut)


def test_a_save_of_several_files_may_compute_between_them():
    def look(now):
        shard, within = divmod(now, 8)
        return Look([Writing(f"{shard}.bin", 1, 0)] * (within < 1 and now < 80), busy=now < 73)

    assert signals(DONE, look)[0][0] == pytest.approx(74, abs=0.2)


def test_one_that_saves_to_one_file_again_and_again_is_stopped_between_two_saves():
    (when, _), farewell = signals(DONE, lambda now: Look([Writing("a", 1, 0)] * (now % 0.5 < 0.2)))
    assert (when < 2, farewell.terminated_at % 0.5 >= 0.2) == (True, True)


@pytest.mark.parametrize(
    ("file", "kind"),
    [
        *((Writing(name, 9, 0), "save") for name in ("model_out.pt", "log.pkl", "fc_out.w_0")),
        *((Writing(name, 9, 0), "record") for name in ("a/000003.log", "ps.log.1", "a.db-wal")),
        (Writing("ps.host.root.log.INFO.20260101-1.2", 9, 0), "record"),
        (Writing("model.log", 10**7, 0), "save"),
        (Writing("table.txt", 10**5, 0, lines=True), "save"),
        (Writing("rates.csv", 99, 0, lines=True), "doubtful"),
        (Writing("rates.csv", 99, 0, lines=True, held=3), "record"),
        (Writing("history.pkl", 99, 2, held=3), "doubtful"),
        (Writing("table.mmap", 99, 0, held=3600), "record"),
        (Writing("table.mmap", 10**7, 0, held=3600), "save"),
        (Writing("/data/cache", 99, 2, in_output=False), "record"),
    ],
    ids=lambda value: getattr(value, "path", value),
)
def test_what_counts_as_a_save(file, kind):
    assert sort(file, 0) == kind
