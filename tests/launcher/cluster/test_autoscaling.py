"""Ray's own autoscaler, through the real command."""

import pytest

from support.autoscaling import HEAD_ID, AutoscalingWorld
from support.cli import wait_until
from support.hosts import User, why_not
from support.stock import stock_folder

pytestmark = [pytest.mark.slow, pytest.mark.skipif(why_not() is not None, reason=why_not() or "")]

# None lists memory, and the large one does not list its type of GPU.
NODE_TYPES = {
    "one": {"resources": {"CPU": 2, "GPU": 1}, "max_workers": 4},
    "eight": {
        "resources": {"CPU": 2, "GPU": 8},
        "max_workers": 1,
        "node_config": {"finds": {"accelerator_type:A100": 1}},
    },
    "plain": {"resources": {"CPU": 1, "licence": 2}, "max_workers": 2},
}


@pytest.fixture
def world(tmp_path):
    world = AutoscalingWorld(tmp_path)
    yield world
    world.close()


def job(replicas=1, **resources):
    # The fake nodes share an address, and differ in this. On the head, the command fails.
    where = f'echo "${{RAY_OVERRIDE_NODE_ID_FOR_TESTING:?}}" | grep -v {HEAD_ID}'
    roles = {"t": {"replicas": replicas, "resources": resources, "command": where}}
    return {"setup": where, "roles": roles}


def optional(*values):
    return pytest.param(*values, marks=pytest.mark.optional)


@pytest.mark.parametrize(
    ("version", "like_kuberay"),
    [
        pytest.param(1, False, marks=pytest.mark.long),
        optional(1, True),
        optional(2, False),
        pytest.param(2, True, marks=pytest.mark.long),
    ],
)
def test_from_zero_and_back(world, version, like_kuberay):
    if version == 2 and not world.has_second_autoscaler():
        pytest.skip("the second autoscaler is tested from Ray 2.61")
    world.start(NODE_TYPES, version=version, like_kuberay=like_kuberay)
    user = User(world.head, world.address, "project")

    def nodes_used(spec):
        return len(set(user.logs(user.run(spec))))

    def healthy():
        done = user.bireme("doctor", "--address", world.address)
        return done.returncode == 0 and done.stdout

    doctor = wait_until(healthy, 180, "the autoscaler's first report")
    assert "no worker is up" in doctor
    assert ("of which types" if like_kuberay else "eight (2 CPUs, 8 GPUs; at most 1)") in doctor
    refusal = user.bireme(
        "run", user.write(job(gpus=16)), "--address", world.address, code=3
    ).output
    assert ("starts no node" if like_kuberay else "the largest node has 8") in refusal
    assert world.launched() == []

    if like_kuberay:
        # No type holds both replicas, which the job has to find out.
        assert nodes_used(job(2, custom={"licence": 2})) == 2
    else:
        assert nodes_used(job()) == 1
    assert nodes_used(job(8, gpus=1, gpu_type="A100")) == 1
    # Not their numbers: the autoscaler now and then starts a second node while the first joins.
    assert set(world.launched()) == {"plain", "eight"}

    wait_until(lambda: not world.workers(), 120, "the nodes to be stopped")
    assert world.reserved() == 0


@pytest.mark.optional
@pytest.mark.parametrize("version", [1, 2])
def test_a_node_with_the_wrong_gpus_does_not_stand_in_for_a_new_one(world, version):
    finds = {"finds": {"accelerator_type:T4": 1}}
    wrong = {"resources": {"CPU": 2, "GPU": 1}, "node_config": finds, "min_workers": 1}
    types = {"wrong": {**wrong, "max_workers": 1}, "eight": NODE_TYPES["eight"]}
    world.start(types, version=version, like_kuberay=False)
    user = User(world.head, world.address, "project")
    user.run(job(gpus=1, gpu_type="T4"), "--wait-for-nodes")
    user.run(job(gpus=1, gpu_type="A100"))
    assert "eight" in world.launched()
    assert world.reserved() == 0


@pytest.mark.optional
def test_a_bisect_through_the_dashboard_grows_a_cluster_as_under_kuberay(world):
    world.python = stock_folder("newest") / "bin" / "python"
    world.start(NODE_TYPES, version=2, like_kuberay=True, dashboard=True)
    user = User(world.head, "http://127.0.0.1:8265", "project")
    wait_until(lambda: user.bireme("doctor", "--address", user.address).returncode == 0, 240)
    spec = job(2, gpus=1)
    spec["roles"]["t"]["command"] += " && test $N -lt 3"
    words = ["--job", user.write(spec), "--over", "env.N=1..4", "--deterministic", "--json"]
    result = user.bireme("bisect", *words, "--address", user.address, code=0, timeout=500).json
    assert result["culprits"][0]["value"] == "3"
    assert world.launched()
    wait_until(lambda: not world.workers(), 120, "the nodes to be stopped")
