"""Several hosts on one machine: each has its own network, name and disk, and no way out."""

import contextlib
import importlib.metadata
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.requirements import Requirement

from support.cli import Bireme, wait_until, write_job
from support.processes import descendants

TOKEN = "a-token-for-tests"


def why_not():
    """None where this machine can make such hosts."""
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        return "test hosts need unshare, nsenter and ip"
    made = subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True)
    return "test hosts need the right to make namespaces (root)" if made.returncode else None


def python_with_only_ray(folder):
    """A virtualenv with links to Ray and what it requires, and so without Bireme."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    wanted, seen = ["ray", "grpcio"], set()
    while wanted:
        found = importlib.metadata.distribution(wanted.pop())
        if found.name not in seen:
            seen.add(found.name)
            needs = map(Requirement, found.requires or ())
            wanted += [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
            for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
                if not (site / top).exists():
                    (site / top).symlink_to(found.locate_file(top))
    return folder / "bin" / "python"


def _sleeper(parent, known=()):
    """The outside pid of the `sleep` that holds some namespaces open."""

    def find():
        found = descendants(parent).items()
        return next((p for p, line in found if line.startswith("sleep inf") and p not in known), 0)

    return wait_until(find, what="a namespace")


class Host:
    def __init__(self, world, number):
        self.world, self.number, self.address = world, number, f"10.77.0.{number}"
        # Where the test sees this host's disk. The host itself sees it at `world.mount`.
        self.disk = world.folder / f"disk-{number}"
        (self.disk / "tmp").mkdir(parents=True)
        (self.disk / "hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 host-{number}\n")
        script = (
            f"hostname host-{number} && mount --bind {self.disk} {world.mount}"
            f" && mount --bind {self.disk}/hosts /etc/hosts"
            f" && mount -t tmpfs none {world.folder} && exec sleep inf"
        )
        unshare = ["unshare", "--net", "--mount", "--uts", "sh", "-c", script]
        self._holder = subprocess.Popen([*world.enter, *unshare])
        self.pid = _sleeper(self._holder.pid)
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts", "--pid"]
        inner = Path(f"/proc/{self.pid}/status").read_text().split("NSpid:")[1].split("\n")[0]
        world.sh(f"ip link add h{number} type veth peer name eth0 netns {inner.split()[-1]}")
        world.sh(f"ip link set h{number} master switch up")
        self.sh(f"ip link set lo up; ip addr add {self.address}/24 dev eth0; ip link set eth0 up")
        self.env = {
            "HOME": str(world.mount),
            "TMPDIR": f"{world.mount}/tmp",
            "RAY_AUTH_TOKEN": TOKEN,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }

    def sh(self, script):
        return subprocess.run([*self.enter, "sh", "-ec", script], check=True, capture_output=True)

    def inside(self, path):
        return self.world.mount / Path(path).relative_to(self.disk)

    def outside(self, path):
        return self.disk / Path(path).relative_to(self.world.mount)

    def bireme(self):
        """The command, as a user of this host has it."""
        return Bireme(
            self.world.mount / "home", [*self.enter, "env", "-C", self.world.mount], self.env
        )

    def start_ray(self, head):
        options = ["--num-cpus=4", "--num-gpus=4", f"--object-store-memory={80 << 20}"]
        options += ['--resources={"accelerator_type:P40": 1}'] if self.number == 3 else []
        if head is self:
            options += ["--head", "--port=6379", "--ray-client-server-port=10001"]
            options += ["--include-dashboard=false"]
        else:
            options += [f"--address={head.address}:6379"]
        python = self.world.python
        with (self.disk / "ray.log").open("w") as log:
            done = subprocess.run(
                [
                    *self.enter,
                    python,
                    Path(__file__).with_name("quiet_ray.py"),
                    self.address,
                    *options,
                ],
                env={"PATH": f"{python.parent}:{os.defpath}", "PYTHONSAFEPATH": "1", **self.env},
                stdout=log,
                stderr=log,
            )
        assert done.returncode == 0, (self.disk / "ray.log").read_text()

    def processes(self):
        """Pid to command line."""
        net = os.readlink(f"/proc/{self.pid}/ns/net")

        def here(pid):
            try:
                return os.readlink(f"/proc/{pid}/ns/net") == net
            except OSError:
                return False

        return {pid: line for pid, line in descendants(self.world.pid).items() if here(pid)}

    def kill(self, words):
        """SIGKILL this host's processes whose command line has `words`."""
        victims = [pid for pid, line in self.processes().items() if words in line]
        assert victims, f"nothing like {words} runs on host {self.number}"
        for pid in victims:
            os.kill(pid, signal.SIGKILL)

    def power_off(self):
        """End all that runs here at once. The disk and the network stay."""
        while victims := self.processes().keys() - {self.pid}:
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for pid in victims:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, number)

    def cut_off(self):
        self.world.sh(f"ip link set h{self.number} nomaster")

    def reconnect(self):
        self.world.sh(f"ip link set h{self.number} master switch")


class World:
    """Three Ray nodes and a laptop. All that runs in it ends with it."""

    def __init__(self, folder):
        self.folder = folder / "disks"
        self.folder.mkdir()
        self.python = python_with_only_ray(folder / "venv")
        # Short, for the sockets that Ray makes there.
        self.mount = Path(tempfile.mkdtemp(prefix="h", dir="/tmp"))
        # The shell is the first process, and reaps orphans. It ends when we close its input.
        first = "ip link add switch type bridge; ip link set switch up; sleep inf & cat >/dev/null"
        unshare = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
        self._holder = subprocess.Popen([*unshare, "bash", "-c", first], stdin=subprocess.PIPE)
        self.pid = self._holder.pid
        inside = _sleeper(self.pid)
        self.enter = ["nsenter", f"--target={inside}", "--net", "--mount", "--pid"]
        self.hosts = []

    def start(self):
        self.hosts = [Host(self, number) for number in (1, 2, 3, 4)]
        *self.nodes, self.laptop = self.hosts
        self.head = self.nodes[0]
        self._start_ray()
        self.address = f"{self.head.address}:6379"
        self.client_address = f"ray://{self.head.address}:10001"

    def _start_ray(self):
        self.head.start_ray(self.head)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda node: node.start_ray(self.head), self.nodes[1:]))

    def restart_ray(self):
        for node in self.nodes:
            node.power_off()
        self._start_ray()

    def sh(self, script):
        subprocess.run([*self.enter, "sh", "-ec", script], check=True)

    def reserved(self):
        """How many placement groups exist."""
        script = (
            "import ray; ray.init('auto', logging_level='error'); "
            "groups = ray.util.placement_group_table().values(); "
            "print(sum(group['state'] != 'REMOVED' for group in groups))"
        )
        done = subprocess.run(
            [*self.head.enter, sys.executable, "-c", script],
            env={**os.environ, **self.head.env},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return int(done.stdout.split()[-1])

    def close(self):
        self._holder.stdin.close()
        self._holder.wait(30)
        for host in self.hosts:
            host._holder.wait(30)
        self.mount.rmdir()


class User:
    """Somebody at one of the hosts, with a folder there."""

    def __init__(self, host, address, name):
        self.host, self.address, self.bireme = host, address, host.bireme()
        self.folder = host.disk / name

    def write(self, job):
        return self.host.inside(write_job(self.folder, job))

    def run(self, job, *words, **options):
        return self.bireme.run(self.write(job), "--address", self.address, *words, **options)

    def start(self, job):
        process = self.bireme.start("run", self.write(job), "--address", self.address, "--json")
        starts = (line for line in process.stderr if line.endswith("| started\n"))
        for _ in range(job["roles"]["trainer"]["replicas"]):
            assert next(starts, None), process.stdout.read()
        return process

    def command(self, process):
        """The pid of `bireme` itself, for `process` is only the nsenter above it."""
        return next(pid for pid, line in descendants(process.pid).items() if "/bireme " in line)

    def logs(self, result):
        return [self.host.outside(replica["log"]).read_text() for replica in result["replicas"]]
