"""Results that a seed fixes for each commit. Every trial is seeded too."""

import math
import random

import pytest

from bireme_bisect.search import Line, Mode, Outcome, Reason, Search, Settings
from support.worlds import culprits, drive, result, value

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error")]
SIZE, CULPRIT = 24, 13
FORMS = {
    "seeded": {},
    "jitter": {"noise": 1e-4},
    "rounded": {"digits": 0},
    "stretches": {"shifting": 0.4},
    "walk": {"kept": 1},
    "drift": {"slope": 0.3},
}


def seeded(seed, step, shifting=1, kept=0, slope=0, noise=0, digits=9):
    rng, offsets = random.Random(seed), [0.0]
    for _ in range(SIZE):
        shifts = rng.random() < shifting
        offsets.append(kept * offsets[-1] + rng.gauss(0, 1) if shifts else offsets[-1])
    return lambda p: value(
        p, round(step * (p >= CULPRIT) + offsets[p + 1] + slope * p + rng.gauss(0, noise), digits)
    )


def searched(run, every=False, slots=1, mode=Mode.METRIC, budget=80):
    search = Search(Line(SIZE + 1), Settings(mode, every_change=every))
    drive(search, run, slots, budget=budget)
    return search


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("every", "slots"), [(False, 1), (False, 4), (True, 1)])
def test_a_clear_step_is_found_and_harmless_shifts_are_not(form, every, slots):
    search = searched(seeded(0, 30, **FORMS[form]), every, slots)
    assert (search.state().outcome, culprits(search)) == (Outcome.FOUND, [CULPRIT])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("every", "slots"), [(False, 1), (False, 4), (True, 1)])
def test_a_step_lost_among_harmless_shifts_ends_with_candidates(form, every, slots):
    state = searched(seeded(0, 1, **FORMS[form]), every, slots).state()
    assert (state.outcome, state.reason) == (Outcome.INCONCLUSIVE, Reason.SCATTER)
    assert not state.changes and CULPRIT in [candidate.point for candidate in state.candidates]


def test_repeats_that_agree_add_no_confidence_and_are_not_asked_for():
    run = seeded(1, 2)
    runs = [run(point) for point in range(-1, SIZE, 2)]
    few, many = (Search(Line(SIZE + 1), Settings(Mode.METRIC), runs * n) for n in (2, 20))
    assert many.state().confidence == pytest.approx(few.state().confidence, abs=0.05)
    assert many.state().noise == 0 and 0.5 < many.state().scatter < 2
    chosen = many.choose(6, running=[12])
    assert len({12, *chosen}) == 7 and not {o.point for o in runs} & set(chosen)


@pytest.mark.parametrize("harmless", [3, 12, 14, 20])
@pytest.mark.parametrize("size", [1e-6, -0.01, 0.1])
def test_a_small_exact_shift_is_not_taken_for_the_large_one(harmless, size):
    search = searched(lambda p: value(p, 2.0 + (p >= CULPRIT) + size * (p >= harmless)), budget=25)
    assert culprits(search) == [CULPRIT]


@pytest.mark.parametrize("mode", [Mode.DEFAULT, Mode.TRUST_FAILURES, Mode.METRIC])
def test_results_that_never_vary_and_fit_no_single_step_blame_nobody(mode):
    def run(point):
        failed = point in (5, 9, 10, 11, 16, 17, 21, 23)
        return (
            value(point, math.nan if failed else 1.0)
            if mode is Mode.METRIC
            else result(point, failed)
        )

    search = Search(Line(SIZE + 1), Settings(mode), map(run, (23, -1, 11, 14)))
    drive(search, run, budget=100)
    assert (search.state().reason, search.state().changes) == (Reason.CONTRADICTION, ())
