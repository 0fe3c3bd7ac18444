from bireme import ssh_clusters, stored
from bireme_jobs.errors import ClusterError
from bireme_launcher.cluster.ssh import lifecycle
from bireme_launcher.cluster.ssh.record import Cluster, Node, Options


def test_down_goes_on_past_a_run_that_it_cannot_stop_and_names_it(tmp_path, monkeypatch):
    monkeypatch.setenv("BIREME_HOME", str(tmp_path))
    head = Node("a", "id", "machine", "10.0.0.1", "/tmp/bireme-id", True, "python3")
    cluster = Cluster(head.ip, 8265, 6379, "token", "2.61.0", "3.11", Options(), (head,))
    cluster.save()
    states = dict.fromkeys(["lost", "finished", "going", "elsewhere"], "detached")

    def listed(limit):
        addresses = dict.fromkeys(states, cluster.address) | {"elsewhere": "http://10.0.0.2:8265"}
        return [stored.Listed(id, "run", "job", 0, states[id], "", addresses[id]) for id in states]

    def stop(id, wait):
        if id == "lost":
            raise ClusterError("its controller is gone.")
        states[id] = "succeeded" if id == "finished" else "stopped"

    monkeypatch.setattr(stored, "list_stored", listed)
    monkeypatch.setattr(stored, "stop", stop)
    monkeypatch.setattr(lifecycle, "down", lambda cluster, forget: {})
    (ended,) = ssh_clusters.down(None, forget=False, say=print)
    assert (ended.stopped, ended.unfetched) == (("going",), {"lost": "its controller is gone."})
    assert states["elsewhere"] == "detached"
