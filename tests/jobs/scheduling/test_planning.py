import json
import math
import pickle
import subprocess
from pathlib import Path

import pytest

from bireme_jobs import frameworks, limits
from bireme_jobs.errors import ClusterError
from bireme_jobs.jobfile.loader import from_document
from bireme_jobs.plan import Amounts, Grant, Node
from bireme_jobs.scheduling.packing import pack
from bireme_jobs.scheduling.planning import make_plan, needs_same_ports, ports_needed, setup_gpus


def job(roles, **keys):
    roles = {name: {"command": "x", **role} for name, role in roles.items()}
    return from_document({"roles": roles, **keys}, Path())


def plan(spec, *, keep=False, host="10.0.0.{}".format, port_step=100, attempt=0, ids="4567"):
    """On nodes with the GPUs 4 to 7, whose ports begin at 9000, 9100 and so on."""
    amounts = Amounts(16, 4, 2**36)
    bundles = pack(spec, [Node(str(n), host(n), amounts, amounts) for n in range(4)])
    grants = [
        Grant(
            host(n),
            "eth1",
            tuple(ids[: math.ceil(bundle.amounts.gpus)]),
            tuple(9000 + n * port_step + i for i in range(ports_needed(spec, bundle))),
            cores=16,
        )
        for n, bundle in enumerate(bundles)
    ]
    made = make_plan(spec, bundles, grants, keep_callers_gpus=keep, attempt=attempt)
    return {replica.name: replica for replica in made.replicas}


def column(replicas, variable):
    return [replica.env.get(variable) for replica in replicas.values()]


def gpus(count, replicas=1, **keys):
    return {"replicas": replicas, "resources": {"gpus": count}, **keys}


def test_trainers_are_told_of_their_pservers_and_their_staleness():
    trainer = {"placement": {"emb*": "pserver"}, "staleness": 2}
    env = plan(job({"pserver": {}, "trainer": trainer}, framework="torch"))["trainer.0"].env
    assert (env["BIREME_PLACEMENT"], env["BIREME_STALENESS"]) == ('[["emb*", "pserver"]]', "2")


def test_what_a_replica_sees():
    placement = {"emb*": -1, "tower": 1}
    replicas = plan(job({"ps": {}, "my-trainer": gpus(2, 3, placement=placement)}))
    assert replicas["my-trainer.2"].env == {
        "BIREME_ROLE": "my-trainer",
        "BIREME_INDEX": "2",
        "BIREME_REPLICAS": "3",
        "BIREME_LOCAL_INDEX": "0",
        "BIREME_LOCAL_REPLICAS": "1",
        "BIREME_HOST": "10.0.0.1",
        "BIREME_PORT": "9100",
        "BIREME_NODE_INDEX": "1",
        "BIREME_NODES": "2",
        "BIREME_ENDPOINTS_PS": "10.0.0.0:9000",
        "BIREME_ENDPOINTS_MY_TRAINER": "10.0.0.0:9001,10.0.0.0:9002,10.0.0.1:9100",
        "BIREME_PLACEMENT": '[["emb*", "cpu"], ["tower", "gpu:1"]]',
        "BIREME_GPUS": "0,1",
        "CUDA_VISIBLE_DEVICES": "4,5",
    }
    assert column(replicas, "CUDA_VISIBLE_DEVICES") == ["", "4,5", "6,7", "4,5"]


def test_the_users_variables_win():
    roles = {"a": {"env": {"RANK": "role"}}, "b": {"resources": {"cpus": 2}}}
    replicas = plan(job(roles, framework="torch", env={"RANK": "job", "OMP_NUM_THREADS": 7}))
    assert column(replicas, "RANK") == ["role", "job"]
    assert column(replicas, "OMP_NUM_THREADS") == ["7", "7"]


def test_the_callers_gpus_are_kept_only_if_no_role_names_any():
    def seen(roles, keep):
        return column(plan(job(roles), keep=keep), "CUDA_VISIBLE_DEVICES")

    assert seen({"a": {}}, keep=True) == [None]
    assert seen({"a": {}}, keep=False) == [""]
    assert seen({"a": {}, "b": gpus(0)}, keep=True) == ["", ""]
    assert seen({"a": {}, "b": gpus(1)}, keep=True) == ["", "4"]


def test_fractions_never_overfill_a_gpu():
    replicas = plan(job({"a": gpus(0.3, 3), "b": gpus(0.6, 2), "c": gpus(1)}))
    assert column(replicas, "CUDA_VISIBLE_DEVICES") == ["5", "6", "7", "5", "6", "4"]
    replicas = plan(job({"a": gpus(0.4, 2), "b": gpus(0.3, 4)}))
    assert column(replicas, "CUDA_VISIBLE_DEVICES") == list("454455")


def test_threads():
    replicas = plan(job({"a": {"resources": {"cpus": 2.5}}, "b": {"replicas": 3}}))
    assert column(replicas, "MKL_NUM_THREADS") == ["2", None, None, None]
    assert column(replicas, "OMP_NUM_THREADS") == ["2", None, None, None]
    assert [r.defaults for r in replicas.values()] == [{}] + [{"OMP_NUM_THREADS": "4"}] * 3
    assert plan(job({"a": {}}))["a.0"].defaults == {}


def test_setup_holds_no_gpu_unless_it_asks():
    grant = Grant("h", None, ("4", "5"), (), 1)
    assert setup_gpus(job({"a": gpus(2)}, setup="make"), grant) == ()
    setup = {"command": "make", "resources": {"gpus": 0.5}}
    assert setup_gpus(job({"a": gpus(2)}, setup=setup), grant) == ("4",)


def test_the_largest_job_can_be_started_and_sent():
    spec = job({"a": {"replicas": limits.MAX_REPLICAS}}, framework="paddle")
    replicas = plan(spec, host="192.168.100.10{}".format)
    subprocess.run(["/bin/true"], env=replicas["a.4095"].env, check=True)
    assert len(pickle.dumps(replicas)) < 1000 * len(replicas)
    with pytest.raises(ClusterError, match="BIREME_ENDPOINTS_A"):
        plan(spec, host="2001:db8:aaaa:bbbb:cccc:dddd:eeee:{}".format)


def test_torch_with_one_gpu_each_is_laid_out_like_torchrun():
    replicas = plan(job({"t": gpus(1, 6)}, framework="torch", max_restarts=3), attempt=2)
    assert column(replicas, "RANK") == list("012345")
    assert column(replicas, "LOCAL_RANK") == column(replicas, "BIREME_GPUS") == list("012301")
    assert column(replicas, "LOCAL_WORLD_SIZE") == list("444422")
    assert column(replicas, "GROUP_RANK") == list("000011")
    assert column(replicas, "CUDA_VISIBLE_DEVICES") == ["4,5,6,7"] * 4 + ["4,5"] * 2
    same = {
        "WORLD_SIZE": "6",
        "GROUP_WORLD_SIZE": "2",
        "MASTER_ADDR": "10.0.0.0",
        "MASTER_PORT": "9000",
        "GLOO_SOCKET_IFNAME": "eth1",
        "TP_SOCKET_IFNAME": "eth1",
        "TORCHELASTIC_RESTART_COUNT": "2",
        "TORCHELASTIC_MAX_RESTARTS": "3",
    }
    assert all(same.items() <= replica.env.items() for replica in replicas.values())


@pytest.mark.parametrize(
    ("roles", "visible", "local_ranks"),
    [
        ({"t": gpus(2, 2)}, ["4,5", "6,7"], "00"),
        ({"t": gpus(0.5, 3)}, ["4,5"] * 3, "001"),
        ({"ps": gpus(1), "t": gpus(1, 2)}, ["4", "5,6", "5,6"], "001"),
        ({"ps": {}, "t": {"replicas": 2}}, [""] * 3, "001"),
    ],
)
def test_torch_local_rank_names_the_replicas_own_gpu(roles, visible, local_ranks):
    replicas = plan(job(roles, framework="torch"))
    assert column(replicas, "CUDA_VISIBLE_DEVICES") == visible
    assert column(replicas, "LOCAL_RANK") == list(local_ranks)


def test_a_torch_replica_sees_only_its_own_mig_instance():
    replicas = plan(job({"t": gpus(1, 2)}, framework="torch"), ids=["MIG-a", "MIG-b"])
    assert column(replicas, "CUDA_VISIBLE_DEVICES") == ["MIG-a", "MIG-b"]
    assert column(replicas, "LOCAL_RANK") == column(replicas, "BIREME_GPUS") == ["0", "0"]
    assert column(replicas, "BIREME_LOCAL_INDEX") == ["0", "1"]


def test_replicas_with_several_gpus_are_numbered_on_their_node():
    replicas = plan(job({"t": gpus(2, 3)}, framework="torch"))
    assert column(replicas, "LOCAL_RANK") == list("000")
    assert column(replicas, "BIREME_LOCAL_INDEX") == list("010")
    assert column(replicas, "BIREME_LOCAL_REPLICAS") == list("221")


@pytest.mark.parametrize("framework", ["torch", "paddle"])
def test_nccls_interface_is_an_exact_name_and_only_a_default(framework):
    def defaults(spec):
        return [replica.defaults.get("NCCL_SOCKET_IFNAME") for replica in plan(spec).values()]

    roles = {"a": {}, "b": {"env": {"NCCL_SOCKET_IFNAME": "ib"}}, "c": {"framework": "none"}}
    assert defaults(job(roles, framework=framework)) == ["=eth1", None, None]
    assert defaults(job({"a": {}})) == [None]


def test_torch_services_are_in_the_rpc_group_only():
    replicas = plan(job({"ps": {"replicas": 2}, "t": {"replicas": 2}}, framework="torch"))
    assert column(replicas, "RANK") == [None, None, "0", "1"]
    assert column(replicas, "WORLD_SIZE") == [None, None, "2", "2"]
    assert column(replicas, "BIREME_RPC_RANK") == list("2301")
    assert column(replicas, "BIREME_RPC_WORLD_SIZE") == ["4"] * 4
    assert column(replicas, "BIREME_RPC_PORT") == ["9001"] * 4
    assert [replica.port for replica in replicas.values()] == [9002, 9003, 9004, 9005]


def test_paddle_with_pservers():
    roles = {"pserver": {"replicas": 2, "spread": True}, "trainer": {"replicas": 2}}
    replicas = plan(job(roles | {"board": {"service": True}}, framework="paddle"))
    assert "TRAINING_ROLE" not in replicas.pop("board.0").env
    assert column(replicas, "TRAINING_ROLE") == ["PSERVER"] * 2 + ["TRAINER"] * 2
    assert column(replicas, "PADDLE_TRAINER_ID") == [None, None, "0", "1"]
    assert column(replicas, "POD_IP") == ["10.0.0.0", "10.0.0.1", "10.0.0.0", "10.0.0.0"]
    assert column(replicas, "PADDLE_PORT") == ["9001", "9101", "9002", "9003"]
    same = {
        "PADDLE_PSERVERS_IP_PORT_LIST": "10.0.0.0:9001,10.0.0.1:9101",
        "PADDLE_TRAINER_ENDPOINTS": "10.0.0.0:9002,10.0.0.0:9003",
        "PADDLE_TRAINERS_NUM": "2",
        "PADDLE_WITH_GLOO": "1",
        "PADDLE_GLOO_RENDEZVOUS": "3",
        "PADDLE_GLOO_HTTP_ENDPOINT": "10.0.0.0:9000",
    }
    assert all(same.items() <= replica.env.items() for replica in replicas.values())


def test_paddle_collective():
    replicas = plan(job({"t": gpus(2, 3)}, framework="paddle"))
    assert column(replicas, "PADDLE_TRAINER_ID") == list("012")
    assert column(replicas, "PADDLE_LOCAL_RANK") == list("010")
    assert column(replicas, "PADDLE_MASTER") == ["10.0.0.0:9000"] * 3
    assert column(replicas, "FLAGS_selected_gpus") == ["0,1"] * 3
    last = replicas["t.2"]
    assert last.env["PADDLE_TRAINER_ENDPOINTS"].split(",")[2] == "10.0.0.1:9101"
    assert last.env["PADDLE_CURRENT_ENDPOINT"] == "10.0.0.1:9101"
    assert "PADDLE_DISTRI_BACKEND" not in last.defaults


def test_paddle_v2():
    roles = {"pserver": {"replicas": 2}, "trainer": gpus(4, 3)}
    spec = job(roles, framework="paddle-v2", env={"PADDLE_PORTS_NUM": 3})
    assert needs_same_ports(spec)
    replicas = plan(spec, port_step=0)
    assert [replica.port for replica in replicas.values()] == [9000, 9000, 9005, 9005, 9004]
    flags = {
        "PSERVERS": "10.0.0.0,10.0.0.1",
        "PORT": "9000",
        "PORTS_NUM": "3",
        "PORTS_NUM_FOR_SPARSE": "1",
        "NUM_GRADIENT_SERVERS": "3",
        "TRAINER_ID": "2",
        "TRAINER_COUNT": "4",
        "USE_GPU": "1",
    }
    for prefix in ("PADDLE_", "PADDLE_INIT_"):
        assert {flag: replicas["trainer.2"].env[prefix + flag] for flag in flags} == flags
    with pytest.raises(ClusterError, match="same port"):
        plan(spec)
    with pytest.raises(ClusterError, match="host of its own"):
        plan(spec, port_step=0, host=lambda n: "10.0.0.1")


def test_mindspore():
    replicas = plan(job({"worker": {"replicas": 2}, "scheduler": {}}, framework="mindspore"))
    assert column(replicas, "MS_ROLE") == ["MS_WORKER", "MS_WORKER", "MS_SCHED"]
    assert column(replicas, "MS_NODE_ID") == column(replicas, "RANK_ID") == ["0", "1", None]
    assert column(replicas, "MS_SCHED_PORT") == [str(replicas["scheduler.0"].port)] * 3
    assert column(replicas, "MS_WORKER_NUM") == ["2"] * 3
    assert column(replicas, "MS_SERVER_NUM") == [None] * 3


def test_tensorflow():
    roles = {"chief": {}, "trainer": {"replicas": 2}, "pserver": {}, "evaluator": {}}
    configs = list(map(json.loads, column(plan(job(roles, framework="tensorflow")), "TF_CONFIG")))
    assert [tuple(config["task"].values()) for config in configs] == [
        ("chief", 0),
        ("worker", 0),
        ("worker", 1),
        ("ps", 0),
        ("evaluator", 0),
    ]
    cluster = {
        "chief": ["10.0.0.0:9000"],
        "worker": ["10.0.0.0:9001", "10.0.0.0:9002"],
        "ps": ["10.0.0.0:9003"],
    }
    assert [config["cluster"] for config in configs] == [cluster] * 5


def test_whose_services_end_by_themselves():
    ending = [
        framework
        for framework in (None, "paddle", "paddle-v2", "torch", "mindspore", "tensorflow")
        if frameworks.services_end_by_themselves(
            job({"scheduler": {}, "worker": {}}, framework=framework)
        )
    ]
    assert ending == ["torch", "mindspore"]
