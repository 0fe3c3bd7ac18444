"""Every key of a job file."""

from dataclasses import replace

from bireme_jobs.errors import InputError
from bireme_jobs.jobfile import scalars as s
from bireme_jobs.jobfile.kinds import CommandLine, Json, Key, Record, Scalar, Several, Table
from bireme_jobs.jobfile.patterns import Patterns
from bireme_jobs.jobfile.tree import KeyPath, Value
from bireme_jobs.limits import MAX_REPLICAS, MAX_STALENESS
from bireme_jobs.options import Kind, Option, options_of
from bireme_jobs.spec import BisectDefaults

_COMMAND = Key(
    CommandLine(s.TEXT), "A string goes to the shell; a list is run as it is.", required=True
)
_ENV = Table(s.VARIABLE, s.TEXT, "{BATCH: 64}")

_RESOURCES = Record(
    {
        "cpus": Key(s.CPUS, "Cores to reserve. Thread counts follow it."),
        "gpus": Key(s.GPUS, "A whole number of GPUs, or a fraction of one."),
        "memory": Key(s.SIZE, "Memory to reserve, such as 15Gi."),
        "gpu_type": Key(s.GPU_TYPE, "Ray's name for the kind of GPU, such as A100."),
        "custom": Key(
            Table(s.RESOURCE_NAME, s.CUSTOM_AMOUNT, "{TPU: 4}"),
            "Ray's custom resources: a name to an amount, such as {TPU: 4}.",
        ),
    }
)


class _Ready(Record):
    """`port`, or {log: REGEX}."""

    def entries(self, value: Value, path: KeyPath) -> dict[str, Value]:
        if isinstance(value.data, dict) or value.null:
            return super().entries(value, path)
        s.PORT.read(value, path)
        return {}

    def schema(self) -> Json:
        return {"anyOf": [s.PORT.json, super().schema()]}


_SETUP = Record(
    {
        "command": _COMMAND,
        "env": Key(_ENV, "Variables for setup."),
        "inputs": Key(
            Several(s.LINE),
            "Globs of the files that it depends on. Default: all that git would not ignore.",
        ),
        "timeout": Key(s.TIME_LIMIT, "How long setup may take."),
        "resources": Key(_RESOURCES, "What setup reserves on each node."),
        "incremental": Key(
            s.BOOLEAN, "Whether a commit's build starts from what the last build left."
        ),
        "share": Key(s.BOOLEAN, "Build on one node, and copy the result to the others."),
    },
    shorthand="command",
)

_NOT_FOR_A_ROLE = {
    "resources": "A role's setup gets what one of the role's replicas reserves.",
    "share": "Only the job's setup can be shared; a role's is built on each of its nodes.",
}


class _RoleSetup(Record):
    def unknown(self, name: str, value: Value, path: KeyPath) -> InputError:
        if name in _NOT_FOR_A_ROLE:
            return value.error(path, f'a role\'s setup has no "{name}".', _NOT_FOR_A_ROLE[name])
        return super().unknown(name, value, path)

    def _below(self, name: str) -> None:
        """A stray `timeout` or `inputs` is more likely meant for the job, or for its setup."""


_ROLE_SETUP = _RoleSetup(
    {name: key for name, key in _SETUP.keys.items() if name not in _NOT_FOR_A_ROLE},
    shorthand="command",
)

ROLE = Record(
    {
        "command": _COMMAND,
        "replicas": Key(s.whole(1, MAX_REPLICAS), "How many processes run it. Default: 1."),
        "env": Key(_ENV, "Variables for this role. They win over the job's."),
        "resources": Key(_RESOURCES, "What each replica reserves."),
        "spread": Key(s.BOOLEAN, "One replica a node. Default: packed."),
        "service": Key(
            s.BOOLEAN, "Runs until the others finish. The default for pserver, ps and scheduler."
        ),
        "depends_on": Key(
            Several(s.ROLE_NAME, commas=True), "Roles that must be ready before this one starts."
        ),
        "ready": Key(
            _Ready({"log": Key(s.REGEX, "Ready once a line of its log matches.")}),
            "When this role is ready: port (the default) or {log: REGEX}.",
        ),
        "ready_timeout": Key(s.TIME_LIMIT, "How long others wait for it. Default: 10m."),
        "placement": Key(
            Table(s.LINE, s.DEVICE, '{"embedding*": cpu}'),
            "A glob on layer names, or type:CLASS, to cpu, pserver or gpu:N. The first match wins.",
        ),
        "staleness": Key(
            s.whole(0, MAX_STALENESS),
            "How many of the latest steps the rows from pservers may lack. Default: 0.",
        ),
        "framework": Key(s.NO_FRAMEWORK, "none keeps a side process out of every rendezvous."),
        "max_restarts": Key(s.whole(0), "How often each replica restarts alone. Default: 0."),
        "restart_delay": Key(s.DURATION, "Before its first restart. Default: the job's."),
        "stop_grace": Key(s.DURATION, "From SIGTERM to SIGKILL. Default: the job's."),
        "setup": Key(_ROLE_SETUP, "In place of the job's. Runs only on this role's nodes."),
        "workdir": Key(
            s.LINE, "Where its commands run, relative to this file. Default: the job's."
        ),
        "env_file": Key(Several(s.LINE), "Files of NAME=VALUE lines, read after the job's."),
    },
    outer=(
        "secrets",
        "timeout",
        "stall_timeout",
        "metrics",
        "expect",
        "fail_if",
    ),
)

_OPTION_KINDS: dict[Kind, Scalar] = {
    "switch": s.BOOLEAN,
    "text": s.LINE,
    "regex": s.REGEX,
    "revision": s.REVISION,
    "repository": replace(s.REVISION, name="a path or URL"),
    "path": s.LINE,
    "count": s.whole(1),
    "number": Scalar("a number", s.number, {"type": "number"}),
    "confidence": s.CONFIDENCE,
    "duration": s.TIME_LIMIT,
}


def _option_key(option: Option) -> Key:
    scalar = _OPTION_KINDS[option.kind]
    return Key(Several(scalar) if option.several else scalar, option.help)


_BISECT = Record({name: _option_key(option) for name, option in options_of(BisectDefaults).items()})

JOB = Record(
    {
        "name": Key(s.JOB_NAME, "Default: the file's name without its suffix."),
        "framework": Key(s.FRAMEWORK, "Adds the variables that this framework reads."),
        "workdir": Key(s.LINE, "Where commands run, relative to this file. Default: its folder."),
        "roles": Key(
            Table(s.ROLE_NAME, ROLE, "{trainer: {command: python train.py}}", extensions=True),
            "A job has at least one role, each with a command.",
            required=True,
        ),
        "setup": Key(_SETUP, "Runs once a node, before the replicas, and is cached."),
        "env": Key(_ENV, "Variables for every replica."),
        "env_file": Key(
            Several(s.LINE), "Files of NAME=VALUE lines, relative to this file. env wins over them."
        ),
        "secrets": Key(
            Several(s.SECRET, commas=True),
            "Names of variables to take from env_file or your environment, and never store.",
        ),
        "timeout": Key(s.TIME_LIMIT, "How long the job may run, setup left out."),
        "stall_timeout": Key(s.TIME_LIMIT, "Fail when no trainer prints for this long."),
        "stop_grace": Key(
            s.DURATION, "From SIGTERM to SIGKILL. Default: 5s, and longer for one that is saving."
        ),
        "max_restarts": Key(s.whole(0), "How often a failed job starts again. Default: 0."),
        "restart_delay": Key(s.DURATION, "Before the first restart; it then doubles. Default: 0."),
        "metrics": Key(
            Table(s.LINE, s.METRIC_REGEX, r"{loss: 'loss: (\S+)'}"),
            "A name to a regular expression whose first group is the number.",
        ),
        "expect": Key(
            Table(s.LINE, s.COMPARISON, '{loss: "< 0.3"}'),
            'A metric to a comparison such as "< 0.3".',
        ),
        "fail_if": Key(
            Table(s.LINE, s.COMPARISON, '{loss: "> 10"}'),
            "A metric to a comparison that ends the run as soon as it holds. So does NaN.",
        ),
        "failure_patterns": Key(
            Patterns(),
            "A file of your own forms of error, relative to this one, or a list of them.",
        ),
        "bisect": Key(_BISECT, "Defaults for the flags of `bireme bisect`."),
    }
)


def json_schema() -> Json:
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Bireme job"} | (
        JOB.schema()
    )
