from collections import Counter

import pytest

from bireme_jobs.errors import ClusterError
from bireme_jobs.plan import Amounts, Autoscaler, NodeType
from bireme_jobs.scheduling.growth import requests
from bireme_jobs.scheduling.packing import copies, most_nodes, pack
from support.scheduling import GI, job, node, role

UNKNOWN = Autoscaler()


def kind(gpus=0, most=10, cpus=16, memory=64, gpu_type=None, **custom):
    types = (gpu_type,) if gpu_type else ()
    return NodeType("kind", Amounts(cpus, gpus, memory * GI, custom), types, most)


def known(*kinds, most=100):
    return Autoscaler(kinds, most)


def asked(spec, autoscaler, nodes=(), exclusive=False, part="gpus"):
    """For each request, each group as whether it is spread, and its bundles' amounts."""
    return [
        [(g.spread, [getattr(b.amounts, part) for b in g.bundles]) for g in request.groups]
        for request in requests(spec, nodes, autoscaler, exclusive=exclusive)
    ]


@pytest.mark.parametrize("autoscaler", [known(kind(1), kind(8)), UNKNOWN, None])
def test_eight_replicas_ask_for_one_node(autoscaler):
    spec = job(t=role(8, gpus=1))
    assert asked(spec, autoscaler)[0] == [(False, [8])]
    (bundle,) = pack(spec, [], wait_for_nodes=autoscaler is None, autoscaler=autoscaler)
    assert len(bundle.replicas) == 8


def test_a_job_that_is_larger_than_the_node_types():
    spec = job(t=role(16, gpus=1))
    assert asked(spec, known(kind(4))) == [[(True, [4] * 4)]]
    assert asked(spec, UNKNOWN) == [[(True, [8, 8])], [(False, [1] * 16)]]


def test_replica_by_replica_keeps_spread_roles_apart_and_counts_setup_once():
    spec = job(setup={"cpus": 6}, ps=role(2, spread=True, cpus=1), t=role(3, cpus=2))
    assert asked(spec, UNKNOWN, part="cpus")[-1] == [(True, [6, 6]), (False, [6, 2, 2])]


def test_what_the_node_types_do_not_list_is_not_asked_for():
    def wanted(autoscaler):
        spec = job(t=role(gpus=1, gpu_type="A100", memory="2Gi"))
        found = requests(spec, [], autoscaler, exclusive=False)
        firsts = [(r.groups[0].bundles[0], r.vague) for r in found]
        return list(dict.fromkeys((b.gpu_type, b.amounts.memory // GI, v) for b, v in firsts))

    assert wanted(known(kind(1, gpu_type="A100"), kind(1, memory=0))) == [("A100", 2, False)]
    assert wanted(known(kind(1, gpu_type="A100", memory=0))) == [("A100", 0, True)]
    assert wanted(known(kind(1))) == [(None, 2, True)]
    assert wanted(known(kind(1, gpu_type="T4"))) == []
    assert wanted(UNKNOWN) == [("A100", 2, False), (None, 2, True)]


def test_an_exclusive_run_asks_for_all_of_a_nodes_cpus():
    spec, how = job(t=role(cpus=1)), {"exclusive": True, "part": "cpus"}
    assert asked(spec, known(kind(cpus=16)), **how) == [[(False, [16])]]
    assert asked(spec, UNKNOWN, [node(cpus=12)], **how)[0] == [(False, [12])]


def test_custom_resources_choose_the_node_type():
    spec = job(t=role(3, custom={"TPU": 4}))
    expected = [[(True, [{"TPU": 8}, {"TPU": 4}])]]
    assert asked(spec, known(kind(8), kind(TPU=8)), part="custom") == expected


@pytest.mark.parametrize(
    ("spec", "autoscaler", "words"),
    [
        (job(t=role(gpus=8)), known(kind(4)), "the largest node has 4. That counts every node"),
        (job(t=role(9, gpus=1)), known(kind(4, most=2)), "9 GPUs in all; the cluster has 8"),
        (job(t=role(gpus=1, gpu_type="H100")), known(kind(1, gpu_type="T4")), "has T4"),
        (
            job(t=role(3, gpus=4)),
            known(kind(4), kind(5), most=2),
            "3 nodes; the autoscaler allows 2",
        ),
        (job(t=role()), known(), "the autoscaler adds no node"),
        (job(t=role()), None, "its head offers no CPUs"),
    ],
)
def test_what_the_cluster_cannot_grow_to_hold_is_refused_unless_it_may_wait(
    spec, autoscaler, words
):
    with pytest.raises(ClusterError, match=words):
        pack(spec, [], autoscaler=autoscaler)
    assert pack(spec, [], autoscaler=autoscaler, wait_for_nodes=True)


def test_room_for_a_bisect_or_sweep_counts_the_nodes_that_may_come():
    spec = job(t=role(gpus=2))
    assert copies(spec, [], known(kind(8, most=3))) == 12
    assert copies(spec, [], known(kind(8), kind(8, cpus=4), most=2)) == 8
    assert copies(spec, [node(gpus=2)], UNKNOWN) is None
    limits = [most_nodes([node()], a) for a in (None, UNKNOWN, known(kind(most=3)))]
    assert limits == [1, None, 3]


def test_the_most_replicas_on_a_cluster_with_no_real_limit():
    autoscaler = known(kind(1, most=2**31 - 1), kind(4, most=2**31 - 1), most=2**32)
    [[(_, sizes)]] = asked(job(t=role(4096, gpus=1)), autoscaler)
    assert Counter(sizes) == {4: 1024}
