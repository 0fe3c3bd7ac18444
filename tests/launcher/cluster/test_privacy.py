"""The machine's other users cannot read our files, reach our cluster or pose as it."""

import json
import os
import pickle
import signal
import socket
import stat
import tempfile
from pathlib import Path

import pytest

from bireme_jobs.errors import ClusterError
from bireme_launcher.store.private import private_folder
from support.cli import Bireme, wait_until, write_job
from support.git import git

NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as a second user")


def mode(path):
    return stat.S_IMODE(path.lstat().st_mode)


def temp_folder(bireme):
    (record,) = bireme.home.glob("cluster/*/berth.json")
    return Path(json.loads(record.read_text())["folder"])


def as_nobody(action):
    """The kernel notes who called `connect` or `listen`, so only that need be another user."""
    os.seteuid(NOBODY)
    try:
        action()
    finally:
        os.seteuid(0)


def frame(message):
    data = pickle.dumps(message)
    return len(data).to_bytes(8, "big") + data


class MakesFolder:
    """Shows whether it was unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_all_that_we_make_is_private_whatever_the_umask(fresh_bireme, tmp_path):
    job = write_job(tmp_path, {"setup": "true", "roles": {"t": {"command": "true"}}})
    for words in ("init", "add .", "commit -m one"):
        git(tmp_path, *words.split())
    fresh_bireme.run(job, umask=0)
    fresh_bireme.run(job, "--commit", "HEAD", "--repo", f"file://{tmp_path}", umask=0)
    folder, home = temp_folder(fresh_bireme), fresh_bireme.home
    assert [mode(folder), mode(folder / "token"), mode(folder / "socket")] == [0o700, 0o600, 0o600]
    passed = {home / "cache", home / "cluster"}
    closed = {path for parent in (home, *passed) for path in parent.iterdir()} - passed
    assert {"runs", "checkouts", "repositories", "builds", "support"} <= {p.name for p in closed}
    assert {mode(path) for path in closed | passed} == {0o700}


def test_resuming_closes_the_folder_of_runs(bireme, tmp_path):
    job = write_job(tmp_path, {"roles": {"t": {"command": "true"}}})
    sweep = bireme("sweep", job, "--over", "env.N=1", "--json", code=0).json
    (bireme.home / "runs").chmod(0o755)
    bireme("resume", sweep["id"], code=0)
    assert mode(bireme.home / "runs") == 0o700


def test_a_folder_that_an_earlier_release_left_open_is_closed(tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old").chmod(0o777)
    assert mode(private_folder(tmp_path / "old")) == 0o700


@as_root
def test_another_users_link_is_refused(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "link").symlink_to("mine")
    os.lchown(tmp_path / "link", NOBODY, NOBODY)
    with pytest.raises(ClusterError, match="belongs to another user"):
        private_folder(tmp_path / "link")


@as_root
@pytest.mark.parametrize("name", [".", "cache", "cluster", f"cluster/{os.uname().nodename}"])
def test_another_users_folder_is_refused(tmp_path, name):
    theirs = tmp_path / "home" / name
    theirs.mkdir(parents=True)
    os.chown(theirs, NOBODY, NOBODY)
    told = Bireme(tmp_path / "home")("cluster", "up", code=3).stderr
    assert f"{theirs} belongs to another user" in told
    assert not os.listdir(theirs)


@as_root
def test_the_cluster_reads_nothing_from_another_user(fresh_bireme, tmp_path):
    fresh_bireme("cluster", "up", code=0)
    folder = temp_folder(fresh_bireme)
    folder.chmod(0o755)
    (folder / "socket").chmod(0o666)

    def send(name, connect):
        with socket.socket(socket.AF_UNIX) as connection:
            connect(lambda: connection.connect(str(folder / "socket")))
            try:
                connection.sendall(frame((MakesFolder(tmp_path / name), "hello", ())))
                return connection.recv(1)
            except ConnectionError:
                return b""

    assert send("ours", lambda action: action())
    assert not send("theirs", as_nobody)
    assert os.listdir(tmp_path) == ["ours"]


@as_root
def test_a_command_sends_nothing_to_another_users_socket(fresh_bireme):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        record = fresh_bireme.home / "cluster" / os.uname().nodename / "berth.json"
        record.parent.mkdir(parents=True)
        record.write_text(json.dumps({"folder": folder, "install": ""}))
        listener.bind(f"{folder}/socket")
        as_nobody(listener.listen)
        assert not fresh_bireme("cluster", "status", "--json", code=0).json["running"]
        with listener.accept()[0] as connection:
            assert connection.recv(1) == b""


def test_a_killed_clusters_folder_goes_when_any_other_starts(bireme, fresh_bireme, tmp_path):
    killed = Bireme(tmp_path)
    pid = killed("cluster", "up", "--json", code=0).json["pid"]
    folder = temp_folder(killed)
    assert folder.exists()
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not Path(f"/proc/{pid}/exe").exists())
    fresh_bireme("cluster", "up", code=0)
    assert not folder.exists()
    assert (temp_folder(bireme) / "token").exists()
