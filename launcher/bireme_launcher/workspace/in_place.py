"""The workspace of nodes that share the caller's disk, so that nothing has to be copied."""

from collections.abc import Sequence
from pathlib import Path

from bireme_launcher.protocol.calls import Endpoint
from bireme_launcher.protocol.launch import Folder, Workspace


class InPlace(Workspace):
    def path_on_nodes(self, path: Path | str) -> str:
        return str(path)

    def admit(self, folder: Folder) -> Folder:
        return folder

    def stage(self, node: Endpoint, folders: Sequence[Folder]) -> None:
        pass

    def output(self, folder: Path) -> None:
        return None
