"""Where two sets of curves part. All noise is seeded."""

import numpy as np
import pytest

from bireme.views.reports.parting import Parting, find_parting

COUNT, AT = 240, 100
SINCE = np.maximum(np.arange(COUNT) - AT + 1, 0) / (COUNT - AT)


def noisy(runs, seed):
    """Falling curves, with noise that lingers and an offset for each run."""
    random = np.random.RandomState(seed)
    noise = random.normal(size=(runs, COUNT))
    for step in range(1, COUNT):
        noise[:, step] = 0.8 * noise[:, step - 1] + 0.6 * noise[:, step]
    offsets = random.normal(size=(runs, 1))
    return 0.5 + 2 * np.exp(-5 * np.arange(COUNT) / COUNT) + 0.02 * (noise + offsets)


def test_seeded_runs_part_at_the_first_value_that_differs_however_little():
    before = noisy(1, 0)
    after = before + 1e-12 * (SINCE > 0)
    assert find_parting(before, after, seeded=True) == Parting("exact", AT)
    assert find_parting(before.repeat(2, axis=0), after) == Parting("exact", AT)
    assert find_parting(before, after) == Parting("exact", AT, sure=False)
    assert find_parting(before, before + 1e-12, seeded=True) == Parting("start")
    before[0, 7] = np.nan
    assert find_parting(before, before) == Parting("same")


def test_runs_that_start_alike_and_drift_apart_are_not_taken_for_seeded():
    runs = noisy(6, 0)
    runs[:, :20] = runs[0, :20]
    found = find_parting(runs[:3], runs[3:] + 0.5 * (SINCE > 0))
    assert found.kind == "about"
    assert 20 < found.low <= AT <= found.high


@pytest.mark.parametrize("runs", [1, 3])
@pytest.mark.parametrize("gap", [0.4 * (SINCE > 0), SINCE], ids=["sudden", "gradual"])
def test_noisy_runs_part_within_the_range_that_is_given(runs, gap):
    found = find_parting(noisy(runs, 1), noisy(runs, 2) + gap)
    assert found.kind == "about"
    assert AT - 40 < found.low <= AT <= found.high < AT + 40


@pytest.mark.parametrize("runs", [1, 3])
def test_noise_alone_gives_no_step(runs):
    found = [find_parting(noisy(runs, seed), noisy(runs, seed + 50)) for seed in range(2)]
    assert set(found) <= {Parting("unknown"), Parting("start", sure=False)}


def test_a_gap_from_the_start_is_sure_only_with_several_runs():
    assert find_parting(noisy(3, 1), noisy(3, 2) + 1) == Parting("start")
    assert find_parting(noisy(1, 1), noisy(1, 2) + 1) == Parting("start", sure=False)


def test_nan_from_some_step_on_parts_them_and_a_stray_one_does_not():
    before, after = noisy(2, 1), noisy(2, 2)
    before[0, 3] = np.inf
    after[1, AT:] = np.nan
    assert find_parting(before, after) == Parting("new breaks", AT)
    assert find_parting(after, before) == Parting("old breaks", AT)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [1e-300, 1e300])
def test_the_size_of_the_values_does_not_matter(size):
    before, after = noisy(2, 1), noisy(2, 2) + 0.4 * (SINCE > 0)
    assert find_parting(before * size, after * size) == find_parting(before, after)


def test_a_few_noisy_values_tell_nothing():
    assert find_parting(noisy(1, 1)[:, :5], noisy(1, 2)[:, :5]) == Parting("unknown")
