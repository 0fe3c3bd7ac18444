"""A run's folder on a node, as commands reach it. That takes no actor, and so outlives them all."""

import contextlib
import time
from pathlib import Path

from bireme_jobs.errors import InputError
from bireme_launcher.cluster.remote import calls
from bireme_launcher.protocol.calls import Call
from bireme_launcher.store import layout
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.files import Journal, remove
from bireme_launcher.workspace import transfer, tree
from bireme_launcher.workspace.files import Files

_LOOK = 0.02
_FORGOTTEN = 7 * 86400


def growing(folder: Path) -> dict[str, int]:
    """The sizes of the files that only grow. The journal's is taken first and listed last, so
    that it tells of nothing that the logs lack."""
    journal = tree.item_at(folder, layout.EVENTS)
    sizes = {
        f"{top}/{path}": item.size
        for top in ("logs", "reports")
        for path, item in tree.scan(folder / top).items()
        if item.kind == "file"
    }
    return sizes | ({layout.EVENTS: journal.size} if journal else {})


class RunFolder(Files):
    @calls.SurveyRun.handler
    def _survey(self, call: calls.SurveyRun) -> calls.Survey | None:
        if (entry := Entry.open(self.root)) is None:
            return None
        until = time.monotonic() + call.seconds
        while True:
            began = time.monotonic()
            alive, sizes = entry.alive, growing(self.root)
            if not alive or sum(sizes.values()) > call.seen or (now := time.monotonic()) >= until:
                break
            time.sleep(max(_LOOK, 4 * (now - began)))
        if layout.EVENTS in sizes:  # a line that a full disk cut short is taken back later
            sizes[layout.EVENTS] = Journal(self.root / layout.EVENTS).whole(sizes[layout.EVENTS])
        try:
            return calls.Survey(alive, sizes, (self.root / layout.VITALS).read_bytes())
        except FileNotFoundError:
            return calls.Survey(alive, sizes, None)

    @calls.ReadGrowing.handler
    def _read_growing(self, call: calls.ReadGrowing) -> list[bytes]:
        return transfer.read(self.root, call.spans)

    @calls.StopRun.handler
    def _stop(self, call: calls.StopRun) -> None:
        if entry := Entry.open(self.root):
            entry.request_stop(now=call.now)

    @calls.RequestStacks.handler
    def _stacks(self, call: calls.RequestStacks) -> None:
        if entry := Entry.open(self.root):
            entry.request_stacks()


def sweep(runs: Path) -> None:
    """Delete what no command will come back for: a killed bisect's runs, and broken-off uploads."""
    for folder in runs.iterdir():
        with contextlib.suppress(OSError, InputError):
            if time.time() - folder.stat().st_mtime > _FORGOTTEN:
                entry = Entry.open(folder)
                if entry is None or (entry.is_child and not entry.alive):
                    remove(folder)


def visit(folder: str, call: Call[object]) -> object:
    return RunFolder(Path(folder)).serve(call)
