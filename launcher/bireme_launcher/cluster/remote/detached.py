"""Starting a run that is controlled from inside a remote cluster, and bringing its files home."""

import functools
from dataclasses import dataclass
from typing import Any

from bireme_jobs.plain import from_plain
from bireme_jobs.scheduling import packing
from bireme_launcher.client.gather import Launch
from bireme_launcher.client.launcher import Launcher
from bireme_launcher.store import layout
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.files import read_json, write_json
from bireme_launcher.store.recorder import headline
from bireme_launcher.store.runs import read_result, write_job
from bireme_launcher.workspace import shipping, transfer

_GROWING = (layout.EVENTS, "logs/", "reports/")


@dataclass(frozen=True)
class RemoteLocation:
    """Where the run's own folder is, until it has ended and all of it is home."""

    node: str
    folder: str


def away(entry: Entry) -> RemoteLocation | None:
    record = read_json(entry.path / layout.AWAY)
    return from_plain(RemoteLocation, record) if record else None


def submit(launcher: Launcher, launch: Launch, entry: Entry) -> None:
    bundles = packing.pack(launch.job, launcher.nodes(), wait_for_nodes=launcher.wait_for_nodes)
    write_job(entry, launch.job)
    call = functools.partial(launcher.gateway.ask, "conductor", entry.id)
    shipping.ship_folders(call, launch)
    place = RemoteLocation(*call("conduct", entry, launch, bundles, launcher.wait_for_nodes))
    write_json(entry.path / layout.AWAY, place)


class Tether:
    def __init__(self, launcher: Launcher, entry: Entry, place: RemoteLocation) -> None:
        self._launcher, self._entry, self._place = launcher, entry, place

    def _visit(self, method: str, *arguments: object) -> Any:
        place = self._place
        return self._launcher.gateway.ask("visit", place.node, place.folder, method, *arguments)

    def stop(self) -> None:
        self._visit("stop")

    def refresh(self) -> bool:
        """Bring home what is new. Returns whether the run goes on."""
        entry = self._entry
        with entry.updating():
            if away(entry) is None:  # another command has brought all of it
                return False
            alive, ends = self._visit("survey") or (False, {})
            read = functools.partial(self._visit, "read")
            here = transfer.sizes(entry.path)
            grown = {
                p: n for p, n in ends.items() if p.startswith(_GROWING) and n > here.get(p, -1)
            }
            # The journal last, so that it tells of nothing that the logs here lack.
            grown = dict(sorted(grown.items(), key=lambda item: item[0] == layout.EVENTS))
            shipping.fetch(read, grown, entry.path, here)
            if alive:
                return True
            rest = (layout.OUTPUT + "/", layout.RESULT)
            shipping.fetch(read, {p: n for p, n in ends.items() if p.startswith(rest)}, entry.path)
            result = read_result(entry, alive=False)
            entry.write_summary(result.state, headline(result))
            (entry.path / layout.AWAY).unlink()
            self._visit("delete")
            return False
