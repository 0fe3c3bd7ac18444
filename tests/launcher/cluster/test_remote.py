import pytest

from bireme_jobs.plan import Amounts, Node
from bireme_launcher.cluster import ray_cluster
from bireme_launcher.cluster.remote import connection, driver


def test_a_client_server_that_dies_at_its_start_is_tried_once_more(monkeypatch):
    told = ConnectionAbortedError("Initialization failure:\nStarting Ray client server failed.")
    died = driver.explain("ray://head:10001", told)
    answers = iter([died, "connected", died, died])

    def connect(address):
        if (answer := next(answers)) is died:
            raise answer
        return answer

    # The real fault is a race inside gRPC, and cannot be brought about at will.
    monkeypatch.setattr(connection, "_connect", connect)
    assert connection.connect("auto") == "connected"
    with pytest.raises(type(died), match="could not start a server"):
        connection.connect("auto")


def test_the_only_node_that_suits_a_bundle_is_kept_for_it():
    room = Amounts(4, 4, 1)
    nodes = [Node("a", "a", room, room, ("P40",)), Node("b", "b", room, room)]
    bundles = [{"GPU": 4}, {"GPU": 3, "accelerator_type:P40": 0.001}]
    assert ray_cluster.free_hosts(bundles, nodes) == ("b", "a")
    assert ray_cluster.free_hosts(bundles, nodes[:1]) == ()
