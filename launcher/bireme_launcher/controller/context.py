"""What the phases of a run share: its record, the request to stop, and the first fault."""

from bireme_launcher.controller.node_group import NodeGroup
from bireme_launcher.controller.stopping import StopRequest
from bireme_launcher.protocol.launch import Launch
from bireme_launcher.store import events
from bireme_launcher.store.recorder import Recorder

# How often logs and deadlines are looked at when nothing happens.
TICK = 0.05


class RunContext:
    def __init__(self, launch: Launch, recorder: Recorder, stop: StopRequest) -> None:
        self.launch, self.job, self.recorder, self.stop = launch, launch.job, recorder, stop
        self.folder = recorder.entry.path
        self.fault: events.Fault | None = None

    def stopped(self) -> bool:
        if not self.stop.requested and self.recorder.entry.stop_requested:
            self.stop.request()
        return self.stop.requested

    def poll(self, nodes: NodeGroup, wait: float = TICK) -> list[events.Event]:
        with self.stop.waking(nodes.wake):
            found = nodes.poll(wait)
        if self.recorder.trouble and self.fault is None:
            found.append(events.Fault("disk_full", self.recorder.trouble.message))
        self.fault = self.fault or next((e for e in found if isinstance(e, events.Fault)), None)
        return found
