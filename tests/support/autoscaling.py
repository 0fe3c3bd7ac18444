"""A head that offers no CPUs, with Ray's own autoscaler, on a host that has no way out."""

import importlib.metadata
import json
import os
import shutil
import subprocess
from pathlib import Path

from packaging.version import Version

from support.hosts import Host, World

HEAD_ID = "f" * 51 + "00000"


class AutoscalingWorld(World):
    @staticmethod
    def has_second_autoscaler():
        return Version(importlib.metadata.version("ray")) >= Version("2.61")

    def start(self, node_types, *, version, like_kuberay, dashboard=False):
        self.head = head = Host(self, 1)
        self.hosts, self.address = [head], f"{head.address}:6379"
        # Or Ray prints the autoscaler's news amid the answer that `reserved` reads.
        head.env["RAY_SCHEDULER_EVENTS"] = "0"
        shutil.copy(Path(__file__).with_name("fake_cloud.py"), head.disk)
        self._launches, config = head.disk / "launches", head.disk / "autoscaler.json"
        self._launches.touch()
        config.write_text(json.dumps(self._config(node_types)))
        env = {
            **head.env,
            "PATH": f"{self.python.parent}:{os.defpath}",
            "PYTHONPATH": str(self.mount),
            "LAUNCHES": str(head.inside(self._launches)),
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            "RAY_FAKE_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": str(int(version == 2)),
            "RAY_NODE_TYPE_NAME": "ray.head.default",
            "RAY_CLOUD_INSTANCE_ID": HEAD_ID,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID,
        }
        # Its GPUs are no reason to run anything there.
        options = ["--head", "--port=6379", "--num-cpus=0", "--num-gpus=1"]
        options += [f"--include-dashboard={dashboard}", f"--object-store-memory={80 << 20}"]
        options += [
            "--no-monitor" if like_kuberay else f"--autoscaling-config={head.inside(config)}"
        ]
        python, script = [*head.enter, self.python], Path(__file__).with_name("quiet_ray.py")
        with (head.disk / "ray.log").open("w") as log:
            how = {"env": env, "stdout": log, "stderr": log}
            done = subprocess.run([*python, "-I", script, head.address, *options], **how)
            assert done.returncode == 0, (head.disk / "ray.log").read_text()
            if like_kuberay:
                program = [*python, "-m", "fake_cloud", str(version), self.address]
                self._autoscaler = subprocess.Popen([*program, head.inside(config)], **how)

    def _config(self, node_types):
        head = {"resources": {"CPU": 0}, "max_workers": 0}
        types = {"ray.head.default": head, **node_types}
        lists = "initialization setup head_setup worker_setup head_start_ray worker_start_ray"
        return {
            "cluster_name": "test",
            "max_workers": 4,
            "idle_timeout_minutes": 0.1,
            "head_node_type": "ray.head.default",
            "available_node_types": {n: {"node_config": {}, **t} for n, t in types.items()},
            "provider": {
                "type": "external",
                "module": "fake_cloud.Provider",
                "gcs_address": self.address,
                "head_node_id": HEAD_ID,
                "use_node_id_as_ip": True,
                "disable_node_updaters": True,
                "disable_launch_config_check": True,
            },
            "auth": {},
            "file_mounts": {},
            "cluster_synced_files": [],
            **{f"{name}_commands": [] for name in lists.split()},
        }

    def launched(self):
        """The type of each node that has been started since this was last called."""
        types = self._launches.read_text().split()
        self._launches.write_text("")
        return sorted(types)

    def workers(self):
        lines = self.head.processes().values()
        return sum("raylet/raylet " in line for line in lines) - 1

    def close(self):
        super().close()
        if autoscaler := getattr(self, "_autoscaler", None):
            autoscaler.wait(30)
