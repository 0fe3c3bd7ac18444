import gc

import pytest

from worker.pservers.servers import Servers


@pytest.fixture(scope="session")
def servers():
    running = Servers(3)
    yield running
    running.close()


@pytest.fixture
def served(servers, monkeypatch):
    """`served(model)` places all its tables on pservers."""
    from bireme_worker import place

    def placed(model, count=2, rules=None):
        monkeypatch.setenv("BIREME_ENDPOINTS_PSERVER", servers.endpoints(count))
        return place(model, rules or {"*": "pserver"})

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.delenv("RANK", raising=False)
    return placed


@pytest.fixture
def exchanges(reported):
    """The exchanges in a step, of the last model to be freed."""
    gc.collect()

    def count():
        gc.collect()
        last = reported("pserver_wait")[-1]
        return last["exchanges"] / last["steps"]

    return count
