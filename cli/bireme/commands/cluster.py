"""`bireme cluster`."""

import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from bireme.commands.common import JsonOption, print_json
from bireme.views.terminal.text import duration, printable, size, table
from bireme_jobs.errors import InputError
from bireme_jobs.plain import to_plain
from bireme_jobs.wording import listing

if TYPE_CHECKING:
    from bireme.local_cluster import ClusterStatus
    from bireme.ssh_clusters import Ended
    from bireme_launcher.cluster.ssh.lifecycle import SshClusterStatus

app = typer.Typer(help="The local cluster, and clusters of machines that you can ssh to.")

HostsOption = Annotated[
    str | None, typer.Option(metavar="A,B,C", help="Only the cluster that has these hosts.")
]
LocalOption = Annotated[bool, typer.Option("--local", help="Only the local cluster.")]


def _show(found: "ClusterStatus") -> None:
    if not found.running:
        print("The local cluster is down. The next run starts it.")
    else:
        print(f"The local cluster is up (process {found.pid}); jobs on it: {found.jobs}.")
        if (total := found.total) and (free := found.free):
            print(
                f"Free: {free.cpus:g} of {total.cpus:g} CPUs, {free.gpus:g} of {total.gpus:g} "
                f"GPUs, {size(free.memory)} of {size(total.memory)}."
            )
        else:
            print("It belongs to another install of Bireme; the next run replaces it.")
        print(f"It ends after {duration(found.idle)} idle." if found.idle else "It stays up.")


def _show_hosts(found: "SshClusterStatus") -> None:
    working = any(host.state == "up" for host in found.hosts)
    how = "up" if found.running else "partly up" if working else "not working"
    print(f"The cluster at {found.address} is {how} (Ray {found.ray}, Python {found.python}).")
    rows = [
        [
            host.host + " (head)" * host.head,
            host.ip,
            host.state,
            *("" if count is None else f"{count:g}" for count in (host.cpus, host.gpus)),
            printable(host.error or ("" if host.state == "up" else f"logs: {host.logs}")),
        ]
        for host in found.hosts
    ]
    print(table(["HOST", "IP", "STATE", "CPUS", "GPUS", ""], rows))
    if found.running:
        print(f"Use it with --address {found.address}")
    else:
        hosts = ",".join(host.host for host in found.hosts)
        print(f"`bireme cluster up --hosts {hosts}` starts what is missing.")


def _show_ended(ended: "Ended", forget: bool) -> None:
    if ended.stopped:
        print(f"Stopped {', '.join(ended.stopped)}.")
    for identity, why in ended.unfetched.items():
        print(printable(f"The last logs and output of {identity} were not fetched: {why}"))
    if done := [host for host in ended.hosts if host not in ended.left]:
        print(f"The cluster at {ended.address} is down on {listing(done)}.")
    if ended.left and forget:
        print(f"Forgot {listing(ended.left)}, where Ray may still be running.")


def _say(text: str) -> None:
    sys.stderr.write(f"{text}\n")


def _check_one(hosts: str | None, local: bool) -> None:
    if local and hosts is not None:
        raise InputError("give --local or --hosts, not both.")


@app.command()
def up(
    hosts: Annotated[
        str | None,
        typer.Option(metavar="A,B,C", help="Use these machines, by ssh. The first is the head."),
    ] = None,
    python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="With --hosts: the Python there that jobs are to use."),
    ] = None,
    cpus: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Declare this many CPUs.")
    ] = None,
    gpus: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Declare this many GPUs, real or not.")
    ] = None,
    idle: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="End after this long unused (5m), or `never`."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Start a cluster on --hosts, or the local one. An idle local one can get another size."""
    from bireme import local_cluster
    from bireme_jobs.units import parse_duration

    local_cluster.check_counts(cpus, gpus)
    if hosts is None:
        if python is not None:
            raise InputError("--python needs --hosts.")
        seconds = None if idle is None else math.inf if idle == "never" else parse_duration(idle)
        (print_json if as_json else _show)(local_cluster.up(cpus, gpus, seconds))
        return
    if idle is not None:
        raise InputError(
            "--idle is for the local cluster.", "One on --hosts stays up until `down`."
        )
    from bireme import ssh_clusters
    from bireme_launcher.cluster.ssh.record import Options

    found = ssh_clusters.up(hosts, Options(python or None, cpus, gpus), _say)
    (print_json if as_json else _show_hosts)(found)


@app.command()
def status(
    hosts: HostsOption = None, local: LocalOption = False, as_json: JsonOption = False
) -> None:
    """Show which clusters are up, and what they have."""
    from bireme import local_cluster, ssh_clusters

    _check_one(hosts, local)
    here = local_cluster.status() if hosts is None else None
    others = [] if local else ssh_clusters.status(hosts)
    if as_json:
        print_json(_beside(here, others))
        return
    if here:
        _show(here)
    elif not others:
        print(f"No cluster has {hosts}.")
    for other in others:
        _show_hosts(other)


@app.command()
def down(
    hosts: HostsOption = None,
    local: LocalOption = False,
    forget: Annotated[
        bool, typer.Option("--forget", help="Give up on the hosts that cannot be reached.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Stop whatever runs on the local cluster and on those of your hosts, and end them."""
    from bireme import local_cluster, ssh_clusters

    _check_one(hosts, local)
    was_up, stopped = local_cluster.down() if hosts is None else (False, [])
    if hosts is None and not as_json:
        if stopped:
            print(f"Stopped {', '.join(stopped)}.")
        print("The local cluster is down." if was_up else "The local cluster was not up.")
    others = [] if local else ssh_clusters.down(hosts, forget=forget, say=_say)
    if not as_json:
        for other in others:
            _show_ended(other, forget)
        if hosts is not None and not others:
            print(f"No cluster has {hosts}.")
    if not forget:
        ssh_clusters.check_ended(others)
    if as_json:
        print_json(
            _beside({"running": False, "stopped": stopped} if hosts is None else None, others)
        )


def _beside(local: object, others: Sequence[object]) -> dict[str, object]:
    """The local cluster's JSON, which gains a key only where there are other clusters."""
    if local is None:
        return {"clusters": others}
    return {**to_plain(local), **({"clusters": others} if others else {})}
