"""`framework: none` hides a role from every framework."""

from pathlib import Path
from typing import get_args

import pytest

from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.loader import from_document
from bireme_jobs.plan import Amounts, Bundle, Grant
from bireme_jobs.scheduling import planning
from bireme_jobs.spec import Framework


def variables(framework, **side):
    roles = {"pserver": {"command": "p"}, "worker": {"command": "t", "replicas": 2}}
    roles |= {"scheduler": {"command": "s"}} if framework == "mindspore" else {}
    job = from_document({"framework": framework, "roles": side | roles}, Path("/"))
    seats = [(name, index) for name in roles | side for index in range(job.roles[name].replicas)]
    bundle = Bundle(tuple(seats), Amounts())
    grant = Grant("10.0.0.1", "eth0", (), tuple(range(planning.ports_needed(job, bundle))), 1)
    plan = planning.make_plan(job, [bundle], [grant], keep_callers_gpus=True)
    return {replica.name: {**replica.defaults, **replica.env} for replica in plan.replicas}


@pytest.mark.parametrize("service", [False, True])
@pytest.mark.parametrize("framework", get_args(Framework))
def test_the_others_get_what_they_would_without_it(framework, service):
    found = variables(framework, board={"command": "b", "framework": "none", "service": service})
    assert all(name.startswith(("BIREME_", "OMP_")) for name in found["board.0"])
    assert "BIREME_RPC_RANK" not in found.pop("board.0")
    for env in found.values():
        del env["BIREME_ENDPOINTS_BOARD"]
    assert found == variables(framework)


@pytest.mark.parametrize(
    ("value", "words"), [("torch", "can only be none"), ("none", "no trainer")]
)
def test_what_cannot_be_meant_is_refused(value, words):
    job = {"framework": "torch", "roles": {"t": {"command": "t", "framework": value}}}
    with pytest.raises(InputError, match=words):
        from_document(job, Path("/"))
