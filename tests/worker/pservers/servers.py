"""Real pservers, for tests in which this process is the trainer."""

import gc
import os
import subprocess
import sys

from bireme_launcher.node.ports import Ports, accepts
from support.cli import wait_until

HOST = "127.0.0.1"


class Servers:
    def __init__(self, count):
        self._ports = Ports(HOST, count)
        self.processes = [self._started(port) for port in self._ports.numbers]

    def _started(self, port):
        env = {k: v for k, v in os.environ.items() if not k.startswith("BIREME_")}
        env |= {"BIREME_HOST": HOST, "BIREME_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
        command = [sys.executable, "-m", "bireme_worker.pserver"]
        return subprocess.Popen(command, env={**env, "OMP_NUM_THREADS": "1"})

    def endpoints(self, count):
        return ",".join(f"{HOST}:{port}" for port in self._ports.numbers[:count])

    def kill(self, index):
        self.processes[index].kill()
        self.processes[index].wait()

    def restart(self, index):
        self.kill(index)
        port = self._ports.numbers[index]
        self.processes[index] = self._started(port)
        wait_until(lambda: accepts(HOST, port))

    def close(self):
        gc.collect()  # A model leaves its pservers when it is freed.
        for index in range(len(self.processes)):
            self.kill(index)
        self._ports.close()
