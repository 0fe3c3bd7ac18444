"""Jobs on three stock Ray nodes that have no Bireme and share no disk, and from a laptop."""

import os
import shutil
import signal
import subprocess
from importlib.metadata import version

import pytest

from bireme_launcher.cluster import ray_versions
from bireme_launcher.store.trace import read_traces
from support import ROOT
from support.cli import wait_until
from support.git import git
from support.hosts import User, why_not
from support.processes import marked, stubborn_job, wait_until_gone

pytestmark = pytest.mark.skipif(why_not() is not None, reason=why_not() or "")


@pytest.fixture
def user(cluster, tmp_path):
    return User(cluster.head, cluster.address, tmp_path.name)


@pytest.fixture
def on_laptop(cluster, tmp_path):
    return User(cluster.laptop, cluster.client_address, tmp_path.name)


def everywhere(command, **keys):
    return {"roles": {"trainer": {"replicas": 3, "spread": True, "command": command}}, **keys}


def test_the_nodes_have_no_bireme_and_cannot_see_our_files(cluster, user):
    job = everywhere(
        "hostname; python -c 'import bireme_worker; import bireme'; "
        f"ls {user.write({}).parent}; true"
    )
    first, *others = sorted(user.logs(user.run(job)))
    assert "job.yaml" in first
    for number, log in enumerate(others, 2):
        assert log.startswith(f"host-{number}\n")
        assert "No module named 'bireme'" in log
        assert "No such file" in log


def test_paddle_trains_with_pservers_and_trainers_on_different_hosts(user, paddle_python):
    user.folder.mkdir()
    shutil.copy(ROOT / "configs" / "paddle-ctr" / "ctr.py", user.folder)
    role = {"replicas": 2, "command": f"{paddle_python} ctr.py"}
    roles = {
        "pserver": {**role, "resources": {"cpus": 2}},
        "trainer": {**role, "resources": {"gpus": 4, "cpus": 3}},
    }
    job = {
        "framework": "paddle",
        "roles": roles,
        "metrics": {"loss": r"loss (\S+)"},
        "timeout": 240,
    }
    result = user.run({**job, "expect": {"loss": "< 0.4"}})
    hosts = [replica["host"] for replica in result["replicas"]]
    assert hosts[0] == hosts[1] and len(set(hosts)) == 3
    assert [replica["gpus"] for replica in result["replicas"]] == [
        [],
        [],
        list("0123"),
        list("0123"),
    ]
    assert all("loss" in replica["metrics"] for replica in result["replicas"][2:])


def test_a_job_is_bisected_there_and_no_node_builds_a_commit_twice(cluster, user):
    setup = "echo $BIREME_COMMIT >> ~/built; cp weight built"
    user.write(
        {
            **everywhere(
                "test $(cat built) -lt 5 -o $BIREME_INDEX != 2 && test ! -e stale && touch stale"
            ),
            "setup": setup,
        }
    )
    git(user.folder, "init", "-q")
    commits = []
    for number in range(8):
        (user.folder / "weight").write_text(str(number))
        git(user.folder, "add", "-A")
        git(user.folder, "commit", "-qm", f"weight {number}")
        commits.append(git(user.folder, "rev-parse", "HEAD"))
    inside = user.host.inside(user.folder)
    ends = ["--good", commits[0], "--bad", commits[-1], "--repo", inside]
    where = ["--job", inside / "job.yaml", "--address", user.address]
    result = user.bireme("bisect", *ends, *where, "--json", code=0).json
    assert result["culprits"][0]["commit"] == commits[5]
    for node in cluster.nodes:
        built = (node.disk / "built").read_text().split()
        assert len(built) == len(set(built)) < result["runs"]
    traces = [read_traces(str(run)) for run in user.host.disk.glob(f"**/*{result['id']}/runs/*")]
    assert any("built" in trace.replicas.read for trace in traces)
    assert all("weight" in trace.setup.read and not trace.setup.gap for trace in traces)


def test_a_folder_is_shipped_once_and_output_comes_home(cluster, user):
    command = (
        "./tool; readlink link; ls; "
        "echo $BIREME_INDEX | tee $BIREME_OUTPUT/same > $BIREME_OUTPUT/$BIREME_INDEX; seq 1000000"
    )
    user.write({})
    (user.folder / "tool").write_text("#!/bin/sh\nsha1sum '数 据'\n")
    (user.folder / "tool").chmod(0o755)
    (user.folder / "link").symlink_to("tool")
    (user.folder / "数 据").write_bytes(os.urandom(9_000_000))
    (user.folder / ".gitignore").write_text("ignored\n")
    (user.folder / "ignored").touch()

    def received():
        return int(cluster.nodes[2].sh("grep eth0 /proc/net/dev").stdout.split()[1])

    marks = [received()]
    for _ in range(2):
        result = user.run(everywhere(command), "-q")
        marks.append(received())
    assert marks[1] - marks[0] > 9e6 > 1e6 > marks[2] - marks[1]
    digest = subprocess.check_output(["./tool"], cwd=user.folder, text=True)
    for log in user.logs(result):
        assert log.startswith(f"{digest}tool\n") and log.endswith("\n1000000\n")
        assert "ignored" not in log
    output = user.host.outside(result["folder"]) / "output"
    assert [(output / name).read_text() for name in ("2", "same", "node-2/same")] == [
        "2\n",
        "0\n",
        "2\n",
    ]
    error = user.run(everywhere("true"), env={"BIREME_SHIP_LIMIT": "5MB"}, code=2)["error"]
    assert "数 据 (8.6 MiB)" in error["message"]


def test_a_shared_build_is_made_on_one_node(user):
    make = (
        "mkdir $BIREME_PREFIX/bin; cd $BIREME_PREFIX; hostname > by; "
        "echo cat $PWD/by > bin/who; chmod +x bin/who"
    )
    result = user.run(everywhere("who", setup={"command": make, "share": True}))
    assert (result["builds"], len(set(user.logs(result)))) == (1, 1)


def test_a_role_is_built_on_its_own_nodes_and_no_node_keeps_the_env_file(cluster, user):
    files = {"ps/src": "ps", "src": "job", f"../{user.folder.name}-far/src": "far"}
    for name, text in {**files, ".env": "TOKEN=secret-5521\nSIZE=3"}.items():
        (user.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (user.folder / name).write_text(text)
    build = "cat src > out; cp out $BIREME_PREFIX"
    show = "echo $(cat $BIREME_PREFIX/out) $(cat out) $SIZE $TOKEN"
    roles = {
        "inner": {"workdir": "ps", "setup": build, "command": f"{show} $(cat ../src)"},
        "outer": {"workdir": f"../{user.folder.name}-far", "setup": build, "command": show},
        "trainer": {"replicas": 3, "spread": True, "command": show},
    }
    keys = {"setup": {"command": build, "share": True}, "env_file": ".env", "secrets": "TOKEN"}
    result = user.run({"roles": roles, **keys})
    assert user.logs(result) == ["ps ps 3 *** job\n", "far far 3 ***\n", *["job job 3 ***\n"] * 3]
    assert result["builds"] == 3
    kept = (path for node in cluster.nodes for path in node.disk.glob(".cache/bireme/**/*"))
    contents = [path.read_bytes() for path in kept if path.is_file()]
    assert b"far" in contents
    assert not any(b"secret-5521" in content for content in contents)


def test_ranks_go_by_node_and_a_gpu_type_is_heeded(user):
    """Left to itself, Ray sometimes gives the P40s' node to the trainers and waits for ever."""
    roles = {
        "pserver": {"command": "sleep 100", "resources": {"gpus": 1, "gpu_type": "P40"}},
        "trainer": {"replicas": 5, "command": "true", "resources": {"gpus": 2}},
    }
    pserver, *trainers = user.run({"roles": roles})["replicas"]
    hosts = [trainer["host"] for trainer in trainers]
    assert pserver["host"] == "10.77.0.3"
    assert hosts == sorted(hosts, key=hosts.index)
    gpus = [(replica["host"], gpu) for replica in (pserver, *trainers) for gpu in replica["gpus"]]
    assert len(set(gpus)) == 11


def test_old_paddles_pservers_get_one_port_on_different_hosts(user):
    roles = {
        "pserver": {"replicas": 3, "command": "sleep 100"},
        "trainer": {"command": "echo $BIREME_ENDPOINTS_PSERVER"},
    }
    endpoints = user.logs(user.run({"framework": "paddle-v2", "roles": roles}))[-1].strip()
    hosts, ports = zip(*(endpoint.split(":") for endpoint in endpoints.split(",")), strict=True)
    assert (len(set(hosts)), len(set(ports))) == (3, 1)


def test_a_job_that_does_not_fit_is_refused_unless_it_may_wait(cluster, user):
    job = {"roles": {"trainer": {"replicas": 4, "command": "true", "resources": {"gpus": 4}}}}
    assert "16 GPUs" in user.run(job, code=3)["error"]["message"]
    process = user.bireme.start(
        "run", user.write(job), "--address", user.address, "--wait-for-nodes"
    )
    assert "waiting for" in process.stdout.readline()
    os.kill(user.command(process), signal.SIGINT)
    user.bireme.finish(process, code=130)


@pytest.mark.long
def test_a_wrong_address_or_token_gets_a_plain_message(cluster, user, on_laptop):
    def refusal(who, address, **env):
        job = who.write(everywhere("true"))
        return who.bireme.run(job, "--address", address, env=env, code=3, timeout=45)["error"][
            "message"
        ]

    assert "nothing answers" in refusal(user, f"{cluster.head.address}:6380")
    if ray_versions.checks_token(version("ray")):
        assert "token" in refusal(user, cluster.address, RAY_AUTH_TOKEN="wrong")
        assert "token" in refusal(on_laptop, cluster.client_address, RAY_AUTH_TOKEN="wrong")
    assert "not a node" in refusal(on_laptop, cluster.address)
    assert "cannot connect" in refusal(on_laptop, f"ray://{cluster.address}")
    user.folder.joinpath("sitecustomize.py").write_text("import ray; ray.__version__ = '2.9.0'")
    older = {"PYTHONPATH": str(user.host.inside(user.folder))}
    assert "we have Ray 2.9.0" in refusal(user, cluster.address, **older)


def test_a_laptop_detaches_a_run_and_reads_it_later(cluster, on_laptop, tmp_path):
    command = (
        "cat note; echo $TOKEN; until [ -e ~/go ]; do sleep 0.1; done; echo loss 0.5; "
        "hostname > $BIREME_OUTPUT/$BIREME_INDEX"
    )
    job = everywhere(
        command, secrets=["TOKEN"], metrics={"loss": r"loss (\S+)"}, env={"MARK": tmp_path.name}
    )
    on_laptop.write(job)
    (on_laptop.folder / "note").write_text("from the laptop\n")
    identity = on_laptop.run(job, "--detach", env={"TOKEN": "s3cr3t-value"})["id"]
    wait_until(
        lambda: not [line for line in cluster.laptop.processes().values() if "python" in line]
    )
    follower = on_laptop.bireme.start("logs", identity, "trainer.2", "-f")
    assert [follower.stdout.readline() for _ in range(2)] == ["from the laptop\n", "***\n"]
    assert on_laptop.bireme("list", "--json").json["runs"][0]["state"] == "detached"
    for node in cluster.nodes:
        (node.disk / "go").touch()
    assert on_laptop.bireme.finish(follower, code=0).stdout == "loss 0.5\n"
    cluster.laptop.cut_off()
    try:
        result = on_laptop.bireme("status", identity, "--json", code=0).json
    finally:
        cluster.laptop.reconnect()
    assert (result["state"], result["metrics"]["loss"]) == ("succeeded", 0.5)
    output = cluster.laptop.outside(result["folder"]) / "output"
    assert sorted((output / n).read_text() for n in "012") == ["host-1\n", "host-2\n", "host-3\n"]
    leaks = subprocess.run(
        ["grep", "-rlD", "skip", "s3cr3t-value", cluster.folder], capture_output=True
    )
    assert leaks.stdout == b""


@pytest.mark.long
def test_a_detached_run_is_stopped_or_shown_dead(cluster, user, tmp_path):
    mark = tmp_path.name
    for killed in (False, True):
        user.run(stubborn_job(mark, spread=True), "--detach")
        wait_until(lambda: len(marked(mark)) >= 4)
        if killed:
            # Only what has reached the head can be brought home afterwards.
            wait_until(lambda: "started" in user.bireme("logs", "last", "trainer.0").stdout)
            cluster.head.kill("ray::ControllerActor")
        result = user.bireme("status" if killed else "stop", "last", "--json", code=0).json
        assert result["state"] == ("failed" if killed else "stopped")
        wait_until_gone(mark)
    assert result["failure"]["kind"] == "controller_lost"
    assert user.logs(result)[0].startswith("started")
    wait_until(lambda: cluster.reserved() == 0)


def test_sigkill_of_the_command_on_a_laptop_leaves_nothing(cluster, on_laptop, tmp_path):
    process = on_laptop.start(stubborn_job(tmp_path.name, spread=True, replicas=3))
    os.kill(on_laptop.command(process), signal.SIGKILL)
    on_laptop.bireme.finish(process)
    wait_until_gone(tmp_path.name)
    wait_until(lambda: cluster.reserved() == 0, 45)


def test_a_job_restarts_after_its_actor_is_killed(cluster, user, tmp_path):
    job = stubborn_job(tmp_path.name, spread=True, replicas=3)
    role = job["roles"]["trainer"]
    role["command"] = (
        "cd $BIREME_OUTPUT; if [ $BIREME_ATTEMPT = 1 ]; then cat saved; "
        "[ $BIREME_INDEX != 2 ] || echo new >> saved; exit; fi; "
        f"echo kept > saved; {role['command']}"
    )
    process = user.start({**job, "max_restarts": 1})
    cluster.nodes[1].kill("ray::RayAgent")
    result = user.bireme.finish(process, code=0).json
    assert (result["restarts"], user.logs(result)) == (1, ["kept\n"] * 3)
    assert (user.host.outside(result["folder"]) / "output" / "saved").read_text() == "kept\nnew\n"
    assert not marked(tmp_path.name)


@pytest.mark.long
def test_a_suspended_command_keeps_its_lease_and_a_partition_ends_another_run(
    cluster, user, tmp_path
):
    """Both take a whole lease, so they share one."""
    patient = stubborn_job(
        f"{tmp_path.name}-patient", replicas=1, resources={"gpus": 1, "gpu_type": "P40"}
    )
    suspended = user.start(patient)
    command = user.command(suspended)
    os.kill(command, signal.SIGSTOP)
    process = user.start(stubborn_job(tmp_path.name, spread=True, replicas=3))
    cluster.nodes[1].cut_off()
    try:
        failure = user.bireme.finish(process, code=3, timeout=45).json["failure"]
        assert not marked(tmp_path.name)
    finally:
        cluster.nodes[1].reconnect()
        os.kill(command, signal.SIGCONT)
        os.kill(suspended.pid, signal.SIGCONT)
    assert (failure["kind"], "10.77.0.2" in failure["message"]) == ("node_lost", True)
    assert marked(patient["env"]["MARK"])
    os.kill(command, signal.SIGINT)
    assert user.bireme.finish(suspended, code=130).json["failure"] is None
    wait_until(lambda: cluster.reserved() == 0, 45)


@pytest.mark.long
def test_a_killed_raylet_is_the_clusters_fault(cluster, user, tmp_path):
    """Last, for the cluster is a node short afterwards."""
    process = user.start(stubborn_job(tmp_path.name, resources={"gpus": 1, "gpu_type": "P40"}))
    cluster.nodes[2].kill("raylet/raylet")
    result = user.bireme.finish(process, code=3, timeout=45).json
    assert (result["failure"]["kind"], result["cluster_fault"]) == ("node_lost", True)
    wait_until_gone(tmp_path.name)
    wait_until(lambda: cluster.reserved() == 0, 45)
