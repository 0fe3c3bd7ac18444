import json

import pytest

from support import ROOT
from support.cli import write_job

JOB = """\
roles:
  trainer:
    command: python train.py
    resources: {memory: 1.5 GiB}
"""


def test_validate_shows_the_job_as_understood(command, tmp_path):
    job = write_job(tmp_path, JOB, "[red] 作业.yaml")
    assert command("validate", job, code=0).stdout == f"{job} is valid: trainer x1\n"
    assert command("validate", job, "--set", "env.V=3.10", "--json", code=0).json == {
        "valid": True,
        "job": {
            "name": "[red] 作业",
            "workdir": str(tmp_path),
            "env": {"V": "3.10"},
            "roles": {"trainer": {"command": "python train.py", "resources": {"memory": "1536Mi"}}},
        },
    }


def test_validate_names_the_fault(command, tmp_path):
    write_job(tmp_path, JOB + "    replcas: 2\n")
    assert command("validate", "job.yaml", "--json", cwd=tmp_path, code=2).json == {
        "error": {
            "message": 'job.yaml:5: roles.trainer: unknown key "replcas".',
            "hint": 'Did you mean "replicas"?',
        }
    }


def test_the_first_job_runs_as_it_is_and_its_expectation_can_fail(bireme, tmp_path):
    job = bireme("init", tmp_path / "new" / "folder", "--json", code=0).json["job"]
    assert bireme.run(job)["metrics"]["loss"] < 0.05
    assert bireme.run(job, "--set", "env.STEPS=2", code=1)["failure"]["kind"] == "expectation"


@pytest.mark.parametrize("name", ["job.yaml", "train.py"])
def test_init_never_overwrites(command, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert f"{name} already exists" in command("init", cwd=tmp_path, code=2).stderr
    assert "not a folder" in command("init", tmp_path / name, code=2).stderr
    assert {p.name: p.read_text() for p in tmp_path.iterdir() if p.is_file()} == {name: "mine"}


def test_schema(command):
    published = json.loads((ROOT / "docs/job.schema.json").read_text())
    assert command("schema", code=0).json == command("schema", "--json", code=0).json == published
