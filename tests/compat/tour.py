"""Gives every command once, and describes what came of it in the form of `surface.py`.

That is each exit code, the keys of the JSON that was printed or stored, and replicas' variables.
Releases are compared by what this gave when they were recorded, so add steps and change none.
"""

import json
import os
import re
import subprocess
from pathlib import Path

from support.cli import wait_until, write_job

# BIREME_HOME is only inherited, and BIREME_GUARD_* are between two parts of Bireme.
_ALWAYS_SET = re.compile(r"BIREME_(?!HOME|GUARD_)|CUDA_VISIBLE_DEVICES|\w+_NUM_THREADS")
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array"}
_SERVERS = {"torch": "pserver", "paddle": "pserver", "paddle-v2": "pserver"}
_SERVERS |= {"mindspore": "scheduler", "tensorflow": "ps"}

# No key is left at its default, so that none can be lost unseen.
FULL_JOB = {
    "name": "full",
    "framework": "torch",
    "setup": {
        "command": "echo built",
        "env": {"LEVEL": 2},
        "inputs": ["job.yaml"],
        "timeout": "10m",
        "resources": {"cpus": 1},
        "incremental": False,
        "share": True,
    },
    "env": {"N": 1},
    "secrets": ["TOKEN"],
    "timeout": "1h",
    "stall_timeout": "30m",
    "stop_grace": "7s",
    "max_restarts": 1,
    "metrics": {"loss": r"loss (\S+)"},
    "expect": {"loss": "< 5"},
    "bisect": {"confidence": 0.9},
    "roles": {
        "pserver": {
            "command": "echo listening; exec sleep 600",
            "ready": {"log": "listening"},
            "ready_timeout": "9m",
            "spread": True,
        },
        "trainer": {
            "command": ["/bin/sh", "-c", "env > $BIREME_OUTPUT/env; echo step 1 loss $N"],
            "env": {"KIND": "dense"},
            "depends_on": ["pserver"],
            "resources": {"cpus": 1, "gpus": 1, "memory": "16Mi"},
            "placement": {"table*": "cpu"},
        },
    },
}


def make_repository(folder):
    """Sixteen commits, of which the eleventh breaks check.sh. Their hashes are always the same."""
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    for who in ("GIT_AUTHOR", "GIT_COMMITTER"):
        env |= {f"{who}_NAME": "Ada", f"{who}_EMAIL": "ada@example.com"}
        env[f"{who}_DATE"] = "2024-01-01T00:00:00Z"

    def git(*words):
        return subprocess.check_output(["git", *words], cwd=folder, env=env, text=True)

    folder.mkdir(parents=True, exist_ok=True)
    git("init", "--quiet", "--initial-branch=main", "--object-format=sha1")
    for number in range(16):
        changed = "broken" if number == 10 else "notes"
        (folder / changed).write_text(f"{number}\n")
        git("add", changed)
        git("commit", "--quiet", "--message", f"Change {number}")
    (folder / "check.sh").write_text('test ! -e broken || { echo "ValueError: $1"; exit 1; }\n')
    return git("rev-list", "--reverse", "main").split()


def add_keys(value, owner, found):
    if isinstance(value, list):
        for item in value:
            add_keys(item, owner, found)
    elif isinstance(value, dict):
        for key, item in value.items():
            traits = found.setdefault(owner, {}).setdefault(key, [])
            if item is not None and (kind := _TYPES.get(type(item), "object")) not in traits:
                traits.append(kind)
            add_keys(item, f"{owner} .{key}", found)


def _add_files(folder, kind, found):
    for path in sorted(Path(folder).glob("*.json*")):
        text = path.read_text()
        for record in map(json.loads, text.splitlines() if path.suffix == ".jsonl" else [text]):
            tag = record.get("event") or record.get("record")
            add_keys(record, f"{path.name} of a {kind}" + (f" ({tag})" if tag else ""), found)


def _add_variables(bireme, folder, found):
    for framework, server in [*_SERVERS.items(), ("paddle", None)]:
        role = {"command": "true", "resources": {"cpus": 1}}
        roles = {"worker": {**role, "replicas": 2, "resources": {"cpus": 1, "gpus": 1}}}
        roles |= {server: role} if server else {}
        job = write_job(folder, {"framework": framework, "roles": roles})
        # The last of each role, as its numbers are the least likely to be right by chance.
        for replica in bireme.run(job, "--dry-run")["replicas"]:
            owner = f"variables of a {framework} {replica['role']}" + ("" if server else ", alone")
            found[owner] = {
                name: [re.sub(r"\d{4,5}", "PORT", value)] for name, value in replica["env"].items()
            }


def describe(bireme, folder):
    """`bireme` has no cluster up yet, and `folder` is empty."""
    found = {"exit codes": {}}
    project = folder / "project"
    make_repository(project)
    job = write_job(project, FULL_JOB)
    bireme.env["TOKEN"] = "open sesame"

    def step(title, *words):
        done = bireme(*words, cwd=project)
        found["exit codes"][title] = [str(done.returncode)]
        add_keys(done.json, title, found)
        return done.json

    def ask(title, *words):
        return step(title, *words, "--json")

    ask("cluster status, down", "cluster", "status")
    ask("cluster up", "cluster", "up", "--cpus", 4, "--gpus", 2, "--idle", "20m")
    ask("cluster status", "cluster", "status")
    ask("doctor", "doctor")
    ask("init", "init", folder / "new")
    ask("validate", "validate", job)
    ask("a missing file", "validate", "missing.yaml")
    ask("an unknown flag", "list", "--no-such-flag")
    ask("a job too large", "run", job, "--set", "roles.trainer.resources.cpus=99")
    ask("run --dry-run", "run", job, "--dry-run")
    _add_variables(bireme, folder / "frameworks", found)

    run = ask("run", "run", job, "--commit", "main")
    lines = Path(run["folder"], "output", "env").read_text().splitlines()
    names = sorted(line.partition("=")[0] for line in lines if _ALWAYS_SET.match(line))
    found["variables of a running replica"] = {name: [] for name in names}
    _add_files(run["folder"], "run", found)
    ask("logs", "logs", run["id"])
    ask("report", "report", run["id"], "--html", folder / "report.html")

    crash = write_job(folder, {"roles": {"t": {"command": "python -c 'print(\"step 1\"); 1/0'"}}})
    run = ask("run, failed", "run", crash)
    ask("status of a run", "status", run["id"])
    ask("diagnose", "diagnose", run["failure"]["log"])

    sleeper = write_job(folder, {"roles": {"t": {"command": "echo up; exec sleep 600"}}})
    going = bireme.start("run", sleeper, "--json")
    wait_until(lambda: bireme("logs", "last").stdout.endswith("up\n"))
    ask("stop", "stop", "last")
    found["exit codes"]["run, stopped"] = [str(bireme.finish(going).returncode)]
    ask("run --detach", "run", crash, "--detach")

    ends = ("--good", "main~15", "--bad", "main", "--deterministic", "--verify-revert")
    command = ("--pin", "check.sh", "--", "/bin/sh", "check.sh", "too deep")
    bisect = step("bisect, cut short", "bisect", "--json", "--max-runs", 3, *ends, *command)
    ask("resume of a bisect", "resume", bisect["id"], "--max-runs", 20)
    ask("status of a bisect", "status", bisect["id"])
    _add_files(bisect["folder"], "bisect", found)

    limit = {"roles": {"t": {"command": "echo loss $N; test $N -lt 5"}}}
    limit = write_job(folder / "limit", {**limit, "metrics": FULL_JOB["metrics"]})
    ask("bisect --over", "bisect", "--job", limit, "--over", "env.N=4,5", "--deterministic")
    sweep = ask("sweep", "sweep", limit, "--over", "env.N=1,9")
    ask("resume of a sweep", "resume", sweep["id"])
    ask("status of a sweep", "status", sweep["id"])
    _add_files(sweep["folder"], "sweep", found)

    ask("list", "list")
    ask("rm", "rm", sweep["id"])
    ask("cluster down", "cluster", "down")
    return found
