"""A remote run through the faults of a night, on stock Ray hosts that share no disk."""

import os
import signal
from pathlib import Path

import pytest

from support.cli import wait_until
from support.hosts import User, why_not
from support.processes import wait_until_gone

pytestmark = pytest.mark.skipif(why_not() is not None, reason=why_not() or "")

GO = "until [ -e ~/$MARK ]; do sleep 0.1; done"


@pytest.fixture
def user(cluster, tmp_path):
    return User(cluster.laptop, cluster.client_address, tmp_path.name)


def job(user, command, replicas=3, **keys):
    roles = {"trainer": {"replicas": replicas, "spread": True, "command": command}}
    return {"roles": roles, "env": {"MARK": user.folder.name}, **keys}


def let_go(cluster, user):
    for node in cluster.nodes:
        (node.disk / user.folder.name).touch()


def output(user, result):
    return user.host.outside(result["folder"]) / "output"


def on_head(cluster, name):
    return list(cluster.head.disk.glob(f".cache/bireme/*/runs/*/output/{name}"))


def kept(cluster):
    return [
        p for node in cluster.nodes for p in node.disk.glob(".cache/bireme/*/[rs][up]*/*/output")
    ]


@pytest.mark.long
def test_a_later_role_a_restart_and_a_resume_each_find_what_any_node_wrote(cluster, user):
    command = (
        "cd $BIREME_OUTPUT; echo $(cat data/* latest/* 2>/dev/null); a=$BIREME_ATTEMPT; "
        "[ $BIREME_INDEX = 2 -a $a != 2 ] || exit 0; sleep 1; "
        "mkdir $a; echo from-$a > $a/model; chmod 700 $a/model; ln -sfn $PWD/$a latest; "
        "rm -rf $((a - 1)); exit 1"
    )
    spec = job(user, command, max_restarts=1)
    spec["roles"]["trainer"]["depends_on"] = ["prepare"]
    spec["roles"]["prepare"] = {"command": "cd $BIREME_OUTPUT; mkdir -p data; echo rows > data/all"}
    failed = user.run(spec, code=1)
    assert user.logs(failed)[:3] == ["rows from-0\n"] * 3
    (user.folder / "edited.py").touch()
    result = user.bireme("resume", failed["id"], "--json", code=0).json
    assert user.logs(result)[:3] == ["rows from-1\n"] * 3
    assert [attempt["state"] for attempt in result["attempts"]] == ["failed", "failed", "succeeded"]
    assert ["edited.py" in warning for warning in result["warnings"]] == [True]
    home = output(user, result)
    assert (sorted(os.listdir(home)), os.readlink(home / "latest")) == (
        ["1", "data", "latest"],
        "1",
    )
    assert (home / "1/model").stat().st_mode & 0o777 == 0o700
    assert not kept(cluster)


def test_what_a_lost_node_had_finished_writing_is_there_after_the_restart(cluster, user):
    command = (
        "cd $BIREME_OUTPUT; [ $BIREME_ATTEMPT = 0 ] || exec cat shard-*; "
        "hostname > shard-$BIREME_INDEX; exec 3> shard-half-$BIREME_INDEX; echo started; sleep 1000"
    )
    process = user.start(job(user, command, max_restarts=1))
    wait_until(lambda: len(on_head(cluster, "shard-?")) == 3)
    assert not on_head(cluster, "shard-half*")
    cluster.nodes[1].power_off()
    cluster.nodes[1].start_ray(cluster.head)
    result = user.bireme.finish(process, code=0).json
    assert [sorted(log.split()) for log in user.logs(result)] == [
        ["host-1", "host-2", "host-3"]
    ] * 3
    assert result["attempts"][0]["failure"]["kind"] == "node_lost"
    assert any("last copied from 10.77.0.2" in warning for warning in result["warnings"])


@pytest.mark.long
def test_a_node_that_only_lost_its_agent_loses_no_write(cluster, user):
    command = (
        "cd $BIREME_OUTPUT; [ $BIREME_ATTEMPT = 0 ] || exec cat shard-*; "
        "exec 3> shard-$BIREME_INDEX; hostname >&3; echo started; sleep 1000"
    )
    process = user.start(job(user, command, max_restarts=1))
    cluster.nodes[1].kill("ray::RayAgent")
    logs = user.logs(user.bireme.finish(process, code=0).json)
    assert [sorted(log.split()) for log in logs] == [["host-1", "host-2", "host-3"]] * 3


@pytest.mark.long
def test_a_replica_restarts_alone_with_the_others_output_and_is_seen_from_the_laptop(cluster, user):
    command = (
        "cd $BIREME_OUTPUT; case $BIREME_INDEX.$BIREME_ATTEMPT in "
        f"0.0) echo step 7 > state; touch ~/saved;; 1.0) {GO}; exit 1;; *) cat state;; esac; "
        "exec python -c 'import time; print(1); time.sleep(1000)'"
    )
    spec = job(user, command, 2)
    spec["roles"]["trainer"]["max_restarts"] = 1
    identity = user.run(spec, "--detach")["id"]
    wait_until(lambda: any((node.disk / "saved").exists() for node in cluster.nodes))
    let_go(cluster, user)

    def restarted():
        result = user.bireme("status", identity, "--json", code=0).json
        replicas = result["replicas"]
        return (
            replicas[1]["step"]
            and all(log.endswith("1\n") for log in user.logs(result))
            and replicas
        )

    first, second = wait_until(restarted, 120)
    assert [first["attempt"], second["attempt"], second["step"]] == [0, 1, 7]
    assert first["memory"] > 0 < first["silent_for"]
    assert "trainer.0-1" in user.bireme("stacks", identity, code=0).stdout
    user.bireme("rm", "--force", identity, code=0)


def break_link(cluster, user, process, news):
    """Until the command has noticed. Ray would retry a quietly dropped link for a minute."""
    cluster.laptop.cut_off()
    try:
        cluster.laptop.kill("remote.driver")
        assert any(news in line for line in process.stderr)
        let_go(cluster, user)
    finally:
        cluster.laptop.reconnect()


@pytest.mark.long
def test_a_run_goes_on_through_a_lost_link_and_the_command_catches_up(cluster, user):
    process = user.start(job(user, f"echo started; {GO}; echo late | tee $BIREME_OUTPUT/m", 1))
    break_link(cluster, user, process, "The run goes on")
    assert any(line.endswith("| late\n") for line in process.stderr)
    result = user.bireme.finish(process, code=0).json
    assert (result["restarts"], (output(user, result) / "m").read_text()) == (0, "late\n")


@pytest.mark.long
def test_a_bisect_waits_for_the_link_and_loses_no_run(cluster, user):
    file = user.write(job(user, f"[ $N != 4 ] || {{ touch ~/at-4; {GO}; }}; test $N -lt 5", 1))
    words = ("--job", file, "--over", "env.N=1..8", "--deterministic", "--address", user.address)
    process = user.bireme.start("bisect", *words, "--json")
    wait_until(lambda: any((node.disk / "at-4").exists() for node in cluster.nodes), 120)
    break_link(cluster, user, process, "the cluster to answer again")
    result = user.bireme.finish(process, code=0).json
    assert result["culprits"][0]["value"] == "5"
    assert {run["verdict"] for run in result["history"]} == {"pass", "fail"}


@pytest.mark.long
def test_ctrl_c_without_a_link_returns_and_stops_the_run_once_it_is_back(cluster, user):
    process = user.start(job(user, "echo started; sleep 1000", 1))
    cluster.laptop.cut_off()
    try:
        os.kill(user.command(process), signal.SIGINT)
        result = user.bireme.finish(process, code=130, timeout=90).json
    finally:
        cluster.laptop.reconnect()
    assert "bireme status" in result["warnings"][0]
    wait_until_gone(user.folder.name, 120)
    assert user.bireme("stop", result["id"], "--json", code=0).json["ended"]


@pytest.mark.long
@pytest.mark.parametrize("where", ["laptop", "head"])
def test_output_that_does_not_fit_is_no_success_until_it_is_fetched(cluster, user, where):
    host = getattr(cluster, where)
    folder = cluster.mount / ("home" if where == "laptop" else ".cache/bireme/host-1/runs")
    host.sh(f"mkdir -p {folder}; mount -t tmpfs -o size=4m,mode=700 none {folder}")
    try:
        spec = job(user, "head -c 9000000 /dev/zero > $BIREME_OUTPUT/model", 1, max_restarts=1)
        spec["roles"]["trainer"]["resources"] = {"gpus": 1, "gpu_type": "P40"}
        # What the head has no room for is fetched from the node itself.
        result = user.run(spec, code=3 if where == "laptop" else 0)
        if where == "laptop":
            assert (result["failure"]["kind"], result["restarts"]) == ("disk_full", 0)
            assert user.bireme("status", "--json", code=0).json["state"] == "failed"
            assert "still on" in user.bireme("resume", "last", code=3).stderr
            host.sh(f"mount -o remount,size=40m {folder}")
        fetched = user.bireme("status", "--json", code=0).json
        assert (fetched["state"], fetched["failure"]) == ("succeeded", None)
        size = user.host.sh(f"wc -c < {Path(fetched['folder'], 'output/model')}").stdout
        assert (int(size), user.bireme("list", "--json").json["runs"][0]["state"]) == (
            9e6,
            "succeeded",
        )
    finally:
        host.sh(f"umount --lazy {folder}")


@pytest.mark.long
def test_a_result_and_a_running_jobs_checkpoint_outlive_the_head(cluster, user):
    done = user.run(job(user, "echo trained > $BIREME_OUTPUT/model", 1), "--detach")
    wait_until(
        lambda: [p for p in on_head(cluster, "model") if (p.parents[1] / "result.json").exists()]
    )
    command = (
        "cd $BIREME_OUTPUT; [ -e step ] && exec cat step; echo 100 > step; echo started; sleep 1000"
    )
    process = user.start(job(user, command, 1))
    wait_until(lambda: on_head(cluster, "step"))
    cluster.restart_ray()
    cut = user.bireme.finish(process, code=3).json
    assert cut["failure"]["kind"] == "controller_lost"
    assert user.logs(user.bireme("resume", cut["id"], "--json", code=0).json) == ["100\n"]
    result = user.bireme("status", done["id"], "--json", code=0).json
    assert (result["state"], (output(user, result) / "model").read_text()) == (
        "succeeded",
        "trained\n",
    )
