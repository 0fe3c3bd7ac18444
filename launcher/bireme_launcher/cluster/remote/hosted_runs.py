"""The driver's way to the controller actors, and to their runs' folders."""

from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from bireme_jobs.errors import BiremeError, InternalError, classify
from bireme_launcher.cluster.ray_cluster import answer
from bireme_launcher.cluster.remote import calls
from bireme_launcher.cluster.remote.controller_actor import ControllerActor
from bireme_launcher.cluster.remote.run_folder import visit
from bireme_launcher.protocol.calls import Service

_HEAD = "node:__internal_head__"


class HostedRuns(Service):
    def __init__(self) -> None:
        self._actor: Any = ray.remote(num_cpus=0)(ControllerActor)
        self._visit: Any = ray.remote(num_cpus=0, max_retries=0)(visit)
        # By a controller's name, and by a location's node and host.
        self._found: dict[object, Any] = {}

    @calls.ToController.handler
    def _to_controller(self, call: calls.ToController[Any]) -> Any:
        def find() -> Any:
            # The head outlives the other nodes, and no autoscaler takes it away.
            options = {"lifetime": "detached", "resources": {_HEAD: 0.001}, "get_if_exists": True}
            return self._actor.options(name=call.name, **options).remote().serve

        return self._send(call.name, find, call.call)

    @calls.ToRunFolder.handler
    def _to_folder(self, call: calls.ToRunFolder[Any]) -> Any:
        place = call.location

        def find() -> Any:
            alive = [node for node in ray.nodes() if node["Alive"]]
            nodes = [node for node in alive if node["NodeID"] == place.node]
            nodes += [node for node in alive if call.on_head and _HEAD in node["Resources"]]
            nodes += [node for node in alive if node["NodeManagerAddress"] == place.host]
            if not nodes:
                raise calls.Unreachable(f"{place.host or 'the head'} is not in the cluster.")
            strategy = NodeAffinitySchedulingStrategy(nodes[0]["NodeID"], False)
            return self._visit.options(scheduling_strategy=strategy)

        return self._send((place.node, place.host, call.on_head), find, place.folder, call.call)

    def _send(self, key: object, find: Callable[[], Any], *arguments: object) -> Any:
        try:
            self._found[key] = target = self._found.get(key) or find()
            return answer(target.remote(*arguments))
        except BiremeError:
            raise
        except Exception as error:
            # Ray's client reports a broken link with exceptions of many types.
            if isinstance(classify(error), InternalError) and not isinstance(error, RayError):
                raise
            self._found.pop(key, None)
            why = f"the cluster does not answer: {type(error).__name__}."
            raise calls.Unreachable(why) from error
