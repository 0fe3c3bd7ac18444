"""What the phases of a run share: its record, its nodes' news, and the clock's beat."""

import queue
import time
from collections.abc import Iterator

from bireme_launcher.client.gather import Launch
from bireme_launcher.controller.node_group import Inbox, NodeGroup
from bireme_launcher.controller.stopping import StopRequest
from bireme_launcher.store import events
from bireme_launcher.store.recorder import Recorder

# How often logs and deadlines are looked at when nothing happens.
TICK = 0.05


class RunContext:
    def __init__(self, launch: Launch, recorder: Recorder, stop: StopRequest) -> None:
        self.launch, self.job, self.recorder, self.stop = launch, launch.job, recorder, stop
        self.folder = recorder.entry.path
        self.inbox: Inbox = queue.SimpleQueue()
        self.fault: events.Fault | None = None

    def stopped(self) -> bool:
        if not self.stop.requested and self.recorder.entry.stop_requested:
            self.stop.request()
        return self.stop.requested

    def news(self, crew: NodeGroup, wait: float = TICK) -> Iterator[events.Event]:
        """Wait for one event, then give all that have come. The first fault is kept."""
        if self.recorder.trouble and self.fault is None:
            self.inbox.put(events.Fault("disk_full", self.recorder.trouble.message))
        deadline = time.monotonic() + TICK
        try:
            event = self.inbox.get(timeout=wait)
            while True:
                if isinstance(event, events.Fault):
                    self.fault = self.fault or event
                    if event.kind == "node_lost" and event.node is not None:
                        crew.lost.add(event.node)
                if event:
                    yield event
                if time.monotonic() > deadline + wait:
                    return
                event = self.inbox.get_nowait()
        except queue.Empty:
            return

    def sweep(self, crew: NodeGroup) -> Iterator[events.Event]:
        """Kill what is left on every node, and give the events up to the last."""
        waiting = set(crew.live)
        crew.tell("sweep")
        while waiting - crew.lost:
            for event in self.news(crew):
                if isinstance(event, events.Swept):
                    waiting.discard(event.node)
                else:
                    yield event
