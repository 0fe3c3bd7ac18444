"""Reaching a run's folder on a node, with a Ray task."""

from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from bireme_jobs.errors import BiremeError, InternalError, classify
from bireme_launcher.cluster.hosts import HEAD
from bireme_launcher.cluster.ray_cluster import answer
from bireme_launcher.cluster.remote import calls
from bireme_launcher.cluster.remote.run_folder import visit
from bireme_launcher.protocol.calls import Service
from bireme_launcher.protocol.cluster import ToSpool


class Targets:
    """Functions that start a call in Ray, each found once and forgotten when it fails."""

    def __init__(self) -> None:
        self._found: dict[object, Any] = {}

    def send(self, key: object, find: Callable[[], Any], *arguments: object) -> Any:
        try:
            self._found[key] = target = self._found.get(key) or find()
            return answer(target(*arguments))
        except BiremeError:
            raise
        except Exception as error:
            # Ray's client reports a broken link with exceptions of many types.
            if isinstance(classify(error), InternalError) and not isinstance(error, RayError):
                raise
            self._found.pop(key, None)
            said = str(error).strip().partition("\n")[0][:200].rstrip(".")
            why = f"the cluster does not answer: {type(error).__name__}: {said}."
            raise calls.Unreachable(why) from error


class Visits(Service):
    def __init__(self) -> None:
        self._visit: Any = ray.remote(num_cpus=0, max_retries=0)(visit)
        self._targets = Targets()

    def _on(self, name: str, *tests: Callable[[Any], bool]) -> Any:
        alive = [node for node in ray.nodes() if node["Alive"]]
        for node in (node for test in tests for node in alive if test(node)):
            strategy = NodeAffinitySchedulingStrategy(node["NodeID"], False)
            return self._visit.options(scheduling_strategy=strategy).remote
        raise calls.Unreachable(f"{name} is not in the cluster.")

    @calls.ToRunFolder.handler
    def _to_folder(self, call: calls.ToRunFolder[Any]) -> Any:
        def find() -> Any:
            # A head that was restarted has another id, and may have another address.
            same = call.location.node
            return self._on(
                "the head", lambda n: n["NodeID"] == same, lambda n: HEAD in n["Resources"]
            )

        return self._targets.send(call.location.node, find, call.location.folder, call.call)

    @ToSpool.handler
    def _to_spool(self, call: ToSpool[Any]) -> Any:
        def find() -> Any:
            return self._on(call.host, lambda node: node["NodeManagerAddress"] == call.host)

        return self._targets.send((call.host, call.folder), find, call.folder, call.call)
