"""Short ways to write jobs and nodes, for tests of scheduling."""

from pathlib import Path

from bireme_jobs.jobfile.loader import from_document
from bireme_jobs.plan import Amounts, Node

GI = 2**30


def role(replicas=1, spread=False, **resources):
    return {"command": "x", "replicas": replicas, "spread": spread, "resources": resources}


def job(setup=None, framework=None, **roles):
    setup = setup and {"command": "x", "resources": setup}
    return from_document({"roles": roles, "setup": setup, "framework": framework}, Path())


def node(cpus=8, gpus=0, memory=16, free=None, kind=None, **custom):
    total = Amounts(cpus, gpus, memory * GI, custom)
    return Node("id", "host", total, free or total, (kind,) if kind else ())
