"""The local cluster, when its temporary folder is cleaned or one of its processes is stopped."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.cli import wait_until, write_job
from support.processes import descendants, marked, stubborn_job

PROGRAMS = {"GCS": "/gcs_server ", "raylet": "/raylet/raylet ", "agent": "ray::RayAgent"}
# Holds every thread of a process, as gdb does, until its own input closes.
DEBUGGER = """
import ctypes, os, sys
SEIZE, INTERRUPT = 0x4206, 0x4207
ptrace = ctypes.CDLL(None).ptrace
threads = map(int, os.listdir(f"/proc/{sys.argv[1]}/task"))
held = [t for t in threads if not ptrace(SEIZE, t, None, None) + ptrace(INTERRUPT, t, None, None)]
print(len(held), flush=True)
sys.stdin.read()
"""


class Cluster:
    """A new cluster, which has one agent."""

    def __init__(self, bireme, work):
        self.bireme, self.work = bireme, work
        self.no_op = write_job(work, {"roles": {"t": {"command": "true"}}}, "no_op.yaml")
        self.daemon = bireme("cluster", "up", "--json", code=0).json["pid"]
        (record,) = bireme.home.glob("cluster/*/berth.json")
        self.folder = Path(json.loads(record.read_text())["folder"])
        self.log = record.with_name("log")

    def pid(self, role):
        if role == "daemon":
            return self.daemon
        return wait_until(
            lambda: [p for p, line in descendants(self.daemon).items() if PROGRAMS[role] in line]
        )[0]

    def start_job(self):
        """It runs until `finish_job`."""
        command = "echo $$ > pid; mv pid up; until [ -e go ]; do sleep 0.05; done"
        job = write_job(self.work, {"roles": {"t": {"command": command}}})
        process = self.bireme.start("run", job, "--json")
        wait_until((self.work / "up").exists)
        return process

    def finish_job(self, process):
        (self.work / "go").touch()
        assert self.bireme.finish(process, code=0).json["state"] == "succeeded"

    def down(self):
        pids = [self.daemon, *descendants(self.daemon)]
        assert "is down" in self.bireme("cluster", "down", code=0).stdout
        wait_until(lambda: not any(Path(f"/proc/{pid}/exe").exists() for pid in pids))
        assert not self.folder.exists()


@pytest.fixture
def local(fresh_bireme, tmp_path):
    return Cluster(fresh_bireme, tmp_path)


def is_stopped(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"


@contextlib.contextmanager
def debugged(pid):
    words = [sys.executable, "-c", DEBUGGER, str(pid)]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as debugger:
        if not int(debugger.stdout.readline()):
            pytest.skip("this user may not trace the cluster's processes")
        yield debugger.pid


def clean(path):
    """Moved first, so that however slow the deletion is, it cannot meet the repair."""
    gone = path.rename(path.with_name(f"{path.name}.gone"))
    shutil.rmtree(gone) if gone.is_dir() else gone.unlink()


@pytest.mark.skipif(not shutil.which("systemd-tmpfiles"), reason="needs systemd-tmpfiles")
def test_systemd_leaves_the_folder_alone(fresh_bireme, tmp_path):
    with contextlib.ExitStack() as stack:
        # Short, or the cluster would not use it.
        top = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="t", dir="/tmp")))
        fresh_bireme("cluster", "up", env={"TMPDIR": str(top)}, code=0)
        stack.callback(fresh_bireme, "cluster", "down", code=0)
        (folder,) = top.glob("bireme-*")
        (top / "other").touch()
        (folder / "never put back").touch()
        (tmp_path / "clean.conf").write_text(f"e {top} - - - 0\n")
        subprocess.run(["systemd-tmpfiles", "--clean", tmp_path / "clean.conf"], check=True)
        assert not (top / "other").exists()
        assert (folder / "never put back").exists()


def test_a_cleaned_folder_costs_neither_the_running_job_nor_the_next(local):
    running = local.start_job()
    for pattern in ("socket", "token", "ray/session_2*/sockets"):
        clean(*local.folder.glob(pattern))
    assert local.bireme("cluster", "status", "--json", code=0).json["jobs"] == 1
    clean(local.folder)
    # The first agent is busy, so this needs a new one, and that needs the token and Ray's sockets.
    local.bireme.run(local.no_op)
    assert not any(path.stat().st_mode & 0o077 for path in (local.folder, local.folder / "token"))
    local.finish_job(running)
    local.down()


def test_a_stopped_daemon_with_no_folder_is_woken(local):
    os.kill(local.daemon, signal.SIGSTOP)
    clean(local.folder)
    local.bireme.run(local.no_op)
    local.down()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as a second user")
def test_a_folder_that_another_user_took_is_left_to_them(local):
    running = local.start_job()
    with debugged(local.daemon):
        clean(local.folder)
        local.folder.mkdir()
        os.chown(local.folder, 65534, 65534)
    try:
        assert "was deleted" in local.bireme("run", local.no_op, code=3).stderr
        local.finish_job(running)
        local.bireme.run(local.no_op)
        assert not os.listdir(local.folder)
    finally:
        local.folder.rmdir()


def test_stopped_processes_are_woken_but_no_replica(local):
    pids = {role: local.pid(role) for role in ("daemon", *PROGRAMS)}
    for pid in pids.values():
        os.kill(pid, signal.SIGSTOP)
    running = local.start_job()
    replica = int((local.work / "up").read_text())
    os.kill(replica, signal.SIGSTOP)
    wait_until(lambda: is_stopped(replica))
    for role, pid in pids.items():
        before = local.log.read_text().count(said := f"woke the {role} (process {pid})")
        os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: local.log.read_text().count(said) > before)  # noqa: B023
    assert is_stopped(replica)
    os.kill(replica, signal.SIGCONT)
    local.finish_job(running)


def test_ctrl_c_stops_a_run_on_a_stopped_cluster(local):
    running = local.start_job()
    os.kill(local.daemon, signal.SIGSTOP)
    running.send_signal(signal.SIGINT)
    assert local.bireme.finish(running, code=130).json["state"] == "stopped"


def test_down_ends_a_stopped_cluster_and_its_replicas(local):
    mark = local.work.name
    command = local.bireme.start("run", write_job(local.work, stubborn_job(mark)))
    wait_until(lambda: marked(mark))
    for pid in (local.daemon, *descendants(local.daemon)):
        os.kill(pid, signal.SIGSTOP)
    command.kill()  # so that nobody wakes them
    command.communicate()
    local.down()
    assert not marked(mark)


@pytest.mark.parametrize("role", ["daemon", "raylet"])
def test_a_process_that_cannot_be_woken_is_named_before_a_run(local, role):
    with debugged(pid := local.pid(role)) as debugger:
        told = " ".join(local.bireme("run", local.no_op, code=3).output.split())
        assert f"{role} (process {pid}) is frozen: a debugger (process {debugger})" in told
        local.down()


def test_a_process_that_cannot_be_woken_is_the_clusters_fault(local):
    running = local.start_job()
    with debugged(pid := local.pid("agent")):
        result = local.bireme.finish(running, code=3).json
        assert result["cluster_fault"]
        assert f"agent (process {pid}) is frozen" in result["failure"]["message"]
        local.down()
    assert not Path("/proc", (local.work / "up").read_text().strip(), "exe").exists()
