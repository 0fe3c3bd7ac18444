"""The report of one run."""

import os
import shlex
from collections.abc import Mapping, Sequence

from bireme.views.reports import document as d
from bireme.views.reports import evidence, run_charts
from bireme.views.reports.curves import CHARTS, Series, read_past
from bireme.views.reports.evidence import clip, some, tally
from bireme.views.reports.secrets import Masker
from bireme.views.terminal import attempts, pservers
from bireme.views.terminal.run import ending, gpu_use, layer_rows, placed_alike
from bireme.views.terminal.sweep import metric_text
from bireme.views.terminal.text import duration, size
from bireme_jobs.spec import JobSpec
from bireme_launcher.result import ReplicaResult, RunResult
from bireme_launcher.store import layout, runs
from bireme_launcher.store.entry import Entry

_ROWS = 24
_TONES: Mapping[str | None, d.Tone] = {
    "succeeded": "good",
    "failed": "bad",
    "stopped": "warn",
    "cause": "bad",
}
_PARTS: Mapping[str | None, d.Badge] = {
    "cause": d.Badge("root cause", "bad"),
    "same": d.Badge("same failure", "bad"),
    "other": d.Badge("other failure", "warn"),
    "echo": d.Badge("echo", "warn"),
}


def of_run(entry: Entry, stored: RunResult) -> d.Document:
    job, repo = _asked(entry, stored)
    masker = Masker(job)
    seen = evidence.example(stored, masker)
    result, job = seen.result, masker.within(job)
    past = read_past(entry, job.expect if job else ())
    failure: list[d.Block] = []
    if result.failure:
        failure = [*evidence.failure_blocks(result.failure, seen), *evidence.notes([result.advice])]
    now = past.last if result.finished else max(past.last, attempts.now_there(stored))
    timeline = run_charts.timeline(result, past.happened, now)
    figures = [tally(len(result.replicas), "replica")] if result.replicas else []
    if len(result.hosts) > 1:
        figures.append(tally(len(result.hosts), "node"))
    if result.restarts:
        figures.append(tally(result.restarts, "restart"))
    if result.builds:
        figures.append((duration(result.setup_seconds), "setup"))
    if result.finished and any(replica.started for replica in result.replicas):
        # The built-in two, then the job's first few.
        names = sorted(result.metrics, key=lambda name: name not in ("duration", "peak_memory"))
        figures += [
            (metric_text(name, result.metrics[name]), clip(name, 30).replace("peak_", "peak "))
            for name in names[:5]
        ]
    # A plain command has no file to say where it runs.
    folder = job.workdir if job and job.words and not job.file else ""
    sections = [
        d.Section("Failure", failure),
        d.Section("Warnings", evidence.notes(result.warnings)),
        d.Section("Replicas", [*([timeline] if timeline else []), *_replicas(result)]),
        d.Section("Restarts", _restarts(result)),
        d.Section("Metrics", _metrics(result, job, past.series)),
        d.Section("Placement", _placement(result.replicas)),
        evidence.environment(job, [result]),
        evidence.reproduce(masker.text(_command(job, result.commit, repo)), job, entry, folder),
    ]
    return d.Document(
        f"Run {result.id}" + (f" at commit {result.commit[:12]}" if result.commit else ""),
        d.Badge(result.state, _TONES.get(result.state, "")),
        _title(result),
        d.Code(evidence.headline(result.failure)) if result.failure else "",
        figures,
        sections,
        evidence.footer(entry),
    )


def _asked(entry: Entry, result: RunResult) -> tuple[JobSpec | None, str | None]:
    """The job as the user gave it, and its repository. What ran was aimed at a checkout."""
    parent = Entry.open(entry.path.parent.parent) if "." in entry.id else None
    if parent and parent.kind == "bisect":
        from bireme_bisect.bisection.journal import BisectJournal

        request = BisectJournal(parent).request()
        if request.commits:
            return request.job, request.commits.repository.name
    if (entry.path / layout.ORIGIN).exists():
        origin = runs.read_origin(entry, result)
        return origin.job, origin.repo
    return runs.read_job(entry), None


def _title(result: RunResult) -> str:
    failure = result.failure
    if result.state == "failed" and failure:
        if result.cluster_fault:
            return f"{result.name} was lost to a fault of the cluster"
        if failure.kind == "setup_failed":
            whose = f"{failure.role}'s" if failure.role else "its"
            return f"{result.name} failed in {whose} setup"
        what = failure.signal if failure.kind == "signal" else None
        where = f" in {evidence.who(failure)}" if failure.role else ""
        return f"{result.name} failed: {what or failure.kind.replace('_', ' ')}{where}"
    verbs = {
        "pending": f"is waiting for {result.waiting_for or 'its start'}",
        "running": "is running",
        "stopped": "was stopped",
    }
    return f"{result.name} {verbs.get(result.state, result.state)}"


def _command(job: JobSpec | None, commit: str | None, repo: str | None) -> str:
    if job is None:
        return ""
    # A job that came from Python or a pipe is whole in the listing below the command.
    listed = not (job.file or job.words)
    words = ["bireme", "run", *([_near(job.file)] if job.file else ["job.yaml"] * listed)]
    for override in () if listed else job.overrides:
        words += ["--set", override]
    words += ["--commit", commit[:12]] if commit else []
    words += ["--repo", _near(repo)] if repo and _near(repo) != "." else []
    note = "# Save the job below as job.yaml, in its working folder.\n" if listed else ""
    return note + shlex.join([*words, *job.words])


def _near(path: str) -> str:
    relative = os.path.relpath(path) if os.path.isabs(path) else path
    return path if relative.startswith("../..") else relative


def _replicas(result: RunResult) -> list[d.Block]:
    def state(replica: ReplicaResult) -> str:
        if result.finished and replica.ended is None:
            return "lost" if replica.started else "never started"
        return ending(replica)

    replicas = result.replicas
    # In a long list, those that matter must not be the ones left out.
    ranks: Mapping[str | None, int] = {"cause": 0, "other": 1}
    ranked = sorted(replicas, key=lambda r: (ranks.get(r.part, 2), r.index))
    most = _ROWS if len(replicas) <= _ROWS else _ROWS // 3
    chosen = {replica.name for replica in ranked[:most]}
    rows = [
        d.Row(
            (
                replica.name,
                state(replica),
                _PARTS.get(replica.part, ""),
                duration(replica.ended - replica.started)
                if replica.ended and replica.started
                else "",
                size(replica.peak_memory) if replica.peak_memory else "",
                ", ".join([gpu_use(use) for use in replica.gpu_use] or replica.gpus),
                some([f"{clip(k, 40)} {metric_text(k, v)}" for k, v in replica.metrics.items()], 4),
            ),
            _TONES.get(replica.part, ""),
        )
        for replica in replicas
        if replica.name in chosen
    ]
    heads = ("Replica", "State", "Part", "Time", "Memory", "GPUs", "Last values")
    endings = [state(replica) for replica in ranked[most:]]
    counts = some([f"{endings.count(word):,} {word}" for word in dict.fromkeys(endings)])
    return [d.Table(heads, rows), *d.more(len(endings), f"more: {counts}")]


def _restarts(result: RunResult) -> list[d.Block]:
    """Where there are too many the first stay, since later failures often follow from them."""
    groups = attempts.alike(result.attempts) if attempts.earlier(result) else []
    rows = []
    for group in groups[:_ROWS]:
        failure = group[0].failure
        error = d.Code(evidence.headline(failure)) if failure else group[0].state
        at = d.Code(clip(failure.location, 80)) if failure and failure.location else ""
        rows.append(d.Row((*attempts.facts(group), error, at)))
    heads = (*map(str.capitalize, attempts.HEADS), "At")
    hidden = d.more(sum(map(len, groups[_ROWS:])), "more attempts")
    return [d.Table(heads, rows, ("Error",)), *hidden] if rows else []


def _metrics(result: RunResult, job: JobSpec | None, series: Mapping[str, Series]) -> list[d.Block]:
    expected = job.expect if job else {}
    names = sorted(series, key=lambda name: name not in expected)
    masker = Masker(job)
    blocks: list[d.Block] = [
        run_charts.curves(masker.text(clip(name, 80)), series[name], result, expected.get(name))
        for name in names[:CHARTS]
        if any(len(curve.points()) > 1 for curve in series[name].curves.values())
    ]
    rows = []
    listed = list(dict.fromkeys([*expected, *names]))
    for name in listed[:_ROWS]:
        values = sorted(r.metrics[name] for r in result.replicas if name in r.metrics)
        mean = result.metrics.get(name)
        spread = ""
        if len(values) > 1 and mean == mean and values[0] != values[-1]:
            spread = f"{metric_text(name, values[0])} to {metric_text(name, values[-1])}"
        wanted = expected.get(name)
        missed = wanted and mean is not None and not all(map(wanted.holds, values or [mean]))
        cells = (
            clip(masker.text(name), 80),
            "not reported" if mean is None else metric_text(name, mean),
            spread,
            d.Code(str(wanted)) if wanted else "",
        )
        rows.append(d.Row(cells, "bad" if missed and result.finished else ""))
    blocks.append(d.Table(("Metric", "Last value", "Across replicas", "Expected"), rows))
    return blocks + d.more(len(listed) - _ROWS)


def _placement(replicas: Sequence[ReplicaResult]) -> list[d.Block]:
    hosts: dict[str, list[ReplicaResult]] = {}
    for replica in replicas:
        hosts.setdefault(replica.host, []).append(replica)
    rows = []
    for host, its in list(hosts.items())[:_ROWS]:
        gpus = dict.fromkeys(gpu for replica in its for gpu in replica.gpus)
        rows.append(d.Row((host, some([replica.name for replica in its]), some([*gpus]))))
    blocks: list[d.Block] = [d.Table(("Node", "Replicas", "GPUs"), rows, ("Replicas",))]
    blocks += d.more(len(hosts) - _ROWS, "more nodes")
    models = placed_alike(replicas)
    for who, layers in models[:4]:
        rows = [d.Row((d.Code(clip(name, 80)), *rest)) for name, *rest in layer_rows(layers)]
        blocks.append(run_charts.layers_by_device(who, layers))
        blocks.append(d.Table((f"Layer of {who}", "Type", "Device", "Parameters", "Size"), rows))
        blocks += d.more(len(layers) - len(rows), "smaller layers")
    blocks += d.more(len(models) - 4, "other placements")
    shards, hidden = pservers.shard_rows(replicas)
    if shards:
        rows = [d.Row((d.Code(clip(name, 80)), *rest)) for name, *rest in shards]
        blocks.append(d.Table(tuple(head.capitalize() for head in pservers.HEADS), rows))
        blocks += d.more(hidden, "smaller shards")
    return blocks + [d.Paragraph(line) for line in pservers.waits(replicas)]
