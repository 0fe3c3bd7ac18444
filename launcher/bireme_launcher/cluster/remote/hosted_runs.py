"""The driver's way to the controller actors."""

from typing import Any

import ray

from bireme_launcher.cluster.hosts import HEAD
from bireme_launcher.cluster.remote import calls
from bireme_launcher.cluster.remote.controller_actor import ControllerActor
from bireme_launcher.cluster.remote.visits import Targets
from bireme_launcher.protocol.calls import Service


class HostedRuns(Service):
    def __init__(self) -> None:
        self._actor: Any = ray.remote(num_cpus=0)(ControllerActor)
        self._targets = Targets()

    @calls.ToController.handler
    def _to_controller(self, call: calls.ToController[Any]) -> Any:
        def find() -> Any:
            # The head outlives the other nodes, and no autoscaler takes it away.
            options = {"lifetime": "detached", "resources": {HEAD: 0.001}, "get_if_exists": True}
            actor = self._actor.options(name=call.name, **options).remote()
            # On older Rays a method does not keep its handle alive.
            return lambda call: actor.serve.remote(call)

        return self._targets.send(call.name, find, call.call)
