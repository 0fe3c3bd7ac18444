"""Following a run that is controlled from inside a remote cluster, and bringing its files home."""

import contextlib
import dataclasses

from bireme_jobs.errors import ClusterError, DiskError
from bireme_jobs.plain import from_plain
from bireme_launcher.cluster.remote import calls
from bireme_launcher.cluster.remote.calls import RemoteLocation, Unreachable
from bireme_launcher.cluster.remote.route import GaveUp
from bireme_launcher.cluster.remote.run_folder import growing
from bireme_launcher.protocol.calls import Endpoint, Relay
from bireme_launcher.protocol.cluster import ToSpool
from bireme_launcher.protocol.files import Agree, Discard
from bireme_launcher.store import events, layout
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.files import Journal, read_json, write_bytes, write_json
from bireme_launcher.store.recorder import write_result
from bireme_launcher.store.runs import read_history
from bireme_launcher.workspace import transfer
from bireme_launcher.workspace.files import Files
from bireme_launcher.workspace.output import CopiedOutput


class RemoteHandle:
    def __init__(self, route: Endpoint, entry: Entry) -> None:
        self._route, self._entry = route, entry
        self._seen = -1

    def _location(self) -> RemoteLocation | None:
        """None once any command has brought all of it home."""
        record = read_json(self._entry.path / layout.AWAY)
        return from_plain(RemoteLocation, record) if record else None

    def reach(self, location: RemoteLocation) -> Endpoint:
        return Relay(self._route, lambda call: calls.ToRunFolder(location, call))

    def _spool(self, place: events.Stranded) -> Endpoint:
        return Relay(self._route, lambda call: ToSpool(place.host, place.folder, call))

    def stop(self, *, now: bool = False) -> None:
        if (location := self._location()) and not location.ended:
            self.reach(location).ask(calls.StopRun(now))

    def request_stacks(self) -> None:
        if location := self._location():
            self.reach(location).ask(calls.RequestStacks())

    def refresh(self, wait: float = 0.0) -> bool:
        """With `wait`, it gives the run that many seconds to have news."""
        with self._entry.updating():
            if (location := self._location()) is None:
                return False
            if not location.ended:
                folder = self.reach(location)
                survey = folder.ask(calls.SurveyRun(self._seen, wait))
                if survey:
                    self._catch_up(folder, location, survey)
                    if survey.alive:
                        return True
                location = self._end(location, exists=survey is not None)
            else:
                self._recover(location, whole=True)
            self._settle(location)
            return False

    def _catch_up(self, folder: Endpoint, location: RemoteLocation, survey: calls.Survey) -> None:
        home, earlier = self._entry.path, location.sizes
        have = {path: size - earlier.get(path, 0) for path, size in growing(home).items()}
        behind = {path: size for path, size in survey.sizes.items() if size > have.get(path, -1)}
        for batch in transfer.batches(behind, have):
            paths = [path for path, _, _ in batch]
            transfer.append(home, zip(paths, folder.ask(calls.ReadGrowing(batch)), strict=True))
        if survey.vitals:
            write_bytes(home / layout.VITALS, survey.vitals)
        self._seen = sum(survey.sizes.values())

    def _end(self, location: RemoteLocation, *, exists: bool) -> RemoteLocation:
        """From here on the journal at home is its own, and no copy."""
        stranded = events.Stranded(location.host or "the head", location.folder, "")
        try:
            if exists:
                self._fetch_whole(location)
            elif read_history(self._entry).result().state == "succeeded":
                raise ClusterError("the run's folder there is gone.")
            else:
                self._record(
                    events.Warned("The head no longer has the run's folder or its output.")
                )
        except (Unreachable, GaveUp):
            raise
        except ClusterError as error:
            full = isinstance(error, DiskError)
            self._record(dataclasses.replace(stranded, reason=error.message, disk_full=full))
        location = dataclasses.replace(location, ended=True)
        write_json(self._entry.path / layout.AWAY, location)
        self._recover(location, whole=False)
        return location

    def _fetch_whole(self, location: RemoteLocation) -> None:
        there, here = self.reach(location), Files(self._entry.path)
        transfer.copy(there, here, layout.OUTPUT)
        aside = transfer.copy(there, here, layout.SET_ASIDE)
        # A resumed run's folder will lack these, which must not pass for their deletion.
        here.ask(Agree(layout.SET_ASIDE, dict.fromkeys(aside)))

    def _recover(self, location: RemoteLocation, *, whole: bool) -> None:
        """Try again for what is stranded. A node's part goes on top of the head's."""
        places = read_history(self._entry).stranded.values()
        with contextlib.suppress(ClusterError):
            for place in (place for place in places if place.node is None):
                if not (whole and self.reach(location).ask(calls.SurveyRun())):
                    return
                self._fetch_whole(location)
                self._record(events.Recovered(place.host, place.folder))
            for place in places:
                if place.node is not None:
                    with contextlib.suppress(ClusterError):
                        self._fetch_part(place.node, place)

    def _fetch_part(self, node: int, place: events.Stranded) -> None:
        spool = self._spool(place)
        if not CopiedOutput(self._entry.path).gather({node: spool}, together=False).errors:
            self._record(events.Recovered(place.host, place.folder))
            spool.ask(Discard())

    def _record(self, event: events.Event) -> None:
        Journal(self._entry.path / layout.EVENTS).append(events.to_record(event), durable=True)

    def _settle(self, location: RemoteLocation) -> None:
        history = read_history(self._entry)
        write_result(self._entry, history.result(alive=False))
        if all(place.node is not None for place in history.stranded.values()):
            with contextlib.suppress(ClusterError):
                self.reach(location).ask(Discard())
        if not history.stranded:
            (self._entry.path / layout.AWAY).unlink()

    def discard(self) -> None:
        """Delete what the cluster still keeps of a run that has ended."""
        if location := self._location():
            for place in read_history(self._entry).stranded.values():
                with contextlib.suppress(ClusterError):
                    there = self.reach(location) if place.node is None else self._spool(place)
                    there.ask(Discard())
