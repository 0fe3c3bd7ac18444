import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bireme_launcher.node import cgroup, network
from bireme_launcher.node.environment import compose, install_support

NCCL = "NCCL_SOCKET_IFNAME"


@pytest.fixture
def nccl_gets(tmp_path, monkeypatch):
    """On a node with eth0, whose NCCL files are `site` and `user` in `tmp_path`."""
    monkeypatch.setattr(network, "_NCCL_SITE_FILE", str(tmp_path / "site"))

    def value(inherited=(), own=(), interfaces=(), default="=eth0"):
        monkeypatch.setattr(network, "_addresses", lambda: dict.fromkeys(["eth0", *interfaces]))
        inherited = {"NCCL_CONF_FILE": str(tmp_path / "user"), **dict(inherited)}
        return compose(inherited, {NCCL: default}, dict(own), Path(), 1).get(NCCL)

    return value


def test_nccls_interface_gives_way_to_the_users_and_to_infiniband(nccl_gets):
    assert nccl_gets() == "=eth0"
    assert nccl_gets(inherited={NCCL: "^docker"}) == nccl_gets(own={NCCL: "^docker"}) == "^docker"
    assert nccl_gets(own={"NCCL_COMM_ID": "10.0.0.1:9"}) is None
    assert nccl_gets(interfaces=["ibp3s0"]) is None
    assert nccl_gets(interfaces=["ibp3s0"], default="=lo") == "=lo"


@pytest.mark.parametrize("file", ["site", "user"])
def test_nccls_interface_gives_way_to_its_files(nccl_gets, tmp_path, file):
    (tmp_path / file).write_bytes(b"# caf\xe9\n#NCCL_SOCKET_IFNAME=eth1\nNCCL_DEBUG=WARN\n")
    assert nccl_gets() == "=eth0"
    (tmp_path / file).write_bytes(b"NCCL_DEBUG=WARN\r\nNCCL_SOCKET_IFNAME=eth1")
    assert nccl_gets() is None


def test_a_quota_limits_threads_only_if_nothing_else_does(monkeypatch):
    def threads(cores, inherited=(), defaults=()):
        return compose(dict(inherited), dict(defaults), {}, Path(), cores).get("OMP_NUM_THREADS")

    monkeypatch.setattr(cgroup, "cpu_quota", lambda: 4.5)
    assert [threads(cores) for cores in (64, 4, 2)] == ["4", None, None]
    assert threads(64, inherited={"OMP_NUM_THREADS": "9"}) == "9"
    assert threads(64, defaults={"OMP_NUM_THREADS": "2"}) == "2"


def test_runs_that_install_the_support_files_at_once_all_get_them_whole(tmp_path):
    files = {f"package/{number}.py": b"x" * 1000 for number in range(200)}
    together = threading.Barrier(8)

    def install(_):
        together.wait()
        folder = install_support(tmp_path, files)
        return {name: (folder / name).read_bytes() for name in files}

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(install, range(8))) == [files] * 8
    assert len(list((tmp_path / "support").iterdir())) == 1
