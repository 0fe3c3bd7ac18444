"""Following a run that is controlled from inside a remote cluster, and bringing its files home."""

from bireme_jobs.plain import from_plain
from bireme_launcher.cluster.backend import Backend
from bireme_launcher.cluster.remote.calls import (
    DeleteRun,
    RemoteLocation,
    StopRun,
    SurveyRun,
    ToRunFolder,
)
from bireme_launcher.protocol.calls import Endpoint, Relay
from bireme_launcher.store import layout
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.files import read_json
from bireme_launcher.store.recorder import headline
from bireme_launcher.store.runs import read_result
from bireme_launcher.workspace import transfer

_GROWING = (layout.EVENTS, "logs/", "reports/")


class RemoteHandle:
    def __init__(self, backend: Backend, entry: Entry) -> None:
        self._backend, self._entry = backend, entry

    def _folder(self) -> Endpoint | None:
        """None once any command has brought all of it home."""
        if not (record := read_json(self._entry.path / layout.AWAY)):
            return None
        location = from_plain(RemoteLocation, record)
        return Relay(self._backend.cluster(), lambda call: ToRunFolder(location, call))

    def stop(self) -> None:
        if folder := self._folder():
            folder.ask(StopRun())

    def refresh(self) -> bool:
        entry = self._entry
        with entry.updating():
            if (folder := self._folder()) is None:
                return False
            alive, ends = folder.ask(SurveyRun()) or (False, {})
            here = transfer.sizes(entry.path)
            grown = {
                p: n for p, n in ends.items() if p.startswith(_GROWING) and n > here.get(p, -1)
            }
            # The journal last, so that it tells of nothing that the logs here lack.
            grown = dict(sorted(grown.items(), key=lambda item: item[0] == layout.EVENTS))
            transfer.fetch(folder, ".", grown, entry.path, here)
            if alive:
                return True
            rest = (layout.OUTPUT + "/", layout.RESULT)
            finished = {path: size for path, size in ends.items() if path.startswith(rest)}
            transfer.fetch(folder, ".", finished, entry.path)
            result = read_result(entry, alive=False)
            entry.write_summary(result.state, headline(result))
            (entry.path / layout.AWAY).unlink()
            folder.ask(DeleteRun())
            return False

    def request_stacks(self) -> None:
        raise NotImplementedError
