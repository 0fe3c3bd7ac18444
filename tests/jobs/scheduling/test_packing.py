import itertools
import random
import re
import shlex
from collections import Counter
from fractions import Fraction

import pytest

from bireme_jobs.errors import ClusterError
from bireme_jobs.jobfile.loader import with_overrides
from bireme_jobs.plan import Amounts
from bireme_jobs.scheduling.packing import copies, pack, waiting_for
from support.scheduling import GI, job, node, role


def shape(bundles):
    return [dict(Counter(name for name, _ in bundle.replicas)) for bundle in bundles]


def test_packed_with_indices_in_order_by_node():
    bundles = pack(job(t=role(5, gpus=2)), [node(gpus=2), node(gpus=8), node(gpus=4)])
    assert [[index for _, index in b.replicas] for b in bundles] == [[0, 1, 2, 3], [4]]
    assert [b.amounts for b in bundles] == [Amounts(gpus=8), Amounts(gpus=2)]


def test_spread():
    bundles = pack(job(ps=role(3, spread=True), t=role(2)), [node()] * 4)
    assert shape(bundles) == [{"ps": 1, "t": 2}, {"ps": 1}, {"ps": 1}]


def test_paddle_v2_pservers_are_always_spread():
    bundles = pack(job(framework="paddle-v2", pserver=role(2), t=role()), [node()] * 2)
    assert shape(bundles) == [{"pserver": 1, "t": 1}, {"pserver": 1}]


@pytest.mark.parametrize(
    ("replicas", "each", "reserved"),
    [(2, 0.25, 0.5), (10, 0.1, 1), (3, 1 / 3, 0.9999), (3, 0.5, 2), (3, 0.6, 3)],
)
def test_fractions_share_only_where_they_fit_on_one_gpu(replicas, each, reserved):
    [bundle] = pack(job(t=role(replicas, gpus=each)), [node(gpus=4)])
    assert bundle.amounts.gpus == reserved


def test_setup_and_replicas_take_turns_in_one_reservation():
    spec = job(setup={"cpus": 6, "gpus": 1}, t=role(2, cpus=1, memory="2Gi"))
    assert pack(spec, [node(), node(gpus=1)])[0].amounts == Amounts(6, 1, 4 * GI)


def test_gpu_types():
    spec = job(a=role(gpus=1, gpu_type="A100"), b=role(2, gpus=1), c=role(gpus=1, gpu_type="T4"))
    bundles = pack(spec, [node(gpus=2, kind="T4"), node(gpus=2, kind="A100")])
    assert shape(bundles) == [{"a": 1, "b": 1}, {"b": 1, "c": 1}]
    assert [bundle.gpu_type for bundle in bundles] == ["A100", "T4"]


def test_custom_resources():
    spec = job(a=role(3, custom={"TPU": 2}), b=role(3, custom={"disk": 0.5}))
    bundles = pack(spec, [node(), node(TPU=4), node(TPU=2, disk=2)])
    assert shape(bundles) == [{"a": 2}, {"a": 1, "b": 3}]
    assert [b.amounts.custom for b in bundles] == [{"TPU": 4}, {"TPU": 2, "disk": 2}]
    busy = [node(TPU=4, free=Amounts(custom={"TPU": 2}))]
    assert waiting_for(bundles[:1], busy) == "4 of TPU on one node; 2 are free"
    assert copies(job(t=role(custom={"TPU": 2})), [node(TPU=5), node()]) == 2


def test_advice_for_a_custom_resource_can_be_typed():
    for name in ("TPU", "example.com/fpga", "a b"):
        spec = job(t=role(custom={name: 1}))
        with pytest.raises(ClusterError, match="no node has that custom resource") as caught:
            pack(spec, [node()])
        assert pack(with_overrides(spec, shlex.split(caught.value.hint)[-1:]), [node()])


def test_what_is_free_now_comes_before_the_fewest_nodes():
    spec = job(t=role(4, gpus=1))
    assert shape(pack(spec, [node(gpus=4, free=Amounts(8, 2))] * 2)) == [{"t": 2}, {"t": 2}]
    assert shape(pack(spec, [node(gpus=4, free=Amounts(8, 1))] * 2)) == [{"t": 4}]


def test_a_large_job_that_fits_only_when_roles_are_mixed():
    spec = job(a=role(400, cpus=3, memory="1Gi"), b=role(400, cpus=1, memory="3Gi"))
    assert shape(pack(spec, [node(cpus=16, memory=16)] * 100)) == [{"a": 4, "b": 4}] * 100


def test_the_most_replicas_on_the_most_nodes():
    assert len(pack(job(t=role(4096, gpus=1)), [node(gpus=1)] * 4096)) == 4096


def test_waiting_for_an_autoscaler():
    spec = job(ps=role(cpus=2), t=role(10, gpus=1))
    assert [b.amounts.gpus for b in pack(spec, [node(gpus=4)], wait_for_nodes=True)] == [4, 4, 2]
    bundles = pack(job(t=role(2, gpus=8, gpu_type="H100")), [node()], wait_for_nodes=True)
    assert [(b.amounts.gpus, b.gpu_type) for b in bundles] == [(8, "H100")] * 2
    assert len(pack(job(t=role(3, spread=True)), [], wait_for_nodes=True)) == 3


@pytest.mark.parametrize(
    ("spec", "nodes", "message", "override"),
    [
        (
            job(trainer=role(gpus=8)),
            [node(gpus=4), node(gpus=2)],
            "trainer needs 8 GPUs on one node; the largest node has 4.",
            "roles.trainer.resources.gpus=4",
        ),
        (
            job(t=role(memory="20Gi")),
            [node()],
            "t needs 20Gi of memory on one node; the largest node has 16Gi.",
            "roles.t.resources.memory=16Gi",
        ),
        (
            job(t=role(gpus=1, cpus=16)),
            [node(gpus=1), node(cpus=32)],
            "t needs 1 GPU and 16 CPUs on one node; the closest node has only 8 CPUs.",
            "roles.t.resources.cpus=8",
        ),
        (
            job(t=role(gpus=1, gpu_type="H100")),
            [node(gpus=1, kind="T4")],
            "t needs GPUs of type H100; the cluster has T4.",
            "roles.t.resources.gpu_type=T4",
        ),
        (
            job(t=role(custom={"TPU": 8})),
            [node(TPU=4)],
            "t needs 8 of TPU on one node; the largest node has 4.",
            "roles.t.resources.custom.TPU=4",
        ),
        (
            job(t=role(3, custom={"TPU": 4})),
            [node(TPU=4)] * 2,
            "t needs 12 of TPU in all; the cluster has 8.",
            "roles.t.replicas=2",
        ),
        (
            job(setup={"cpus": 9}, t=role()),
            [node()],
            "setup needs 9 CPUs on one node; the largest node has 8.",
            "setup.resources.cpus=8",
        ),
        (
            job(t=role(3, spread=True)),
            [node()] * 2,
            "t needs 3 nodes (spread); the cluster has 2 that can hold a replica.",
            "roles.t.spread=false",
        ),
        (
            job(t=role(5, gpus=2)),
            [node(gpus=4)] * 2,
            "t needs 10 GPUs in all; the cluster has 8.",
            "roles.t.replicas=4",
        ),
        (
            job(t=role(3, gpus=0.6)),
            [node(gpus=2)],
            "t needs 3 times 0.6 GPUs; the cluster has room for 2.",
            "roles.t.replicas=2",
        ),
        (
            job(ps=role(cpus=2), t=role(cpus=8)),
            [node()],
            "ps and t need 10 CPUs in all; the cluster has 8.",
            "roles.t.resources.cpus=4",
        ),
    ],
)
def test_a_job_that_cannot_fit_gets_the_shortfall_and_a_way_out(spec, nodes, message, override):
    with pytest.raises(ClusterError) as caught:
        pack(spec, nodes)
    assert (caught.value.message, caught.value.hint) == (message, f"Try --set {override}")
    assert pack(with_overrides(spec, [override]), nodes)


def test_waiting_for():
    def says(spec, *free):
        nodes = [node(gpus=4, free=amounts) for amounts in free]
        return waiting_for(pack(spec, nodes), nodes)

    assert says(job(t=role(gpus=4)), Amounts(8, 1)) == "4 GPUs on one node; 1 is free"
    assert says(job(t=role(cpus=2)), Amounts()) == "2 CPUs on one node; none is free"
    assert (
        says(job(t=role(2, gpus=4)), Amounts(8, 4), Amounts(8, 2))
        == "4 GPUs on each of 2 nodes; 1 has that free"
    )


def test_copies():
    nodes = [node(gpus=4, free=Amounts()), node(gpus=3)]
    assert copies(job(t=role(4)), nodes) is None
    assert copies(job(t=role(gpus=2)), nodes) == 3
    assert copies(job(t=role(gpus=0.6)), nodes) == 7
    assert copies(job(t=role(gpus=0.3)), nodes) == 21
    assert copies(job(setup={"cpus": 4}, t=role(cpus=1)), nodes) == 4
    assert copies(job(t=role(gpus=5)), nodes) == 0


def holds(spec, names, amounts, gpu_types):
    """Whether these replicas can run in these amounts, by trying every GPU for every fraction."""
    wants = [spec.roles[name].resources for name in names]
    if any(spec.roles[name].spread and names.count(name) > 1 for name in names):
        return False
    if sum(w.cpus for w in wants) > amounts.cpus or sum(w.memory for w in wants) > amounts.memory:
        return False
    if sum(w.custom.get("X", 0) for w in wants) > amounts.custom.get("X", 0):
        return False
    if any(w.gpu_type and w.gpu_type not in gpu_types for w in wants):
        return False
    parts = [Fraction(str(w.gpus)) for w in wants if 0 < w.gpus < 1]
    left = Fraction(str(amounts.gpus)) - sum(int(w.gpus) for w in wants)
    gpus = [left] if 0 < left < 1 else [1] * int(left)
    return left >= 0 and any(
        all(
            sum(part for part, on in zip(parts, choice, strict=True) if on == gpu) <= room
            for gpu, room in enumerate(gpus)
        )
        for choice in itertools.product(range(len(gpus)), repeat=len(parts))
    )


def fits_by_brute_force(spec, nodes):
    names = [name for name, r in spec.roles.items() for _ in range(r.replicas)]

    def place(left, held):
        return not left or any(
            holds(spec, more := [*held[i], left[0]], n.total, n.gpu_types)
            and place(left[1:], [*held[:i], more, *held[i + 1 :]])
            for i, n in enumerate(nodes)
        )

    return place(names, [[] for _ in nodes])


def random_case(rng):
    roles = {}
    for name in "abc"[: rng.randint(1, 3)]:
        gpus = rng.choice([0, 0, 0.3, 0.4, 0.5, 0.6, 1, 2])
        roles[name] = role(
            rng.randint(1, 3),
            spread=rng.random() < 0.2,
            cpus=rng.randint(0, 5),
            gpus=gpus,
            memory=f"{rng.randint(0, 5)}Gi",
            gpu_type=rng.choice([None, None, None, "A", "B"]) if gpus else None,
            custom={"X": rng.choice([0, 0, 0, 0.5, 1])},
        )
    nodes = [
        node(
            *(rng.randint(2, 12), rng.randint(0, 3), rng.randint(2, 12)),
            kind=rng.choice("AB"),
            X=rng.randint(0, 3),
        )
        for _ in range(rng.randint(1, 4))
    ]
    return job(**roles), nodes


def test_packing_agrees_with_brute_force():
    outcomes = Counter()
    for seed in range(1500):
        spec, nodes = random_case(random.Random(seed))
        possible = fits_by_brute_force(spec, nodes)
        outcomes[possible] += 1
        if not possible:
            with pytest.raises(ClusterError) as caught:
                pack(spec, nodes)
            # The advice can be typed as it stands.
            with_overrides(spec, re.findall(r"--set (\S+)", caught.value.hint))
            assert pack(spec, nodes, wait_for_nodes=True), seed
            continue
        bundles = pack(spec, nodes)
        for name, r in spec.roles.items():
            indices = [i for b in bundles for n, i in b.replicas if n == name]
            assert indices == list(range(r.replicas)), seed
        for b in bundles:
            assert holds(spec, [name for name, _ in b.replicas], b.amounts, [b.gpu_type]), seed
            assert b.amounts.gpus <= 1 or b.amounts.gpus.is_integer(), seed
        assert any(
            all(
                b.amounts.cpus <= n.total.cpus
                and b.amounts.gpus <= n.total.gpus
                and b.amounts.memory <= n.total.memory
                and b.amounts.custom.get("X", 0) <= n.total.custom["X"]
                and b.gpu_type in (None, *n.gpu_types)
                for b, n in zip(bundles, chosen, strict=True)
            )
            for chosen in itertools.permutations(nodes, len(bundles))
        ), seed
    assert min(outcomes.values()) > 400
