"""What the phases of a run share: its record, the request to stop, and the first fault."""

from bireme_jobs.failures.model import Diagnosis
from bireme_launcher.controller.node_group import NodeGroup
from bireme_launcher.controller.stopping import StopRequest
from bireme_launcher.protocol.launch import Launch
from bireme_launcher.store import events
from bireme_launcher.store.recorder import Recorder
from bireme_launcher.workspace.edits import word_of_edits

# How often logs and deadlines are looked at when nothing happens.
TICK = 0.05


class RunContext:
    def __init__(self, launch: Launch, recorder: Recorder, stop: StopRequest) -> None:
        self.launch, self.job, self.recorder, self.stop = launch, launch.job, recorder, stop
        self.folder = recorder.entry.path
        self.fault: events.Fault | None = None
        # The latest attempt's number; -1 before the first.
        self.attempt = recorder.history.attempts[-1].number if recorder.history.attempts else -1
        self._warned: set[str] = set()

    def stopped(self) -> bool:
        if not self.stop.requested and self.recorder.entry.stop_requested:
            self.stop.request()
        if self.stop.requested and not self.stop.now and self.recorder.entry.stop_now_requested:
            self.stop.request(now=True)
        return self.stop.requested

    def poll(self, nodes: NodeGroup, wait: float = TICK) -> list[events.Event]:
        with self.stop.waking(nodes.wake):
            found = nodes.poll(wait)
        if self.recorder.trouble and self.fault is None:
            found.append(events.Fault("disk_full", self.recorder.trouble.message))
        return [self.met(e) if isinstance(e, events.Fault) else e for e in found]

    def met(self, fault: events.Fault) -> events.Fault:
        self.fault = self.fault or fault
        return fault

    def next_attempt(self, replica: str | None = None) -> int:
        self.attempt += 1
        self.recorder.record(events.Attempted(self.attempt, replica))
        return self.attempt

    def check_code(self) -> None:
        """A folder that is used in place may have been edited since the first attempt."""
        since = self.recorder.history.attempts[0].started
        for folder in self.launch.spec.folders:
            if folder.files is None and (word := word_of_edits(self.job, folder.path, since)):
                self.warn(word)

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self.recorder.record(events.Warned(message))

    def diagnosed(
        self, diagnosis: Diagnosis, *, cluster_fault: bool = False, alone: bool = False
    ) -> None:
        from bireme_launcher.controller import explain

        found = explain.completed(diagnosis, self.job, self.folder)
        self.recorder.record(events.Diagnosed(found, cluster_fault, alone))
