import json

import pytest

from bireme_jobs.errors import InputError
from bireme_launcher.cluster.ssh import record
from bireme_launcher.cluster.ssh.access import open_access
from bireme_launcher.cluster.ssh.record import Cluster, Node, Options

HEAD = Node("a", "id", "machine", "10.0.0.1", "/tmp/bireme-id", True, "/usr/bin/python3")
CLUSTER = Cluster("10.0.0.1", 8265, 6379, "a-secret", "2.61.0", "3.11", Options(cpus=2), (HEAD,))


@pytest.fixture(autouse=True)
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("BIREME_HOME", str(tmp_path))
    CLUSTER.save()
    return tmp_path / "clusters" / "10.0.0.1-8265.json"


def test_a_cluster_is_found_by_its_own_address_alone():
    assert record.find(CLUSTER.address) == record.find("HTTP://10.0.0.1:8265/") == CLUSTER
    for other in (
        "http://10.0.0.1:8266",
        "10.0.0.1:8265",
        "ray://10.0.0.1:8265",
        "auto",
        "http://",
    ):
        assert open_access(other) is None
    assert "a-secret" not in repr(CLUSTER)


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"format": 1}'])
def test_a_damaged_record_is_named(path, text):
    path.write_text(text)
    with pytest.raises(
        InputError, match=r"8265\.json is damaged.* If its cluster is down, delete it"
    ):
        record.clusters()


def test_a_later_format_is_refused(path):
    path.write_text(json.dumps({**json.loads(path.read_text()), "format": 2}))
    with pytest.raises(InputError, match="a later Bireme"):
        record.clusters()
