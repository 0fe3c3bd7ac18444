import pytest

from support.suites import Bench


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)
