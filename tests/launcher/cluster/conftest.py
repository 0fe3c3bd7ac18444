import pytest

from support.hosts import World


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Each module gets its own hosts, since its tests break them."""
    world = World(tmp_path_factory.mktemp("world"))
    try:
        world.start()
        yield world
    finally:
        world.close()
