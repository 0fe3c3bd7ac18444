"""Ray's fake node provider, whose nodes are processes of this machine. It runs beside Ray alone.

As a program, it is an autoscaler that is run as KubeRay's is: apart from the head, with no file.
"""

import json
import os
import sys
from pathlib import Path

from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider
from ray.autoscaler.node_launch_exception import NodeLaunchException


class Provider(FakeMultiNodeProvider):
    def create_node_with_resources_and_labels(self, node_config, tags, count, resources, labels):
        if "fails" in node_config:
            raise NodeLaunchException("Quota", node_config["fails"], None)
        # A real node finds things in itself that its type does not list.
        has = {**resources, **node_config.get("finds", {}), "object_store_memory": 80 << 20}
        for _ in range(count):
            with Path(os.environ["LAUNCHES"]).open("a") as launches:
                print(tags["ray-user-node-type"], file=launches)
            super().create_node_with_resources_and_labels(node_config, tags, 1, dict(has), labels)


if __name__ == "__main__":
    version, address, path = sys.argv[1:]
    if version == "2":
        from ray.autoscaler.v2.instance_manager.config import FileConfigReader
        from ray.autoscaler.v2.monitor import AutoscalerMonitor

        AutoscalerMonitor(address, FileConfigReader(path)).run()
    else:
        from ray.autoscaler._private.monitor import Monitor

        Monitor(address, lambda: json.loads(Path(path).read_text())).run()
