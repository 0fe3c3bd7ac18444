"""TensorFlow's TF_CONFIG."""

import json
from collections.abc import Iterator

from bireme_jobs.frameworks.base import Adapter, Fault, Layout, Seat, Variables, at_most_one
from bireme_jobs.limits import MAX_TENSORFLOW_REPLICAS
from bireme_jobs.spec import JobSpec
from bireme_jobs.wording import suggest

_TASK_TYPES = {
    "chief": "chief",
    "worker": "worker",
    "trainer": "worker",
    "ps": "ps",
    "pserver": "ps",
    "evaluator": "evaluator",
}


class TensorFlow(Adapter):
    def faults(self, job: JobSpec) -> Iterator[Fault]:
        for name, role in job.roles.items():
            # Any other service, such as TensorBoard, runs beside the cluster.
            if name not in _TASK_TYPES and not role.service:
                yield Fault(
                    ("roles", name),
                    "tensorflow has no such kind of task.",
                    suggest(name, _TASK_TYPES, "roles that it knows"),
                )
        yield from at_most_one(job, "chief")
        yield from at_most_one(job, "evaluator")
        if sum(role.replicas for role in job.roles.values()) > MAX_TENSORFLOW_REPLICAS:
            yield Fault(
                ("roles",),
                f"the limit is {MAX_TENSORFLOW_REPLICAS:,} replicas in a tensorflow job.",
                also=tuple(("roles", name, "replicas") for name in job.roles),
            )

    def variables(self, layout: Layout) -> Iterator[tuple[Seat, Variables]]:
        tasks: dict[str, list[Seat]] = {}
        for name, seats in layout.seats.items():
            if name in _TASK_TYPES:
                tasks.setdefault(_TASK_TYPES[name], []).extend(seats)
        # The evaluator only reads checkpoints, and nobody must wait for it to connect.
        cluster = {
            kind: [seat.endpoint for seat in seats]
            for kind, seats in tasks.items()
            if kind != "evaluator"
        }
        listed = json.dumps(cluster, separators=(",", ":"))  # once, since it names every replica
        for kind, seats in tasks.items():
            for index, seat in enumerate(seats):
                task = f'{{"type":"{kind}","index":{index}}}'
                yield seat, {"TF_CONFIG": f'{{"cluster":{listed},"task":{task}}}'}


ADAPTER = TensorFlow()
