"""The workspace of nodes that share the caller's disk, so that nothing has to be copied."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from bireme_jobs.errors import ClusterError
from bireme_launcher.protocol.calls import Endpoint
from bireme_launcher.protocol.launch import Folder, Workspace


class InPlace(Workspace):
    def path_on_nodes(self, path: Path | str) -> str:
        return str(path)

    def admit(self, folder: Folder) -> Folder:
        return folder

    def stage(self, node: Endpoint, folders: Sequence[Folder]) -> None:
        pass

    def restore_output(self, node: Endpoint, output: Path) -> None:
        pass

    def collect_output(
        self, nodes: Mapping[int, Endpoint], output: Path
    ) -> dict[int, ClusterError]:
        return {}
