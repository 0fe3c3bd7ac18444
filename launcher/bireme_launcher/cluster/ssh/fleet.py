"""Sessions with several hosts at once."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

from bireme_jobs.errors import ClusterError
from bireme_launcher.cluster.ssh.session import Session

T = TypeVar("T")


class Fleet:
    """Close it. That also ends work that is under way, as after Ctrl-C."""

    def __init__(self) -> None:
        self.sessions: dict[str, Session] = {}

    def open(self, hosts: Iterable[str]) -> None:
        for host in hosts:
            self.sessions[host] = Session(host)

    def each(
        self,
        work: Callable[[Session], T],
        hosts: Iterable[str] | None = None,
        *,
        hasty: bool = False,
    ) -> dict[str, T]:
        """The error names every host that failed or, if `hasty`, the first."""
        results, errors = self.attempt(work, hosts, hasty=hasty)
        if errors:
            hint = next(iter(errors.values())).hint
            raise ClusterError("\n".join(error.message for error in errors.values()), hint)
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
