import dataclasses
import json
import re

import jsonschema
import pytest
import yaml

from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.kinds import Record, Table
from bireme_jobs.jobfile.loader import from_document, load
from bireme_jobs.jobfile.schema import JOB, json_schema
from bireme_jobs.spec import BisectDefaults, JobSpec, Resources, Role, Setup
from support import ROOT

MANUAL = (ROOT / "docs/job-file.md").read_text()
CONFIGS = sorted((ROOT / "configs").rglob("*.yaml"))
validator = jsonschema.Draft7Validator(json_schema())


def keys_of(kind):
    if isinstance(kind, Table):
        return keys_of(kind.item)
    if isinstance(kind, Record):
        return set(kind.keys).union(*(keys_of(key.kind) for key in kind.keys.values()))
    return set()


def test_the_published_schema_is_current():
    validator.check_schema(json_schema())
    published = json.loads((ROOT / "docs/job.schema.json").read_text())
    assert published == json_schema(), "Run: bireme schema > docs/job.schema.json"


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_configs_suit_both_the_schema_and_the_loader(path):
    validator.validate(yaml.safe_load(path.read_text()))
    assert load(path).roles


def test_the_manuals_examples_are_jobs():
    examples = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
    assert examples
    for example in map(yaml.safe_load, examples):
        validator.validate(example)
        from_document(example, ROOT)


@pytest.mark.parametrize(
    "role",
    [
        {},
        {"command": "x", "replcas": 2},
        {"command": "x", "replicas": 0},
        {"command": "x", "ready": "log"},
        {"command": "x", "env": {"A B": 1}},
        {"command": "x", "resources": {"gpus": 1.5}},
    ],
)
def test_an_editor_flags_what_the_loader_refuses(role):
    assert not validator.is_valid({"roles": {"a": role}})
    with pytest.raises(InputError):
        from_document({"roles": {"a": role}}, ROOT)


def test_every_field_has_a_key_and_every_key_is_in_the_manual():
    types = (JobSpec, Role, Resources, Setup, BisectDefaults)
    fields = {field.name for kind in types for field in dataclasses.fields(kind)}
    fields.remove("env_file_values")
    assert fields ^ keys_of(JOB) == {"file", "overrides", "words", "ready_log", "ready", "log"}
    assert [key for key in keys_of(JOB) if not re.search(f"`{{?{key}[`:]", MANUAL)] == []
