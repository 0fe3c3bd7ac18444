"""`bireme cluster up --hosts`, over real ssh. Each test goes on from the one before."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

from bireme_launcher.node import procfs
from support import ssh_hosts
from support.cli import wait_until
from support.hosts import User
from support.processes import descendants
from support.ssh_hosts import SshWorld

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(bool(why := ssh_hosts.why_not()), reason=str(why)),
]
ADDRESS = "http://10.77.0.1:8265"
UP = ("cluster", "up", "--hosts")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    made = SshWorld(tmp_path_factory.mktemp("world"))
    try:
        made.start()
        yield made
    finally:
        made.close()


@pytest.fixture(scope="module")
def ada(world):
    return User(world.laptop, ADDRESS, "job")


@pytest.fixture(scope="module")
def others_ray(world):
    """Root's own Ray on a, at the usual port. It gives the pids of its daemons."""
    a = world.nodes[0]
    a.start_ray(a)
    return daemons(a.processes())


@pytest.fixture(scope="module")
def started(world, ada, others_ray):
    return ada.bireme(*UP, "a,b,c", "--cpus", 2, code=0)


def daemons(processes):
    return {pid for pid, line in processes.items() if re.match(r"\S*/(raylet|gcs_server) ", line)}


def records(world):
    return list((world.laptop.disk / "home" / "clusters").glob("*.json"))


def assert_nothing_on(nodes):
    for node in nodes:
        wait_until(
            lambda node=node: not node.adas(), 20, f"ada's processes on {node.address} to end"
        )
        assert list((node.disk / "tmp").glob("bireme-*")) == []


def states(ada):
    (cluster,) = ada.bireme("cluster", "status", "--json", code=0).json["clusters"]
    return [host["state"] for host in cluster["hosts"]]


def test_hosts_that_will_not_do_are_named_and_nothing_is_left(world, ada):
    said = ada.bireme(*UP, "a,closed,stranger,behind-stranger", code=3).stderr
    assert re.search(r"cannot reach closed: .*Connection refused", said)
    assert re.search(r"cannot reach stranger: .*Host key verification failed", said)
    assert re.search(r"cannot reach behind-stranger: .*Host key verification failed", said)
    assert "a and also-a are the same machine" in ada.bireme(*UP, "a,also-a", code=2).stderr
    said = ada.bireme(*UP, "b", "--python", "~/no such/python", code=3).stderr
    assert "b has no Python 3.10 to 3.14 at ~/no such/python." in said

    _, b, c = world.nodes
    b.sh(f"ip route add unreachable {c.address}")
    said = ada.bireme(*UP, "a,b,c", code=3).stderr
    b.sh(f"ip route del unreachable {c.address}")
    assert f"b cannot reach c at {c.address}" in said

    b.sh(f"mount -t tmpfs none {world.mount}/wheels")
    said = ada.bireme(*UP, "b", code=3).stderr
    b.sh(f"umount {world.mount}/wheels")
    assert re.search(r"(?s)b: cannot install Ray .* with pip.*No matching distribution", said)

    assert_nothing_on(world.nodes)
    assert not records(world) and [path.suffix for path in b.home.glob(".cache/bireme/*")] == [
        ".lock"
    ]


def test_a_job_runs_on_three_hosts_that_had_no_ray(world, ada, started):
    assert f"The cluster at {ADDRESS} is up" in started.stdout
    a, b, _ = world.nodes
    assert [len(list(n.home.glob(".cache/bireme/ray-*/installed"))) for n in (a, b)] == [1, 1]
    script = (
        "import importlib.util, os, socket; print(socket.gethostname(), os.getuid(), os.nice(0), "
        "os.environ['HOME'], importlib.util.find_spec('ray'))"
    )
    role = {"replicas": 3, "spread": True, "command": ["python", "-c", script]}
    result = ada.run({"roles": {"trainer": role}})
    assert sorted(ada.logs(result)) == [
        f"host-{n} {ssh_hosts.USER} {os.nice(0)} {world.mount}/ada None\n" for n in (1, 2, 3)
    ]


def test_only_the_token_opens_it_and_the_token_is_private(world, ada, started):
    (record,) = records(world)
    token = json.loads(record.read_text())["token"]
    assert len(token) == 64 and record.parent.stat().st_mode & 0o077 == 0
    assert token not in started.output
    for node in world.nodes:
        assert not [line for line in node.processes().values() if token in line]
        (folder,) = (node.disk / "tmp").glob("bireme-*/")
        assert folder.stat().st_mode & 0o077 == 0

    script = f"""if True:
        import http.client
        from bireme_launcher.cluster.ssh.access import open_access
        access = open_access("{ADDRESS}/")
        for place, token in ("{ADDRESS}", "wrong"), (access.url, access.token):
            to = http.client.HTTPConnection(place.removeprefix("http://"))
            to.request("GET", "/api/jobs/", headers={{"Authorization": "Bearer " + token}})
            print(to.getresponse().status, flush=True)
        input()
    """
    with subprocess.Popen(
        [*world.laptop.enter, sys.executable, "-c", script],
        env=ada.bireme.env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as holder:
        assert [holder.stdout.readline() for _ in range(2)] == ["403\n", "200\n"]
        (python, _), (ssh, line) = sorted(descendants(holder.pid).items(), key=lambda p: p[1])
        assert line.startswith("ssh ") and token not in line
        os.kill(python, signal.SIGKILL)
        wait_until(lambda: not procfs.lives(ssh), what="the tunnel to end")


@pytest.mark.long
def test_up_again_starts_only_what_is_missing(world, ada, started):
    a, b, c = world.nodes
    before = daemons({**a.adas(), **b.adas()})
    again = ada.bireme(*UP, "c,b,a", "--json", code=0)
    assert (again.json["address"], again.json["running"], again.stderr) == (ADDRESS, True, "")
    assert [(host["head"], host["cpus"]) for host in again.json["hosts"]] == [
        (True, 2),
        (False, 2),
        (False, 2),
    ]
    assert "already in the cluster of a,b,c" in ada.bireme(*UP, "also-a", code=2).stderr

    c.kill("/raylet/raylet ")
    wait_until(lambda: states(ada) == ["up", "up", "down"])
    assert ada.bireme(*UP, "a,b,c", code=0).stderr == "starting Ray on c\n"
    assert daemons(c.adas())
    assert len(before) == 3 and daemons({**a.adas(), **b.adas()}) == before


def test_down_names_a_host_that_it_missed_and_can_be_repeated(world, ada, started, others_ray):
    a, b, c = world.nodes
    assert ada.bireme("cluster", "down", "--local", "--json", code=0).json == {
        "running": False,
        "stopped": [],
    }
    world.laptop.sh(f"ip route add unreachable {b.address}")
    assert states(ada) == ["up", "unreachable", "up"]
    done = ada.bireme("cluster", "down", code=3)
    assert "is down on a and c" in done.stdout and "may still be running on b" in done.stderr
    assert_nothing_on([a, c])

    world.laptop.sh(f"ip route del unreachable {b.address}")
    (ended,) = ada.bireme("cluster", "down", "--json", code=0).json["clusters"]
    assert (ended["hosts"], ended["left"]) == (["b"], {})
    assert_nothing_on([b])
    assert not records(world)
    assert len(others_ray) == 2 and daemons(a.processes()) == others_ray


def test_ctrl_c_leaves_nothing_and_a_busy_port_is_passed_over(world, ada, started):
    a = world.nodes[0]
    a.sh(f"{ssh_hosts.PYTHON} -m http.server -b 127.0.0.1 8265 >/dev/null 2>&1 &")
    wait_until(lambda: b":8265" in a.sh("ss -ltn").stdout)
    process = ada.bireme.start(*UP, "a,b")
    wait_until(lambda: daemons(a.adas()), 300)
    assert [path.name for path in records(world)] == ["10.77.0.1-8266.json"]
    os.kill(ada.command(process), signal.SIGINT)
    ada.bireme.finish(process, code=130)
    assert not daemons(a.adas()) and not records(world)
    assert_nothing_on(world.nodes)


def test_nothing_on_the_hosts_called_outside(world, started):
    for node in world.nodes:
        trace = (node.disk / "connections").read_text()
        called = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"(?:::ffff:)?([^"]+)"', trace))
        assert world.nodes[0].address in called
        assert [
            ip for ip in called if not re.match(r"10\.77\.0\.|127\.|(::1?|0\.0\.0\.0)$", ip)
        ] == []
        assert "htons(53)" not in trace
