"""A run's result and a dry run's plan."""

import os
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from bireme.views.terminal import attempts, pservers
from bireme.views.terminal.failure import show_diagnosis
from bireme.views.terminal.text import duration, printable, size, table
from bireme_jobs.failures.model import Diagnosis
from bireme_jobs.plan import Plan
from bireme_jobs.spec import Command, JobSpec
from bireme_jobs.wording import shorten
from bireme_launcher.result import Attempt, GpuUse, Layer, ReplicaResult, RunResult
from bireme_launcher.store import layout

if TYPE_CHECKING:
    from rich.console import Console

_STYLES = {"succeeded": "bold green", "failed": "bold red", "stopped": "bold yellow"}
ROWS = 16
_ENDINGS = 8
_LAYERS = 24


def show_run(
    console: "Console", result: RunResult, *, warnings: bool = True, room: int | None = None
) -> None:
    """With `room`, it must fit a screen: it has that many replicas at most, and no layers."""
    replicas = [replica for replica in result.replicas if replica.started or not result.finished]
    if replicas:
        console.print(printable(_replicas(replicas, room or ROWS, going=not result.finished)))
        console.print()
    for who, layers in () if room else placed_alike(replicas):
        heads, rows = (
            (f"layers of {who}", "type", "device", "parameters", "size"),
            layer_rows(layers),
        )
        console.print(printable(table(heads, rows)))
        if hidden := len(layers) - len(rows):
            console.print(f"and {hidden} smaller; --json has all")
        console.print()
    if not room and (text := pservers.text(replicas)):
        console.print(printable(text))
        console.print()
    for warning in result.warnings if warnings else ():
        console.print(printable(f"warning: {warning}"), style="yellow")
    if earlier := attempts.earlier(result):
        console.print(printable(_earlier(earlier)))
        console.print()
    if result.failure:
        parts = {replica.name: replica.part for replica in result.replicas if replica.part}
        show_diagnosis(console, Diagnosis(result.failure, parts, result.last_step, result.advice))
        console.print()
    console.print(printable(_headline(result)), style=_STYLES.get(result.state, "bold"))
    if _worth_resuming(result):
        console.print(f"`bireme resume {result.id}` continues it with its output.", style="cyan")


def _worth_resuming(result: RunResult) -> bool:
    """A run of a bisect or sweep is not resumed alone."""
    if result.state not in ("failed", "stopped") or "." in result.id:
        return False
    return any(files for _, _, files in os.walk(os.path.join(result.folder, layout.OUTPUT)))


def _earlier(earlier: Sequence[Attempt]) -> str:
    """Where there are too many the first stay, since later failures often follow from them."""
    groups = attempts.alike(earlier)
    rows = [(*attempts.facts(group), _error(group[0])) for group in groups[:_ENDINGS]]
    lines = ["Earlier attempts:", table(attempts.HEADS, rows)]
    if hidden := sum(map(len, groups[_ENDINGS:])):
        lines.append(f"and {hidden} more; --json has all")
    if log := next((a.failure.log for a in earlier if a.failure and a.failure.log), None):
        lines.append(f"The first log with a failure is {log}")
    return "\n".join(lines)


def _error(attempt: Attempt) -> str:
    if not (failure := attempt.failure):
        return attempt.state
    at = f" (at {failure.location})" if failure.location else ""
    return shorten(printable(failure.message).strip().partition("\n")[0], 160) + at


def _headline(result: RunResult) -> str:
    text = f"{result.name} ({result.id})"
    if result.commit:
        text += f" at {result.commit[:7]}"
    if result.state == "pending":
        return f"{text} is waiting for {result.waiting_for or 'its start'}"
    if result.state == "running" and result.failure:
        return f"{text} is stopping, or waiting to restart"
    if result.state == "running":
        text += f" has been running for {duration(attempts.running_for(result))}"
    else:
        text += f" {'was stopped' if result.state == 'stopped' else result.state}"
        if seconds := result.metrics.get("duration"):
            text += f" {'in' if result.state == 'succeeded' else 'after'} {duration(seconds)}"
    if result.restarts:
        text += f", with {result.restarts} restart{'s' * (result.restarts > 1)}"
    if result.cluster_fault:
        return f"{text}, through no fault of the job's"
    own = _values({k: v for k, v in result.metrics.items() if k not in ("duration", "peak_memory")})
    return f"{text}: {own}" if own else text


def _values(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in metrics.items())


def ending(replica: ReplicaResult) -> str:
    if replica.ended is None:
        return "running" if replica.started else "waiting"
    if replica.stopped:
        return "stopped"
    return replica.signal or (f"exit {replica.exit_code}" if replica.exit_code else "done")


def gpu_use(use: GpuUse) -> str:
    busy = "never used" if use.used is False else None
    if busy is None and use.mean_utilization is not None:
        busy = f"{use.mean_utilization:.0f}%"
    facts = ", ".join(filter(None, [busy, size(use.peak_memory) if use.peak_memory else None]))
    return f"{use.gpu} ({facts})" if facts else use.gpu


def _replicas(replicas: Sequence[ReplicaResult], most: int, *, going: bool) -> str:
    shown = {replica.name for replica in _by_interest(replicas)[:most]}
    mixed = len({replica.attempt for replica in replicas}) > 1
    rows = [
        (
            replica.name,
            ending(replica) if going or replica.ended else "lost",
            str(replica.attempt) if mixed else "",
            replica.host,
            ", ".join([gpu_use(use) for use in replica.gpu_use] or replica.gpus),
            str(replica.step) if going and replica.step is not None else "",
            "" if replica.silent_for is None else duration(replica.silent_for),
            size(memory) if (memory := replica.memory or replica.peak_memory) else "",
            _values(replica.metrics),
        )
        for replica in replicas
        if replica.name in shown
    ]
    heads = ("replica", "state", "attempt", "host", "GPUs", "step", "silent", "memory", "metrics")
    more = f"\nand {len(replicas) - most} more; --json has all" if len(replicas) > most else ""
    return table(heads, rows) + more


def _by_interest(replicas: Sequence[ReplicaResult]) -> list[ReplicaResult]:
    """In a long list, those that matter must not be the ones left out."""
    by_silence = sorted(replicas, key=lambda replica: -(replica.silent_for or 0))
    # Services are silent by nature, and must not crowd out the one trainer that is.
    seen: Counter[str] = Counter()
    leading = set()
    for replica in by_silence:
        seen[replica.role] += 1
        if replica.silent_for and seen[replica.role] <= 2:
            leading.add(replica.name)
    return sorted(
        by_silence, key=lambda r: (r.part not in ("cause", "other"), r.name not in leading)
    )


def placed_alike(replicas: Sequence[ReplicaResult]) -> list[tuple[str, Sequence[Layer]]]:
    """Each placement of layers once, with a name for the replicas that have it."""
    groups: dict[object, list[ReplicaResult]] = {}
    for replica in replicas:
        if replica.layers:
            groups.setdefault((replica.role, replica.layers), []).append(replica)
    return [
        (first.name + (f" and {len(others):,} more" if others else ""), first.layers)
        for first, *others in groups.values()
    ]


def layer_rows(layers: Sequence[Layer]) -> list[tuple[str, ...]]:
    """The largest, in the model's order."""
    largest = set(sorted(layers, key=lambda layer: -layer.bytes)[:_LAYERS])
    shown = (layer for layer in layers if layer in largest)
    return [(it.name, it.type, it.device, f"{it.parameters:,}", size(it.bytes)) for it in shown]


def _command(command: Command) -> str:
    return command.strip() if isinstance(command, str) else shlex.join(command)


def plan_text(job: JobSpec, plan: Plan) -> str:
    lines = [f"{job.name}, in {job.workdir}"]
    if job.setup:
        lines.append(f"setup: {_command(job.setup.command)}")
    if job.env_file:
        lines.append(f"env_file: {', '.join(job.env_file)}")
    for name, role in job.roles.items():
        setup, files = role.setup and _command(role.setup.command), ", ".join(role.env_file)
        own = {"workdir": role.workdir, "setup": setup, "env_file": files}
        lines += [f"{name}'s {key}: {value}" for key, value in own.items() if value]
    if job.secrets:
        lines.append(f"secrets: {', '.join(job.secrets)}")
    for number, bundle in enumerate(plan.bundles):
        amounts = bundle.amounts
        reserved = [
            f"{amounts.cpus:g} CPUs" if amounts.cpus else "",
            f"{amounts.gpus:g} {bundle.gpu_type or 'GPUs'}" if amounts.gpus else "",
            size(amounts.memory) if amounts.memory else "",
            *(f"{amount:g} of {name}" for name, amount in amounts.custom.items()),
        ]
        lines += ["", f"node {number} reserves {', '.join(filter(None, reserved)) or 'nothing'}"]
        for replica in (replica for replica in plan.replicas if replica.node == number):
            lines.append(f"  {replica.name}: {_command(replica.command)}")
            variables = {**replica.defaults, **replica.env}
            lines += [f"    {name}={shlex.quote(value)}" for name, value in variables.items()]
    lines += ["", "Nothing was started. Hosts, ports and GPU numbers are examples."]
    return printable("\n".join(lines))
