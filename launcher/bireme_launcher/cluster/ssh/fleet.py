"""Sessions with several hosts at once."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

from bireme_jobs.errors import ClusterError
from bireme_launcher.cluster.ssh.session import Session

T = TypeVar("T")
# By default an sshd, such as a jump host's, drops logins once ten are under way.
_AT_ONCE = 8


class Fleet:
    """Close it. That also ends work that is under way, as after Ctrl-C."""

    def __init__(self) -> None:
        self.sessions: dict[str, Session] = {}

    def open(self, pythons: Mapping[str, str | None], *, or_any: bool) -> dict[str, ClusterError]:
        """Greet each host in its Python. Returns those that failed."""
        hosts, errors = list(pythons), {}
        for first in range(0, len(hosts), _AT_ONCE):
            for host in (some := hosts[first : first + _AT_ONCE]):
                self.sessions[host] = Session(host)
            errors.update(self.attempt(lambda s: s.greet(pythons[s.host], or_any=or_any), some)[1])
        return errors

    def each(
        self,
        work: Callable[[Session], T],
        hosts: Iterable[str] | None = None,
        *,
        hasty: bool = False,
    ) -> dict[str, T]:
        """The error names every host that failed or, if `hasty`, the first."""
        results, errors = self.attempt(work, hosts, hasty=hasty)
        raise_together(errors)
        return results

    def attempt(
        self,
        work: Callable[[Session], T],
        hosts: Iterable[str] | None = None,
        *,
        hasty: bool = False,
    ) -> tuple[dict[str, T], dict[str, ClusterError]]:
        names = list(self.sessions if hosts is None else hosts)
        pool = ThreadPoolExecutor(len(names) or 1)
        futures = {host: pool.submit(work, self.sessions[host]) for host in names}
        pool.shutdown(wait=False)
        for future in as_completed(futures.values()):
            if hasty and future.exception():
                future.result()
        results, errors = {}, {}
        for host, future in futures.items():
            try:
                results[host] = future.result()
            except ClusterError as error:
                errors[host] = error
        return results, errors

    def close(self) -> set[str]:
        """The hosts that are known to have ended what they were not told to keep."""
        for session in self.sessions.values():
            session.hang_up()
        return {host for host, tidy in self.each(Session.close).items() if tidy}


def raise_together(errors: Mapping[str, ClusterError]) -> None:
    if errors:
        hint = next(iter(errors.values())).hint
        raise ClusterError("\n".join(error.message for error in errors.values()), hint)
