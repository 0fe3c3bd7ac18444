import itertools

import pytest

from bireme_launcher.node.agent import Agent


@pytest.mark.parametrize("ids", [("2", "9", "10", "11"), ("GPU-0f", "GPU-a", "GPU-a1", "GPU-b")])
def test_gpus_come_in_one_order_whatever_rays_was(ids):
    assert {Agent(given, "h", "2", None)._gpus for given in itertools.permutations(ids)} == {ids}
