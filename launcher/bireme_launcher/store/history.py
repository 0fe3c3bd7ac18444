"""A run's result, as a function of its events."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any

from bireme_jobs.failures.model import Diagnosis
from bireme_launcher.result import ReplicaResult, RunResult
from bireme_launcher.store import events, layout


class History:
    """Paths stay relative to the run's folder until `located`, so that the folder can move."""

    def __init__(self, identity: str, name: str, past: Iterable[events.Event] = ()) -> None:
        self._run = RunResult(identity, name, "pending", "")
        self._seats: tuple[events.ReplicaAssignment, ...] = ()
        self._replicas: dict[str, ReplicaResult] = {}
        self._setups: dict[str, float] = {}
        self._diagnosis = Diagnosis(None)
        for event in past:
            self.add(event)

    def _set(self, **fields: Any) -> None:
        self._run = dataclasses.replace(self._run, **fields)

    def add(self, event: events.Event) -> None:
        if self._run.started is None:
            self._set(started=event.time)
        name = getattr(event, "name", None)
        if name in self._replicas:
            before = self._replicas[name]
            self._replicas[name] = dataclasses.replace(before, **_changes(before, event))
        match event:
            case events.Waiting():
                self._set(state="pending", waiting_for=event.reason)
            case events.Planned():
                self._set(state="running", waiting_for=None, hosts=event.hosts, commit=event.commit)
                self._seats = event.seats
                self._seat(self._run.restarts)
            case events.Attempted():
                self._set(restarts=event.attempt, cluster_fault=False)
                self._diagnosis = Diagnosis(None)
                self._seat(event.attempt)
            case events.Started() if name not in self._replicas:
                self._setups[event.name] = event.time
                self._set(builds=self._run.builds + 1)
            case events.Exited() if name in self._setups:
                seconds = event.time - self._setups[event.name]
                self._set(setup_seconds=max(self._run.setup_seconds, seconds))
            case events.Warned() if event.message not in self._run.warnings:
                self._set(warnings=(*self._run.warnings, event.message))
            case events.Diagnosed():
                self._diagnosis = event.diagnosis
                self._set(cluster_fault=event.cluster_fault)
            case events.Ended():
                self._set(state=event.state, ended=event.time, waiting_for=None)

    def _seat(self, attempt: int) -> None:
        self._replicas = {
            name: ReplicaResult(s.role, s.index, s.host, s.gpus, layout.log(name, attempt))
            for s in self._seats
            for name in [f"{s.role}.{s.index}"]
        }

    def result(self) -> RunResult:
        diagnosis = self._diagnosis
        replicas = tuple(
            dataclasses.replace(replica, part=diagnosis.parts.get(name))
            for name, replica in self._replicas.items()
        )
        return dataclasses.replace(
            self._run,
            replicas=replicas,
            failure=diagnosis.failure,
            last_step=diagnosis.last_step,
            advice=diagnosis.advice,
            metrics=_metrics(replicas),
        )


def _changes(replica: ReplicaResult, event: events.Event) -> dict[str, Any]:
    match event:
        case events.Started():
            return {"started": event.time}
        case events.Measured():
            return {"metrics": {**replica.metrics, event.metric: event.value}}
        case events.Placed():
            layers = {layer.name: layer for layer in (*replica.layers, *event.layers)}
            placement = {name: layer.device for name, layer in layers.items()}
            return {"layers": tuple(layers.values()), "placement": placement}
        case events.Stopping():
            return {"stopped": True}
        case events.Exited():
            return {
                "started": replica.started or event.time,
                "ended": event.time,
                "exit_code": event.exit_code,
                "signal": event.signal,
                "peak_memory": event.peak_memory,
                "gpu_use": event.gpu_use,
            }
    return {}


def _metrics(replicas: tuple[ReplicaResult, ...]) -> dict[str, float]:
    values: dict[str, list[float]] = {}
    for replica in replicas:
        for metric, value in replica.metrics.items():
            values.setdefault(metric, []).append(value)
    metrics = {metric: sum(found) / len(found) for metric, found in values.items()}
    ended = [replica for replica in replicas if replica.ended and replica.started]
    # The time that a service takes to obey us is not the job's.
    own = [replica for replica in ended if not replica.stopped] or ended
    first = min((replica.started or 0 for replica in ended), default=0)
    metrics["duration"] = max((replica.ended or 0 for replica in own), default=0) - first
    metrics["peak_memory"] = sum(replica.peak_memory or 0 for replica in replicas)
    return metrics


def located(result: RunResult, folder: str) -> RunResult:
    def there(path: str) -> str:
        return os.path.join(folder, path)

    failure = result.failure
    if failure and failure.log:
        failure = dataclasses.replace(failure, log=there(failure.log))
    replicas = tuple(dataclasses.replace(r, log=there(r.log)) for r in result.replicas)
    return dataclasses.replace(result, folder=folder, failure=failure, replicas=replicas)
