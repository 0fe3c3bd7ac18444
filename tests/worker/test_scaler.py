"""GradScaler on a simulated GPU, whose unawaited copies to the CPU never arrive in time."""

import pytest

from worker.scaling import expected, scaled_step, stock_scaler
from worker.stand_ins import simulated_gpus


@pytest.mark.parametrize("overflow_on", [None, "cpu", "gpu"])
@pytest.mark.parametrize("loss_on", ["cpu", "gpu"])
def test_a_scaler_waits_for_what_it_copies_to_the_cpu(loss_on, overflow_on):
    with simulated_gpus():
        assert scaled_step(64.0, loss_on, overflow_on) == expected(64.0, overflow_on)


@pytest.mark.parametrize("loss_on", ["cpu", "gpu"])
def test_pytorchs_own_scaler_still_needs_mending(loss_on):
    with simulated_gpus(), stock_scaler():
        assert scaled_step(64.0, loss_on) != expected(64.0)
