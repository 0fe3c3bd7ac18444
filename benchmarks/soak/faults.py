"""Each fault strikes, mends what a person would mend, and says what its true cause looks like."""

import os
import random
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

from support.hosts import Host
from support.processes import descendants


@dataclass(frozen=True)
class Struck:
    what: str
    # Whether a failure that the run reports is this fault.
    is_cause: Callable[[dict], bool] = lambda failure: False
    stops: bool = False


def _kinds(*kinds):
    return lambda failure: failure["kind"] in kinds


def _lost(host: Host):
    lost = _kinds("node_lost", "output_stranded")
    return lambda failure: lost(failure) and host.address in failure["message"]


def _trainer(host: Host):
    """Its pid outside the hosts, and its rank."""
    pids = [pid for pid, line in host.processes().items() if " train.py" in line]
    standing = (host.disk / "standing").read_text().split()
    return (pids[0], int(standing[1])) if pids and standing else (None, None)


def replica(site, draw: random.Random):
    host = draw.choice(site.world.nodes)
    pid, rank = _trainer(host)
    if pid is None:
        return None
    os.kill(pid, number := draw.choice([signal.SIGKILL, signal.SIGSEGV]))
    return Struck(
        f"{number.name} to rank {rank}", lambda f: (f["index"], f["signal"]) == (rank, number.name)
    )


def node(site, draw: random.Random):
    host = draw.choice(site.world.nodes[1:])
    how = draw.choices(["power", "actor", "partition", "head"], [3, 3, 1, 1])[0]
    if how == "actor":
        if not any("ray::RayAgent" in line for line in host.processes().values()):
            return None
        host.kill("ray::RayAgent")
    elif how == "power":
        host.power_off()
        host.start_ray(site.world.head)
    elif how == "partition":
        host.cut_off()
        time.sleep(36)
        host.power_off()  # Ray has given it up by now
        host.reconnect()
        host.start_ray(site.world.head)
    else:
        site.world.restart_ray()
        return Struck("the head's power", _kinds("controller_lost"))
    return Struck(f"{how} of {host.address}", _lost(host))


def link(site, draw: random.Random):
    seconds = draw.choices([2, 8, 20, 75], [4, 4, 2, 1])[0]
    site.world.laptop.cut_off()
    time.sleep(seconds)
    site.world.laptop.reconnect()
    return Struck(f"the link for {seconds} s")


def command(site, draw: random.Random):
    how = draw.choice(["SIGKILL", "SIGINT", "driver"])
    if how == "driver":
        found = site.world.laptop.processes().items()
        pids = [pid for pid, line in found if "remote.driver" in line]
    else:
        pids = [pid for pid, line in descendants(site.process.pid).items() if "/bireme " in line]
    if not pids:
        return None
    os.kill(pids[0], signal.SIGINT if how == "SIGINT" else signal.SIGKILL)
    if how == "driver":
        return Struck("SIGKILL to the command's driver")
    site.process.wait(120)
    return Struck(f"{how} to the command", _kinds("controller_lost"), stops=how == "SIGINT")


def disk(site, draw: random.Random):
    host = draw.choice(site.world.hosts)
    filler = site.small_disk(host) / "filler"
    host.sh(f"cat /dev/zero > {filler} 2>/dev/null || true")
    time.sleep(draw.uniform(2, 8))
    host.sh(f"rm {filler}")
    return Struck(
        f"a full disk on {host.address}",
        lambda failure: "No space left" in failure["message"],
    )


KINDS = {fault.__name__: fault for fault in (replica, node, link, command, disk)}
