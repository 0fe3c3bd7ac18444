"""A run's result, as a function of its events."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any

from bireme_jobs.failures.model import Diagnosis, Failure
from bireme_launcher.result import Attempt, ReplicaResult, RunResult
from bireme_launcher.store import events, layout


class History:
    """Paths stay relative to the run's folder until `located`, so that the folder can move."""

    def __init__(self, identity: str, name: str, past: Iterable[events.Event] = ()) -> None:
        self._run = RunResult(identity, name, "pending", "")
        self._replicas: dict[str, ReplicaResult] = {}
        self._setups: dict[str, float] = {}
        # How long each node's setups took, one after another.
        self._building: dict[int, dict[str, float]] = {}
        self._diagnosis = Diagnosis(None)
        self.attempts: list[Attempt] = []
        # Of the last attempt: each replica's last values, and when it was last heard of.
        self._reported: dict[str, dict[str, float]] = {}
        self._heard = 0.0
        # When the first replica started, since the whole job last did.
        self._began: float | None = None
        self.stranded: dict[tuple[str, str], events.Stranded] = {}
        for event in past:
            self.add(event)

    def _set(self, **fields: Any) -> None:
        self._run = dataclasses.replace(self._run, **fields)

    def add(self, event: events.Event) -> None:
        if self._run.started is None:
            self._set(started=event.time)
        name = getattr(event, "name", "")
        if name in self._replicas:
            before = self._replicas[name]
            self._replicas[name] = dataclasses.replace(before, **_changes(before, event))
            self._began = self._began or self._replicas[name].started
            if isinstance(event, events.Measured):
                self._reported.setdefault(name, {})[event.metric] = event.value
        elif isinstance(event, events.Started):
            self._setups[name] = event.time
            self._set(builds=self._run.builds + 1)
        elif isinstance(event, events.Exited) and name in self._setups:
            took = self._building.setdefault(layout.setup_parts(name)[0], {})
            took[name] = event.time - self._setups[name]
            self._set(setup_seconds=max(self._run.setup_seconds, sum(took.values())))
        else:
            self._add_of_run(event)
        if name or isinstance(event, events.Diagnosed | events.Attempted | events.Planned):
            self._heard = event.time

    def _add_of_run(self, event: events.Event) -> None:
        match event:
            case events.Waiting():
                self._set(state="pending", waiting_for=event.reason)
            case events.Planned():
                self._set(state="running", waiting_for=None, hosts=event.hosts, commit=event.commit)
                seats = (ReplicaResult(s.role, s.index, s.host, s.gpus, "") for s in event.seats)
                self._seat(seats, self._run.restarts)
            case events.Attempted():
                self._begin(event)
            case events.Resumed():
                if not self._run.finished:
                    self._diagnosis = Diagnosis(controller_lost())
                self._close("stopped" if self._run.state == "stopped" else "failed")
                self._diagnosis, self.stranded = Diagnosis(None), {}
                self._set(state="pending", ended=None, cluster_fault=False)
            case events.Warned() if event.message not in self._run.warnings:
                self._set(warnings=(*self._run.warnings, event.message))
            case events.Diagnosed():
                self._diagnosis = event.diagnosis
                self._set(cluster_fault=event.cluster_fault)
            case events.Stranded():
                self.stranded[event.host, event.folder] = event
            case events.Recovered():
                self.stranded.pop((event.host, event.folder), None)
            case events.Ended():
                self._set(state=event.state, ended=event.time, waiting_for=None)

    def _begin(self, event: events.Attempted) -> None:
        self._close("failed")
        self.attempts.append(Attempt(event.attempt, event.time, replica=event.replica))
        self._set(restarts=event.attempt, cluster_fault=False)
        self._diagnosis, self._reported = Diagnosis(None), {}
        if event.replica:
            self._seat([self._replicas[event.replica]], event.attempt)
        else:
            self._seat(list(self._replicas.values()), event.attempt)
            self._began = None

    def _close(self, state: Any) -> None:
        if self.attempts and self.attempts[-1].ended is None:
            self.attempts[-1] = self._last(state, self._diagnosis.failure)

    def _last(self, state: Any, failure: Failure | None) -> Attempt:
        over = state not in ("pending", "running")
        return dataclasses.replace(
            self.attempts[-1],
            ended=self._heard if over else None,
            state=state if over else "running",
            failure=failure,
            metrics=_means(self._reported.values()),
        )

    def _seat(self, replicas: Iterable[ReplicaResult], attempt: int) -> None:
        """A restart that resumes after the training reports nothing, so the last values stay."""
        for r in replicas:
            metrics = self._replicas.get(r.name, r).metrics
            log = layout.log(r.name, attempt)
            self._replicas[r.name] = ReplicaResult(
                r.role, r.index, r.host, r.gpus, log, metrics=metrics, attempt=attempt
            )

    def result(self, *, alive: bool = True) -> RunResult:
        """`alive` is whether its controller is."""
        run, diagnosis = self._run, self._diagnosis
        if not (alive or run.finished):
            run = dataclasses.replace(run, state="failed", cluster_fault=True, waiting_for=None)
            diagnosis = dataclasses.replace(diagnosis, failure=controller_lost())
        attempts = list(self.attempts)
        if attempts and attempts[-1].ended is None:
            attempts[-1] = self._last(run.state, diagnosis.failure)
        replicas = tuple(
            dataclasses.replace(replica, part=diagnosis.parts.get(name))
            for name, replica in self._replicas.items()
        )
        run = dataclasses.replace(
            run,
            replicas=replicas,
            failure=diagnosis.failure,
            last_step=diagnosis.last_step,
            advice=diagnosis.advice,
            metrics=_metrics(replicas, self._began),
            attempts=tuple(attempts),
        )
        for place in self.stranded.values():
            run = with_stranded(run, place)
        return run


def controller_lost() -> Failure:
    from bireme_jobs.failures.signature import make_failure

    message = "The process that controlled the run died, and its replicas were ended with it"
    return make_failure("controller_lost", message)


def with_stranded(result: RunResult, place: events.Stranded) -> RunResult:
    """A run has not succeeded for as long as any of its output is elsewhere."""
    from bireme_jobs.failures.signature import make_failure

    message = f"$BIREME_OUTPUT could not be brought home from {place.host}: {place.reason}"
    advice = (
        f"It is kept in {place.folder} there. "
        f"Once the cause is gone, `bireme status {result.id}` fetches it."
    )
    if result.state != "succeeded":
        return dataclasses.replace(result, warnings=(*result.warnings, f"{message} {advice}"))
    kind = "disk_full" if place.disk_full else "output_stranded"
    failure = make_failure(kind, message.rstrip("."), key=kind)
    return dataclasses.replace(
        result, state="failed", failure=failure, cluster_fault=True, advice=advice
    )


def _changes(replica: ReplicaResult, event: events.Event) -> dict[str, Any]:
    match event:
        case events.Started():
            return {"started": event.time}
        case events.Measured():
            step = replica.step if event.step is None else event.step
            return {"metrics": {**replica.metrics, event.metric: event.value}, "step": step}
        case events.Placed():
            layers = {layer.name: layer for layer in (*replica.layers, *event.layers)}
            placement = {name: layer.device for name, layer in layers.items()}
            return {"layers": tuple(layers.values()), "placement": placement}
        case events.Held():
            shards = {shard.table: shard for shard in (*replica.shards, *event.shards)}
            return {"shards": tuple(shards.values())}
        case events.Waited():
            return {"pserver_wait": event.wait}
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
                "step": replica.step if event.step is None else event.step,
            }
    return {}


def _means(reports: Iterable[Mapping[str, float]]) -> dict[str, float]:
    values: dict[str, list[float]] = {}
    for report in reports:
        for metric, value in report.items():
            values.setdefault(metric, []).append(value)
    return {metric: sum(found) / len(found) for metric, found in values.items()}


def _metrics(replicas: tuple[ReplicaResult, ...], began: float | None) -> dict[str, float]:
    metrics = _means(replica.metrics for replica in replicas)
    ended = [replica for replica in replicas if replica.ended and replica.started]
    # The time that a service takes to obey us is not the job's.
    own = [replica.ended or 0 for replica in ended if not replica.stopped]
    last = max(own or [replica.ended or 0 for replica in ended], default=None)
    metrics["duration"] = last - began if last and began else 0
    metrics["peak_memory"] = sum(replica.peak_memory or 0 for replica in replicas)
    return metrics


def located(result: RunResult, folder: str) -> RunResult:
    def there(failure: Failure | None) -> Failure | None:
        if failure and failure.log:
            return dataclasses.replace(failure, log=os.path.join(folder, failure.log))
        return failure

    return dataclasses.replace(
        result,
        folder=folder,
        failure=there(result.failure),
        replicas=tuple(
            dataclasses.replace(r, log=os.path.join(folder, r.log)) for r in result.replicas
        ),
        attempts=tuple(dataclasses.replace(a, failure=there(a.failure)) for a in result.attempts),
    )
