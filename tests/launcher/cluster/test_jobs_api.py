"""Through http:// to stock clusters whose Ray and Python are not the command's."""

import hashlib
import os
import signal
import subprocess

import pytest

from support.cli import wait_until
from support.git import git
from support.hosts import User, why_not
from support.processes import marked, stubborn_job, wait_until_gone
from support.stock import StockWorld, stock_folder

pytestmark = pytest.mark.skipif(why_not() is not None, reason=why_not() or "")

SECRET = "s3cr3t-value"
GO = "until [ -e ~/$MARK ]; do sleep 0.1; done"


def only_on(*ages):
    """What does not depend on Ray's version is run once."""
    return pytest.mark.parametrize("cluster", ages, indirect=True)


MIDDLE = pytest.param("middle", marks=pytest.mark.optional)
on_each = only_on("oldest", MIDDLE, "newest")


@pytest.fixture(scope="module", params=["oldest", MIDDLE, "newest"])
def cluster(request, tmp_path_factory):
    if not stock_folder(request.param).exists():
        pytest.skip(f"run `make {stock_folder(request.param).name}/installed`")
    world = StockWorld(tmp_path_factory.mktemp("world"), request.param)
    try:
        world.start()
        yield world
    finally:
        world.close()


@pytest.fixture
def user(cluster, tmp_path):
    return User(cluster.laptop, cluster.address, tmp_path.name)


def job(user, command, **keys):
    roles = {"trainer": {"replicas": 2, "spread": True, "command": command}}
    return {"roles": roles, "env": {"MARK": user.folder.name}, **keys}


def let_go(cluster, user):
    for node in cluster.nodes:
        (node.disk / user.folder.name).touch()


def output(user, result):
    return user.host.outside(result["folder"]) / "output"


def test_a_job_runs_on_two_hosts_and_large_files_go_both_ways(cluster, user):
    user.write({})
    (user.folder / "data").write_bytes(data := os.urandom(9_000_000))
    (user.folder / "meet.py").write_text(
        "import os, socket, sys\n"
        "host, port = os.environ['BIREME_ENDPOINTS_PSERVER'].split(':')\n"
        "if os.environ['BIREME_ROLE'] == 'trainer':\n"
        "    print('from', socket.create_connection((host, int(port))).recv(99).decode())\n"
        "    sys.exit()\n"
        "server = socket.create_server((host, int(port)))\n"
        "while True:\n"
        "    server.accept()[0].send(socket.gethostname().encode())\n"
    )
    trainer = "hostname; python meet.py; cat data data > $BIREME_OUTPUT/model"
    roles = {
        "pserver": {"command": "python meet.py", "resources": {"cpus": 2}},
        "trainer": {"command": trainer, "depends_on": "pserver", "resources": {"cpus": 2}},
    }
    result = user.run({"roles": roles})
    assert user.logs(result)[1] in ("host-1\nfrom host-2\n", "host-2\nfrom host-1\n")
    model = (output(user, result) / "model").read_bytes()
    assert hashlib.sha1(model).digest() == hashlib.sha1(data * 2).digest()
    wait_until(lambda: not cluster.gateways(), 30)


@on_each
@pytest.mark.long
def test_a_bisect_finds_the_commit_and_the_replica_that_fails(cluster, user):
    user.write(job(user, "python train.py"))
    git(user.folder, "init", "-q")
    commits = []
    for number in range(4):
        fault = "assert size < 2 or os.environ['BIREME_INDEX'] == '0', 'bad id'"
        (user.folder / "train.py").write_text(f"import os\nsize = {number}\n{fault}\n")
        git(user.folder, "add", "-A")
        git(user.folder, "commit", "-qm", f"Change {number}")
        commits.append(git(user.folder, "rev-parse", "HEAD"))
    inside = user.host.inside(user.folder)
    ends = ["--good", commits[0], "--bad", commits[-1], "--repo", inside, "--deterministic"]
    where = ["--job", inside / "job.yaml", "--address", user.address]
    [culprit] = user.bireme("bisect", *ends, *where, "--json", code=0).json["culprits"]
    assert culprit["commit"] == commits[2]
    assert "bad id" in culprit["after"]["message"]


@on_each
@pytest.mark.long
def test_a_detached_run_is_read_and_stopped_and_no_page_shows_its_secret(cluster, user):
    command = "echo $TOKEN | tee $BIREME_OUTPUT/key; echo private-words; sleep 1000"
    address = ["--address", f"{user.address}/#/overview"]
    file = user.write(job(user, command, secrets=["TOKEN"]))
    identity = user.bireme.run(file, *address, "--detach", env={"TOKEN": SECRET})["id"]
    # What starts after its gateway has gone must still find our code.
    wait_until(lambda: not cluster.gateways(), 30)
    logs = wait_until(lambda: user.bireme("logs", identity, "trainer.1", code=0).stdout)
    assert logs.startswith("***\n")
    result = user.bireme("stop", identity, "--json", code=0).json
    assert result["state"] == "stopped"
    assert (output(user, result) / "key").read_text() == f"{SECRET}\n"
    wait_until_gone(user.folder.name)
    pages = [
        "/api/jobs/",
        "/api/v0/runtime_envs",
        "/api/v0/actors?detail=1",
        "/api/v0/tasks?detail=1",
    ]
    shown = "".join(map(cluster.page, pages))
    assert "ControllerActor" in shown and SECRET not in shown
    # The dashboard serves every file in Ray's log folders.
    folders = [node.disk / "tmp" / "ray" for node in cluster.nodes]
    search = ["grep", "-rlD", "skip", "-e", SECRET, "-e", "private-words", *folders]
    assert subprocess.run(search, capture_output=True).returncode == 1


@only_on("newest")
@pytest.mark.long
def test_a_sweep_goes_on_when_its_gateway_is_stopped(cluster, user):
    command = f"[ $N = 1 ] || {{ touch ~/at-2; {GO}; }}; echo loss $N"
    file = user.write(job(user, command, metrics={"loss": r"loss (\S+)"}))
    words = ("sweep", file, "--over", "env.N=1,2", "--address", user.address, "--json")
    process = user.bireme.start(*words)
    wait_until(lambda: (cluster.head.disk / "at-2").exists(), 120)
    [gateway] = wait_until(lambda: len(found := cluster.gateways()) == 1 and found)
    cluster.page(f"/api/jobs/{gateway}/stop", "POST")
    wait_until(lambda: gateway not in cluster.gateways())
    let_go(cluster, user)
    result = user.bireme.finish(process, code=0).json
    assert [cell["metrics"]["loss"] for cell in result["cells"]] == [1, 2]
    assert (result["runs"], result["cluster_faults"]) == (2, 0)


@only_on("newest")
@pytest.mark.long
def test_a_killed_command_ends_its_run(cluster, user, tmp_path):
    process = user.start(stubborn_job(tmp_path.name, spread=True))
    assert marked(tmp_path.name)
    os.kill(user.command(process), signal.SIGKILL)
    user.bireme.finish(process)
    wait_until_gone(tmp_path.name)


@only_on("newest")
def test_a_wrong_token_or_port_gets_one_line(cluster, user):
    def refusal(port, **env):
        address = f"http://{cluster.head.address}:{port}"
        done = user.bireme("run", user.write(job(user, "true")), "--address", address, env=env)
        assert (done.returncode, len(done.output.splitlines())) == (3, 1), done.output
        return done.output

    assert "ours is wrong" in refusal(8265, RAY_AUTH_TOKEN="wrong")
    assert "we have none" in refusal(8265, RAY_AUTH_TOKEN="")
    assert "Connection refused" in refusal(8266)
    assert "8265 by default" in refusal(6379)
