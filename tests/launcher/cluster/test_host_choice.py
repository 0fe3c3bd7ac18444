import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from bireme_jobs.plan import Amounts, Bundle, Node
from bireme_launcher.cluster.hosts import free_hosts, resources, whole_nodes

AMOUNTS = st.builds(Amounts, st.integers(0, 3), st.sampled_from([0, 0.5, 1, 2]), st.integers(0, 3))
TYPES = st.sampled_from([None, None, None, "P40"])


def node(name, free, kind=None, total=None):
    return Node(str(name), str(name), total or free, free, (kind,) if kind else ())


def holds(there, bundle):
    has, needs = there.free, bundle.amounts
    enough = has.cpus >= needs.cpus and has.gpus >= needs.gpus and has.memory >= needs.memory
    return enough and has.memory > 0 and bundle.gpu_type in (None, *there.gpu_types)


@st.composite
def nearly_full(draw):
    """Each bundle is cut from a node, so that most cases fit, and few with room to spare."""
    rooms = draw(st.lists(st.tuples(AMOUNTS, TYPES), max_size=6))
    nodes = [node(name, *room) for name, room in enumerate(rooms)]
    bundles = []
    for free, kind in draw(st.permutations(rooms))[draw(st.integers(0, 1)) :]:
        parts = [draw(st.sampled_from([0, has])) for has in (free.cpus, free.gpus, free.memory)]
        bundles.append(Bundle((), Amounts(*parts), draw(st.sampled_from([None, kind]))))
    return bundles + draw(
        st.lists(st.builds(Bundle, st.just(()), AMOUNTS, TYPES), max_size=1)
    ), nodes


@settings(max_examples=500, deadline=None, derandomize=True, database=None)
@given(nearly_full())
def test_hosts_are_found_exactly_when_brute_force_finds_some(case):
    bundles, nodes = case
    right = {
        tuple(there.host for there in chosen)
        for chosen in itertools.permutations(nodes, len(bundles))
        if all(map(holds, chosen, bundles))
    }
    assert free_hosts(list(map(resources, bundles)), nodes) in (right or {()})


def test_the_only_node_that_suits_a_bundle_is_kept_for_it():
    nodes = [node("a", Amounts(4, 4, 1), "P40"), node("b", Amounts(4, 4, 1))]
    bundles = [{"GPU": 4}, {"GPU": 3, "accelerator_type:P40": 0.001}]
    assert free_hosts(bundles, nodes) == ("b", "a")
    assert free_hosts(bundles, nodes[:1]) == ()


def test_the_last_of_4096_bundles_can_move_all_the_others():
    """Bundle n suits nodes n and n + 1. The last suits the first two, and so all move up."""
    size = 4096
    nodes = [node(n, Amounts(cpus=n, memory=size - n)) for n in range(size)]
    wanted = [*range(size - 1), 0]
    hosts = free_hosts([{"CPU": n, "memory": size - n - 1} for n in wanted], nodes)
    assert len(set(hosts)) == size
    assert all(int(host) - n in (0, 1) for host, n in zip(hosts, wanted, strict=True))


def test_an_exclusive_bundle_takes_the_emptiest_node_and_names_it_only_among_unlike_ones():
    small, large = Amounts(4, 0, 10), Amounts(4, 0, 20)
    nodes = [node("idle", small), node("busy", Amounts(4, 0, 5), total=large)]
    bundles = [{"CPU": 9}, {"CPU": 1}, {"CPU": 1}, {"CPU": 1}]
    assert whole_nodes(bundles, nodes) == [
        {"CPU": 9},
        {"CPU": 1, "memory": 10, "node:idle": 0.001},
        {"CPU": 1, "memory": 20},
        {"CPU": 1},
    ]
