"""Three hosts and a laptop, with the user who runs the job there and resumes it."""

import contextlib
import json
import shutil
import sys
import time
from pathlib import Path

from support.cli import wait_until, write_job
from support.hosts import Host, World
from support.processes import marked

MARK = "soak"
JOB = {
    "framework": "torch",
    "max_restarts": 2,
    "env": {"MARK": MARK, "OMP_NUM_THREADS": 1},
    "metrics": {"loss": r"loss (\S+)"},
    "roles": {"trainer": {"replicas": 3, "spread": True, "command": [sys.executable, "train.py"]}},
}


class Site:
    def __init__(self, world: World):
        self.world, self.bireme = world, world.laptop.bireme()
        for host in world.hosts:
            folder = self.small_disk(host)
            host.sh(f"mkdir -p {folder}; mount -t tmpfs -o size=96m,mode=700 none {folder}")
        self._job = write_job(world.laptop.disk / "job", JOB)
        shutil.copy(Path(__file__).with_name("train.py"), self._job.parent)
        self._said = world.laptop.disk / "said.log"

    def small_disk(self, host: Host):
        """Where the host keeps Bireme's files."""
        return self.world.mount / ("home" if host is self.world.laptop else ".cache")

    def begin(self):
        for host in self.world.nodes:
            (host.disk / "hurry").unlink(missing_ok=True)
        job = self.world.laptop.inside(self._job)
        self.start("run", job, "--address", self.world.client_address)

    def start(self, *words):
        with self._said.open("a") as said:
            self.process = self.bireme.start(*words, "--json", stderr=said)

    def hurry(self):
        for host in self.world.nodes:
            (host.disk / "hurry").touch()

    def trains(self):
        """Wait until every rank steps, or else until the command ends. Returns which it was."""
        files = [host.disk / "standing" for host in self.world.nodes]

        def times():
            return [file.exists() and file.stat().st_mtime_ns for file in files]

        def stepping():
            before = times()
            time.sleep(0.5)
            return all(old != new for old, new in zip(before, times(), strict=True))

        time.sleep(1)
        wait_until(lambda: self.process.poll() is not None or stepping(), 400, "training or an end")
        return self.process.poll() is None

    def said(self):
        """The JSON of the command that has ended. Empty if it was killed."""
        text = self.process.communicate(timeout=400)[0]
        return json.loads(text) if text else {}

    def final_status(self):
        def ended():
            result = self.bireme("status", "last", "--json").json
            return result.get("state") in ("succeeded", "failed", "stopped") and result

        return wait_until(ended, 300, "the run's end")

    def read(self, path):
        return self.world.laptop.sh(f"cat {path}").stdout

    def leftovers(self):
        """The processes of a finished run that are still there after a minute and a half."""

        def find():
            ours = ("train.py", "reaper.py", "RayAgent", "ControllerActor", "bireme_launcher")
            lines = [line for host in self.world.hosts for line in host.processes().values()]
            return [line for line in lines if any(word in line for word in ours)] + marked(MARK)

        with contextlib.suppress(AssertionError):
            wait_until(lambda: not find(), 90)
        return find()
