"""Runs on a remote cluster. The head controls them, and the command only follows."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable
from pathlib import Path

from bireme_jobs.errors import ClusterError, DiskError
from bireme_launcher.cluster.backend import Backend, Runner, RunRequest
from bireme_launcher.cluster.remote import calls
from bireme_launcher.cluster.remote.handle import RemoteHandle
from bireme_launcher.cluster.remote.route import GaveUp, Route
from bireme_launcher.cluster.remote.run_folder import growing
from bireme_launcher.cluster.remote.tether import Tether
from bireme_launcher.controller.stopping import StopRequest
from bireme_launcher.protocol.calls import Endpoint, Relay
from bireme_launcher.protocol.files import Agree
from bireme_launcher.result import RunResult
from bireme_launcher.store import events, layout
from bireme_launcher.store.files import Journal, write_json
from bireme_launcher.store.recorder import reopen
from bireme_launcher.store.replay import Replay
from bireme_launcher.store.runs import read_result
from bireme_launcher.workspace import transfer
from bireme_launcher.workspace.files import Files

# Ctrl-C reaches the head between two surveys.
_SURVEY = 0.3
# The rest between two surveys is this share of the time so far, up to a limit. A short run is
# followed closely, and a long one does not keep the head busy all night.
_REST, _LONGEST_REST = 0.01, 1.0


class RemoteRunner(Runner):
    def __init__(
        self, backend: Backend, address: str, *, exclusive: bool, wait_for_nodes: bool
    ) -> None:
        self._backend, self._address = backend, address
        self._exclusive, self._wait_for_nodes = exclusive, wait_for_nodes
        self._name = _new_name()
        self._tether: Tether | None = None

    def _actor(self, route: Route) -> Endpoint:
        name = self._name
        return Relay(route, lambda call: calls.ToController(name, call))

    def submit(self, request: RunRequest) -> bool:
        def twice(work: Callable[[], None]) -> None:
            with contextlib.suppress(calls.Unreachable):  # the actor may have tired of waiting
                return work()
            return work()

        self._start(Route(self._backend), request, twice)
        return True

    def _start(
        self, route: Route, request: RunRequest, insist: Callable[[Callable[[], None]], None]
    ) -> None:
        launch, entry, actor = request.gather(), request.entry, self._actor(route)
        admit = calls.Admit(launch, self._exclusive, self._wait_for_nodes)
        admitted: list[calls.RemoteLocation] = []

        def send() -> None:
            admitted[:] = admitted or [actor.ask(admit)]
            if request.past:
                there, here = RemoteHandle(route, entry).reach(admitted[0]), Files(entry.path)
                here.ask(Agree(layout.OUTPUT, transfer.copy(here, there, layout.OUTPUT)))
            launch.workspace.stage(actor, launch.spec.folders)

        insist(send)
        # A line that a dead controller left unfinished would spoil the next one.
        Journal(entry.path / layout.EVENTS).extend([])
        location = dataclasses.replace(admitted[0], sizes=growing(entry.path))
        # First, so that no run exists of which we have no note.
        write_json(entry.path / layout.AWAY, location)
        reopen(entry)
        there = dataclasses.replace(entry, path=Path(location.folder))
        start = calls.StartRun(admit, there, request.past, keep_nodes=entry.is_child)
        insist(lambda: actor.ask(start))

    def run(self, request: RunRequest) -> RunResult:
        entry, stop, watcher = request.entry, request.stop, request.watcher
        route = Route(self._backend, stop)
        handle, replay = RemoteHandle(route, entry), Replay(entry, watcher)
        self._tether = self._tether or Tether(self._address, self._name)
        sent: tuple[bool, bool] = (False, False)

        def follow() -> bool:
            nonlocal sent
            if entry.stop_requested and not stop.requested:
                stop.request()
            if (wanted := (stop.requested, stop.now)) != sent:
                handle.stop(now=wanted[1])
                sent = wanted
            if entry.take_stacks_request():
                handle.request_stacks()
            try:
                return handle.refresh(_SURVEY)
            finally:
                replay.go_on()

        try:
            self._start(route, request, lambda work: route.insist(work, watcher.outage))
            began = time.monotonic()
            while route.insist(follow, watcher.outage):
                _rest(min(_LONGEST_REST, _REST * (time.monotonic() - began)), stop)
        except GaveUp as error:
            self._abandon()
            result = read_result(entry, alive=True)
            word = f"We did not wait: {error.message} `bireme status {entry.id}` asks it."
            watcher.event(events.Warned(word))
            return dataclasses.replace(result, state="stopped", warnings=(*result.warnings, word))
        except (calls.Unreachable, DiskError) as error:
            # The job is not at fault, and nobody asked for its end.
            if (entry.path / layout.AWAY).exists() and not entry.is_child:
                self._let_go()
                hint = f"The run is kept on the cluster, and `bireme status {entry.id}` fetches it."
                raise type(error)(error.message, hint) from error
            raise
        return read_result(entry, alive=False)

    def release(self) -> None:
        self._tell(calls.ReleaseNodes())

    def close(self) -> None:
        if self._tell(calls.Retire()):
            self._let_go()
        else:
            self._abandon()

    def _tell(self, call: calls.Retire | calls.ReleaseNodes) -> bool:
        """If it does not get through soon, the actor gives up its nodes by itself."""
        if self._tether:
            hurry = StopRequest()
            hurry.request()
            with contextlib.suppress(ClusterError):
                self._actor(Route(self._backend, hurry)).ask(call)
                return True
        return False

    def _let_go(self) -> None:
        if self._tether:
            self._tether.untie()
        self._tether, self._name = None, _new_name()

    def _abandon(self) -> None:
        if self._tether:
            self._tether.pull()
        self._tether, self._name = None, _new_name()


def _rest(seconds: float, stop: StopRequest) -> None:
    until = time.monotonic() + seconds
    while not stop.requested and (left := until - time.monotonic()) > 0:
        time.sleep(min(left, 0.05))


def _new_name() -> str:
    return f"bireme-{os.urandom(8).hex()}"
