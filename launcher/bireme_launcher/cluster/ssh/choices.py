"""What `up` decides from the hosts' names and from what they report. Nothing here has effects."""

import ipaddress
import re
from collections.abc import Collection, Mapping, Sequence

from bireme_jobs.errors import ClusterError, InputError
from bireme_jobs.wording import listing, quote
from bireme_launcher.cluster.ssh.host.survey import Survey

# Each takes an ssh process and three open files here.
MOST_HOSTS = 256
_HOST = re.compile(r"(ssh://)?(\w[\w.@-]*@)?(\w[\w.+:-]*|\[[\w:.]+\](:\d+)?|::1)")


def parse_hosts(text: str) -> list[str]:
    hosts = text.removeprefix("\ufeff").replace(",", " ").split()
    if not 0 < len(hosts) <= MOST_HOSTS:
        raise InputError(f"--hosts takes 1 to {MOST_HOSTS} names, such as a,b,c.")
    for host in hosts:
        if len(host) > 300 or not _HOST.fullmatch(host):
            raise InputError(
                f"{quote(host)} is no name of a host.",
                "Give names as ssh takes them, such as gpu1 or ada@10.0.0.2. Options for ssh "
                "go in ~/.ssh/config.",
            )
        if re.fullmatch(r"[^:]+:\d+", host):
            raise InputError(f"ssh takes no port in {quote(host)}.", f"Write ssh://{host}.")
        if hosts.count(host) > 1:
            raise InputError(f"--hosts names {host} twice.")
    return hosts


def check_distinct(surveys: Mapping[str, Survey]) -> None:
    first: dict[str, str] = {}
    for host, survey in surveys.items():
        if (other := first.setdefault(survey.machine, host)) != host:
            raise InputError(f"{other} and {host} are the same machine.", "Name it once.")


def common_python(surveys: Mapping[str, Survey], running: str | None = None) -> str:
    """The version for Ray, which must be the same on all. `running` is the cluster's so far."""
    for version in [running] if running else next(iter(surveys.values())).pythons:
        if all(version in survey.pythons for survey in surveys.values()):
            return version
    has = [f"{host} has {listing(survey.pythons)}" for host, survey in surveys.items()]
    has += [f"the cluster runs on {running}"] if running else []
    raise ClusterError(
        f"Ray needs the same Python on every host, but {'; '.join(has)}.",
        "Install one version on all. If it is not on their PATH, give its path with --python.",
    )


def ray_for(python: str) -> str:
    """The newest with a wheel for it. Both check a token, and have been seen to call nobody."""
    return "2.60.1" if python == "3.10" else "2.61.0"


def candidates(survey: Survey, *, alone: bool = False) -> list[str]:
    """Its addresses that others might reach. Ray's traffic is in clear, so private ones first."""
    ips = [ipaddress.ip_address(ip) for ip in survey.ips]
    # With no other host to try them from, a private one may be Docker's. The one of ssh is not.
    ips = ips if alone else sorted(ips, key=lambda ip: ip.is_global)
    return [str(ip) for ip in ips if not ip.is_loopback]


def common_ips(
    ips: Mapping[str, Sequence[str]],
    reached: Mapping[str, Collection[tuple[str, str]]],
    running: Collection[str] = (),
) -> dict[str, str]:
    """For each host, the first of its addresses at which all the others reached it."""
    if len(ips) == 1:
        return {host: next(iter(its), "127.0.0.1") for host, its in ips.items()}
    chosen, faults = {}, []
    for host, its in ips.items():
        others = [other for other in ips if other != host]
        missed = {ip: [o for o in others if (host, ip) not in reached[o]] for ip in its}
        if not its:
            raise ClusterError(f"{host} has no IPv4 address at which the others could reach it.")
        chosen[host] = best = min(its, key=lambda ip: len(missed[ip]))
        if missed[best]:
            fault = f"{listing(missed[best])} cannot reach {host} at {best}."
            faults.append((len(missed[best]), host, fault))
    if faults:
        # A host that is cut off also misses each of the others, which are not to blame.
        most = max(faults)[0]
        worst = {host: fault for count, host, fault in faults if count == most}
        hint = "The hosts must reach each other on every TCP port. Check routes and firewalls."
        if fixed := [host for host in worst if host in running]:
            hint += (
                f" A running node keeps its address; to choose anew, run `bireme cluster down "
                f"--hosts {fixed[0]}` and then `up` with all the hosts."
            )
        raise ClusterError("\n".join(worst.values()), hint)
    return chosen
