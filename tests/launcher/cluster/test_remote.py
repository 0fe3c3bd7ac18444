import pytest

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
    monkeypatch.setattr(connection, "_driver", lambda address: None)
    monkeypatch.setattr(connection, "_greeted", lambda address, client: connect(address))
    assert connection.connect("auto") == "connected"
    with pytest.raises(type(died), match="could not start a server"):
        connection.connect("auto")
