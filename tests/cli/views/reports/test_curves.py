import math

from bireme.views.reports.curves import LINES, Curve, read_past
from bireme_launcher.store.entry import Entry
from support import made_up


def test_a_long_curve_stays_short_and_keeps_its_ends_spikes_and_first_nan():
    odd = {12_345: 50.0, 60_001: -3.0, 70_003: math.nan, 70_004: math.nan}
    curve = Curve()
    for step in range(100_000):
        curve.add(step + 1, step, odd.get(step, math.sin(step + 0.5)))
    steps = [step for _, step, _ in curve.points()]
    assert steps == sorted(set(steps))
    assert len(steps) < 2000
    assert {0, 12_345, 60_001, 70_003, 99_999} <= set(steps)


def test_many_restarts_keep_only_the_curves_that_can_be_drawn(home):
    series = read_past(Entry.find(made_up.run(8, attempts=20, steps=2)), ()).series["loss"]
    assert len(series.curves) + series.dropped == 160
    assert len(series.curves) <= LINES + 16
    assert {(f"trainer.{index}", 19) for index in range(8)} <= series.curves.keys()
