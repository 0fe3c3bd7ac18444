"""A cluster as its owner would start it: two nodes of any Ray, with the dashboard, and a laptop."""

import json
import os
import subprocess

from support import ROOT
from support.cli import wait_until
from support.hosts import TOKEN, Host, World


def stock_folder(age):
    """The virtualenv that `make` builds, with Ray and without Bireme."""
    return ROOT / f".venv-ray-{age}"


class StockWorld(World):
    def __init__(self, folder, age):
        super().__init__(folder)
        self.bin = stock_folder(age) / "bin"

    def start(self):
        self.hosts = [Host(self, number) for number in (1, 2, 3)]
        *self.nodes, self.laptop = self.hosts
        self.head = self.nodes[0]
        self.address = f"http://{self.head.address}:8265"
        self._start_ray()

    def _start_ray(self):
        self._ray(self.head, "--head", "--port=6379", "--dashboard-host=0.0.0.0")
        self._ray(self.nodes[1], f"--address={self.head.address}:6379")
        wait_until(lambda: "ray_version" in self.page("/api/version"), 120, "the dashboard")

    def _ray(self, host, *options):
        sizes = ["--num-cpus=2", f"--object-store-memory={80 << 20}"]
        # The virtualenv is not on the PATH, so `python` is not Ray's there.
        env = {"PATH": os.defpath, "HOME": host.env["HOME"], "TMPDIR": host.env["TMPDIR"]}
        env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": TOKEN, "RAY_USAGE_STATS_ENABLED": "0"}
        start = [self.bin / "ray", "start", f"--node-ip-address={host.address}", *sizes, *options]
        with (host.disk / "ray.log").open("w") as log:
            done = subprocess.run([*host.enter, *start], env=env, stdout=log, stderr=log)
        assert done.returncode == 0, (host.disk / "ray.log").read_text()

    def page(self, path, method="GET"):
        curl = [
            "curl",
            "-s",
            "--noproxy",
            "*",
            "-X",
            method,
            "-H",
            f"Authorization: Bearer {TOKEN}",
        ]
        ask = [*self.laptop.enter, *curl, self.address + path]
        return subprocess.run(ask, capture_output=True, text=True, timeout=60).stdout

    def gateways(self):
        """Those that still run."""
        jobs = json.loads(self.page("/api/jobs/"))
        return [job["submission_id"] for job in jobs if job["status"] in ("PENDING", "RUNNING")]
