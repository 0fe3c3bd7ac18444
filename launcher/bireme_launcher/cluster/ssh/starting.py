"""`up`: look at every host, and only then install Ray and start it where it is not running."""

import dataclasses
import functools
import itertools
import secrets
import time
from collections.abc import Callable, Mapping, Sequence

from bireme_jobs.errors import ClusterError, InputError
from bireme_jobs.wording import listing
from bireme_launcher.cluster.ssh import choices, record
from bireme_launcher.cluster.ssh.fleet import Fleet, raise_together
from bireme_launcher.cluster.ssh.host.ray_node import Start
from bireme_launcher.cluster.ssh.host.serve import Host
from bireme_launcher.cluster.ssh.host.survey import Survey
from bireme_launcher.cluster.ssh.record import Cluster, Node, Options
from bireme_launcher.cluster.ssh.session import Session, zipped

_DASHBOARD_PORT, _GCS_PORT = 8265, 6379
_JOINING_SECONDS = 600


def up(hosts: Sequence[str], options: Options, say: Callable[[str], None]) -> Cluster:
    """The first host is the head. Running nodes are left alone, and a failure leaves no new one."""
    with record.changing(say):
        starting = _Starting(hosts, options, say)
        try:
            return starting.run()
        finally:
            starting.finish()


class _Starting:
    def __init__(self, hosts: Sequence[str], options: Options, say: Callable[[str], None]) -> None:
        self._hosts, self._say = hosts, say
        self._others = record.clusters()
        # The cluster that these hosts are already, or are to grow from.
        self._old = next((c for c in self._others if {n.host for n in c.nodes} <= {*hosts}), None)
        if self._old:
            self._others.remove(self._old)
            given = {k: v for k, v in dataclasses.asdict(options).items() if v is not None}
            options = dataclasses.replace(self._old.options, **given)
        self._options = options
        self._fleet = Fleet()
        # Once it has been saved.
        self._cluster: Cluster | None = None
        # The hosts that will end their nodes when their sessions close.
        self._on_trial: set[str] = set()

    def run(self) -> Cluster:
        python = self._options.python
        raise_together(self._fleet.open(dict.fromkeys(self._hosts, python), or_any=False))
        surveys = self._fleet.each(lambda session: session.ask(Host.survey, python is not None))
        choices.check_distinct(surveys)
        self._check_unused(surveys)
        alive = self._alive()
        if alive and len(alive.nodes) == len(surveys):
            return alive
        cluster = self._plan(surveys, alive)
        new = {node.host: node for node in cluster.nodes if not alive or node not in alive.nodes}
        self._fleet.each(lambda s: self._install(s, new[s.host], cluster.ray), new, hasty=True)
        self._clear(alive)
        cluster = cluster if alive else self._with_ports(cluster)
        # Before anything starts, so that `down` can find it whatever becomes of this command.
        cluster.save()
        self._cluster, self._on_trial = cluster, set(new)
        self._say(f"starting Ray on {listing(new)}")
        for head in (True, False):
            self._start(cluster, {host: node for host, node in new.items() if node.head == head})
        self._on_trial = set()
        self._fleet.each(lambda session: session.ask(Host.keep), new)
        return cluster

    def finish(self) -> None:
        tidy = self._fleet.close()
        if self._cluster and self._on_trial:
            nodes = tuple(n for n in self._cluster.nodes if n.host not in self._on_trial & tidy)
            dataclasses.replace(self._cluster, nodes=nodes).save()
            if unsure := sorted(self._on_trial - tidy):
                self._say(
                    f"Ray may still be running on {listing(unsure)}; "
                    f"`bireme cluster down --hosts {unsure[0]}` ends it"
                )

    def _check_unused(self, surveys: Mapping[str, Survey]) -> None:
        for cluster, (host, survey) in itertools.product(self._others, surveys.items()):
            if any(n.host == host or n.machine == survey.machine for n in cluster.nodes):
                hosts = ",".join(node.host for node in cluster.nodes)
                raise InputError(
                    f"{host} is already in the cluster of {hosts}.",
                    "Name all of those to add hosts to it, or end it with "
                    f"`bireme cluster down --hosts {hosts}`.",
                )

    def _alive(self) -> Cluster | None:
        """The old cluster with just those of its nodes that work; None if its head does not."""
        if (old := self._old) is None or (head := old.head) is None:
            return None
        nodes = {node.host: node for node in old.nodes}
        running = self._fleet.each(lambda s: s.ask(Host.running, nodes[s.host].id), nodes)
        if not running[head.host]:
            return None
        # Starting it again would end its jobs, so that is for the user to decide.
        hint = f"To start it afresh, first end it with `bireme cluster down --hosts {head.host}`."
        if self._options != old.options:
            why = "is up with another --python, --cpus or --gpus"
            raise InputError(f"the cluster at {old.address} {why}.", hint)
        if head.id not in (joined := self._joined(old)):
            raise ClusterError(f"Ray is running on {head.host}, but does not answer.", hint)
        working = (node for node in old.nodes if running[node.host] and node.id in joined)
        return dataclasses.replace(old, nodes=tuple(working))

    def _joined(self, cluster: Cluster) -> set[str]:
        assert cluster.head
        head = self._fleet.sessions[cluster.head.host]
        found = head.ask(Host.members, cluster.head.id, cluster.dashboard_port, cluster.token)
        return {member.node for member in found}

    def _plan(self, surveys: Mapping[str, Survey], alive: Cluster | None) -> Cluster:
        """A new cluster has no ports yet."""
        nodes = {node.host: node for node in alive.nodes} if alive else {}
        new = {host: survey for host, survey in surveys.items() if host not in nodes}
        python = choices.common_python(new, alive.python if alive else None)
        ips = self._ips(surveys, {host: node.ip for host, node in nodes.items()})
        for host, survey in new.items():
            mark = secrets.token_hex(16)
            nodes[host] = Node(
                host=host,
                id=mark,
                machine=survey.machine,
                ip=ips[host],
                folder=f"{survey.temp}/bireme-{mark[:8]}",
                head=not nodes,
                python=survey.pythons[python],
            )
        if alive:
            return dataclasses.replace(alive, nodes=tuple(nodes.values()))
        head_ip, token = ips[self._hosts[0]], secrets.token_hex(32)
        ray = choices.ray_for(python)
        return Cluster(head_ip, 0, 0, token, ray, python, self._options, tuple(nodes.values()))

    def _ips(self, surveys: Mapping[str, Survey], settled: Mapping[str, str]) -> dict[str, str]:
        """Each host tries each address of all the others."""
        ips = {
            h: [settled[h]] if h in settled else choices.candidates(s, alone=len(surveys) == 1)
            for h, s in surveys.items()
        }

        def reach(session: Session) -> set[tuple[str, str]]:
            tried = [(host, ip) for host in ips if host != session.host for ip in ips[host]]
            beacons = tuple((surveys[host].machine, ip, surveys[host].beacon) for host, ip in tried)
            return set(itertools.compress(tried, session.ask(Host.reach, beacons)))

        return choices.common_ips(ips, self._fleet.each(reach), settled)

    def _install(self, session: Session, node: Node, ray: str) -> None:
        if not session.ask(Host.begin, node.id, node.python, ray):
            self._say(f"installing Ray {ray} on {node.host}")
            session.ask(Host.install, node.python, ray, _pip())

    def _clear(self, alive: Cluster | None) -> None:
        """End what is left of the old cluster's other nodes."""
        if self._old:
            kept = alive.nodes if alive else ()
            dead = {node.host: node for node in self._old.nodes if node not in kept}
            self._fleet.each(lambda s: s.ask(Host.end, dead[s.host].id, dead[s.host].folder), dead)
            dataclasses.replace(self._old, nodes=kept).save()

    def _with_ports(self, cluster: Cluster) -> Cluster:
        head = self._fleet.sessions[self._hosts[0]]
        # Heads in two private networks can have one IP, and an address must name one cluster.
        taken = tuple(c.dashboard_port for c in self._others if c.head_ip == cluster.head_ip)
        return dataclasses.replace(
            cluster,
            dashboard_port=head.ask(Host.free_port, _DASHBOARD_PORT, taken),
            gcs_port=head.ask(Host.free_port, _GCS_PORT, ()),
        )

    def _start(self, cluster: Cluster, nodes: Mapping[str, Node]) -> None:
        def start(session: Session) -> None:
            node = nodes[session.host]
            order = Start(
                folder=node.folder,
                ip=node.ip,
                python=node.python,
                chosen=self._options.python is not None,
                ray=cluster.ray,
                token=cluster.token,
                head_ip=cluster.head_ip,
                gcs_port=cluster.gcs_port,
                dashboard_port=cluster.dashboard_port if node.head else None,
                cpus=self._options.cpus,
                gpus=self._options.gpus,
            )
            session.ask(Host.start, order)

        self._fleet.each(start, nodes)
        deadline = time.monotonic() + _JOINING_SECONDS
        while True:
            joined = self._joined(cluster)
            self._fleet.each(lambda session: session.ask(Host.check), nodes)
            if not (missing := [host for host, node in nodes.items() if node.id not in joined]):
                return
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"Ray was not up on {listing(missing)} after {_JOINING_SECONDS} s."
                )
            time.sleep(0.3)


@functools.cache
def _pip() -> str:
    import pip

    return zipped("*.*", pip)
