"""The order in which roles are stopped. Pure."""

import graphlib
from collections.abc import Collection

from bireme_jobs.spec import JobSpec


class StopOrder:
    """A role outlasts all that may still need it: those that depend on it, and for a service
    every trainer."""

    def __init__(self, job: JobSpec) -> None:
        needs: dict[str, set[str]] = {}
        direct = {name: role.depends_on for name, role in job.roles.items()}
        for name in graphlib.TopologicalSorter(direct).static_order():
            needs[name] = {
                *direct[name],
                *(deeper for other in direct[name] for deeper in needs[other]),
            }
        self._needs = needs
        self._services = {name for name, role in job.roles.items() if role.service}

    def due(self, running: Collection[str]) -> set[str]:
        """Which of the running roles may be stopped now."""
        free = set(running).difference(*(self._needs[role] for role in running))
        # A service that depends on a trainer goes first, or each would wait for the other.
        return free - self._services or free
