"""Runs on the local cluster, which the command controls itself."""

from bireme_launcher.cluster.backend import Runner, RunRequest
from bireme_launcher.controller.allocation import Allocation
from bireme_launcher.controller.controller import Controller
from bireme_launcher.result import RunResult
from bireme_launcher.store.entry import home


class LocalRunner(Runner):
    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation

    def submit(self, request: RunRequest) -> bool:
        request.gather()  # what is wrong with it is said now, while there is a terminal
        return False

    def run(self, request: RunRequest) -> RunResult:
        launch = request.gather()
        bundles = self._allocation.lay_out(launch)
        record = (request.entry, request.stop, request.watcher, home() / "cache", request.past)
        return Controller(self._allocation, launch, *record).run(bundles, request.gather)

    def release(self) -> None:
        self._allocation.release()

    def close(self) -> None:
        self.release()
