"""A waiting job's choices, second by second. test_autoscaling.py has a real autoscaler."""

import itertools
from dataclasses import replace

import pytest

from bireme_jobs.errors import ClusterError
from bireme_jobs.plan import Amounts, Autoscaler, NodeType
from bireme_launcher.controller.waiting import Wait
from bireme_launcher.protocol import cluster as calls
from bireme_launcher.protocol.calls import Service
from support.scheduling import job, node, role

BUSY = Amounts(memory=1)


class Cluster(Service):
    def __init__(self, spec, autoscaler, nodes=(), wait_for_nodes=False, exclusive=False):
        self.autoscaler, self.nodes = autoscaler, list(nodes)
        self.now, self.reporting, self.meets = 0, True, lambda bundle: False
        self.requests, self.open, self.said = [], set(), []
        self.wait = Wait(
            self, spec, exclusive=exclusive, wait_for_nodes=wait_for_nodes, clock=lambda: self.now
        )

    @calls.FindAutoscaler.handler
    def _find(self, call):
        return self.autoscaler and replace(self.autoscaler, round=self.now // 5 * self.reporting)

    @calls.RequestNodes.handler
    def _request(self, call):
        self.requests.append(call.group)
        self.open.add(name := str(len(self.requests) - 1))
        return name

    @calls.IsMet.handler
    def _is_met(self, call):
        return all(map(self.meets, self.requests[int(call.request)].bundles))

    @calls.Release.handler
    def _release(self, call):
        self.open.remove(call.reservation)

    def after(self, seconds):
        """The GPUs of each bundle that the job then queues for."""
        for _ in range(seconds):
            self.now += 1
            bundles, reason = self.wait.step(self.nodes)
            self.said += filter(None, [reason])
            assert not (bundles and self.open), "the autoscaler would count the job twice"
        return [bundle.amounts.gpus for bundle in bundles]

    def asked(self):
        return [[bundle.amounts.gpus for bundle in group.bundles] for group in self.requests]


def test_smaller_nodes_are_asked_for_when_large_ones_do_not_come():
    cluster = Cluster(job(t=role(16, gpus=1)), Autoscaler())
    assert cluster.after(25) == []
    assert cluster.asked() == [[8, 8], [1] * 16]
    cluster.autoscaler = Autoscaler(starting=4)
    assert cluster.after(600) == []
    assert cluster.said[-1] == "16 GPUs; the autoscaler is starting 4 nodes"
    cluster.nodes = [node(gpus=4)] * 4
    assert cluster.after(1) == [4] * 4
    assert len(cluster.requests) == 2


def test_an_autoscaler_that_names_the_request_it_declines_is_believed_at_once():
    cluster = Cluster(job(t=role(2, gpus=1)), Autoscaler(starting=9, declined=("0",)))
    cluster.after(2)
    assert cluster.asked() == [[2], [1, 1]]


@pytest.mark.parametrize("reporting", [True, False])
def test_a_job_that_brings_no_node_is_refused_unless_it_may_wait(reporting):
    for may_wait in (False, True):
        cluster = Cluster(job(t=role(gpus=16)), Autoscaler(), wait_for_nodes=may_wait)
        cluster.reporting = reporting
        if may_wait:
            cluster.after(200)
            assert cluster.said[-1] == "16 GPUs; the autoscaler starts no node for that"
            assert cluster.open
        else:
            with pytest.raises(ClusterError, match="needs 16 GPUs, and the autoscaler starts no"):
                cluster.after(200)
            assert not cluster.open


def test_a_failed_launch_is_told_and_the_request_stands():
    cluster = Cluster(job(t=role(gpus=1)), Autoscaler())
    for failure in itertools.islice(itertools.cycle(["gpu: no quota", None]), 20):
        cluster.autoscaler = Autoscaler(failure=failure)
        cluster.after(25)
    assert set(cluster.said[1:]) == {"1 GPU; the autoscaler failed to start gpu: no quota"}
    assert len(cluster.requests) == 1


@pytest.mark.parametrize("may_wait", [False, True])
def test_the_wrong_type_of_gpu_is_started_only_once(may_wait):
    types = (NodeType("gpu", Amounts(8, 1), (), 10),)
    spec = job(t=role(gpus=1, gpu_type="H100"))
    cluster = Cluster(spec, Autoscaler(types, 10), wait_for_nodes=may_wait)
    cluster.after(1)
    cluster.nodes, cluster.meets = [node(gpus=1, kind="T4")], lambda bundle: True
    if may_wait:
        cluster.after(200)
        assert "starts no node" in cluster.said[-1]
    else:
        with pytest.raises(ClusterError, match=r"do not suit the job: .* the cluster has T4"):
            cluster.after(200)
    assert (len(cluster.requests), cluster.open) == (1, set())


def test_a_busy_cluster_is_asked_to_grow_and_at_its_limit_the_job_queues():
    types = (NodeType("gpu", Amounts(8, 4), (), 1),)
    cluster = Cluster(job(t=role(4, gpus=1)), Autoscaler(types, 1), [node(gpus=4, free=BUSY)])
    assert (cluster.after(2), cluster.asked()) == ([], [[4]])
    assert cluster.after(25) == [4]
    assert cluster.said[-1].endswith("none is free; the autoscaler starts no node for that")
    cluster.after(30)
    assert cluster.asked() == [[4], [4]]


@pytest.mark.parametrize(
    ("resources", "useless", "exclusive"),
    [
        ({"cpus": 1, "memory": "16Gi"}, node(cpus=2, memory=4), False),
        ({"gpus": 1, "gpu_type": "A100"}, node(gpus=1, kind="T4"), False),
        # Behind a run that has the node to itself, and the other way round.
        ({"gpus": 1}, node(gpus=8, free=Amounts(7.999, 7, 0)), False),
        ({"gpus": 1}, node(gpus=8, free=Amounts(8, 7, 1)), True),
    ],
)
def test_a_useless_node_does_not_stand_in_for_a_new_one(resources, useless, exclusive):
    autoscaler = Autoscaler((NodeType("gpu", Amounts(8, 8), (), 10),), 10)
    cluster = Cluster(job(t=role(**resources)), autoscaler, [useless], exclusive=exclusive)
    cluster.meets = lambda bundle: len(cluster.requests) == 1
    cluster.after(10)
    _, (block,), (again,) = (group.bundles for group in cluster.requests)
    assert block.amounts == Amounts(useless.free.cpus, custom={"node:host": 0.001})
    assert again.amounts.cpus > 0
    assert cluster.open == {"1", "2"}
    cluster.nodes.append(replace(node(gpus=8, memory=64, kind="A100"), id="new"))
    assert cluster.after(1)


def test_a_job_whose_new_node_goes_to_another_asks_again():
    cluster = Cluster(job(t=role(4, gpus=1)), Autoscaler())
    cluster.after(1)
    cluster.nodes = [node(gpus=4)]
    assert cluster.after(1) == [4]
    cluster.nodes = [node(gpus=4, free=BUSY)]
    cluster.after(1)
    assert cluster.asked() == [[4], [4]]


def test_a_busy_cluster_of_fixed_size_is_asked_for_nothing():
    cluster = Cluster(job(t=role(4, gpus=1)), None, [node(gpus=4, free=BUSY)])
    assert (cluster.after(100), cluster.requests) == ([4], [])
    assert set(cluster.said) == {"4 GPUs on one node; none is free"}


def test_nodes_of_another_shape_join_a_cluster_of_fixed_size():
    cluster = Cluster(job(t=role(12, gpus=1)), None, [node(gpus=2)], wait_for_nodes=True)
    assert cluster.after(100) == []
    assert set(cluster.said) == {"more nodes to join: the job needs 12 GPUs"}
    cluster.nodes += [node(gpus=6)] * 2
    assert cluster.after(1) == [6, 6]
