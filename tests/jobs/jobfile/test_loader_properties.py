import contextlib
import json
from dataclasses import replace

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.document import to_document
from bireme_jobs.jobfile.loader import from_document, load, with_overrides
from bireme_jobs.jobfile.schema import JOB, ROLE, json_schema

pytestmark = pytest.mark.slow

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)

texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)
commands = texts.map("run {}".format) | st.lists(texts, max_size=3).map(lambda w: ["run", *w])
envs = st.dictionaries(st.sampled_from(["A", "no", "_b1", "NULL"]), texts, max_size=3)
durations = st.floats(0.001, 1e7) | st.sampled_from(["90s", "1h30m"])
resources = st.fixed_dictionaries(
    {},
    optional={
        "cpus": st.floats(0.001, 64),
        "gpus": st.sampled_from([0, 0.25, 1, 8]),
        "memory": st.integers(2**20, 2**40) | st.just("1.5 GiB"),
    },
)
roles = st.fixed_dictionaries(
    {"command": commands},
    optional={
        "replicas": st.integers(1, 9),
        "env": envs,
        "resources": resources,
        "spread": st.booleans(),
        "ready": st.just("port") | st.just({"log": "^up"}),
        "ready_timeout": durations,
        "placement": st.dictionaries(st.sampled_from(["*", "a.b", "type:E"]), st.just("cpu")),
    },
)
documents = st.fixed_dictionaries(
    {"roles": st.fixed_dictionaries({"trainer": roles}, optional={"ps": roles, "on": roles})},
    optional={
        "env": envs,
        "setup": commands | st.fixed_dictionaries({"command": commands, "inputs": st.just([])}),
        "timeout": durations,
        "expect": st.fixed_dictionaries({"loss": st.floats(-1e9, 1e9).map("< {}".format)}),
    },
)

SAMPLE = b"""\
x-a: &a {command: [run, "a b"], resources: {gpus: 1, memory: 1Gi}}
roles:
  ps: *a
  trainer:
    <<: *a
    depends_on: [ps]
    placement: {"e*": gpu:0}
setup: |
  make
metrics: {loss: 'loss (\\S+)'}
expect: {loss: "< 1"}
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("jobs") / "job.yaml"


@seeded
@given(documents, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_every_spelling_of_a_job_reads_alike(file, document, encoding):
    job = from_document(document, file.parent)
    assert job.env == document.get("env", {})
    for spelled in (document, to_document(job)):
        jsonschema.Draft7Validator(json_schema()).validate(spelled)
        for text in (yaml.safe_dump(spelled, sort_keys=False), json.dumps(spelled, indent="\t")):
            file.write_text(text, encoding)
            assert replace(load(file), file=None) == job


@seeded
@given(documents, texts, st.integers(1, 99))
def test_set_is_an_edit_of_the_file(file, document, text, replicas):
    file.write_text(json.dumps(document))
    overrides = (f"env.A={text}", f"roles.trainer.replicas={replicas}")
    job = load(file, overrides)
    assert with_overrides(load(file), overrides) == job

    document.setdefault("env", {})["A"] = text
    document["roles"]["trainer"]["replicas"] = replicas
    assert replace(job, file=None, overrides=()) == from_document(document, file.parent)


def is_sound(job, file):
    assert from_document(to_document(job), file.parent) == replace(job, file=None, overrides=())


marks = st.sampled_from([*"\t\n :：\xa0{}[],&*!|>'\"%@#-?\\~", "<<", "---", "\\U"]).map(str.encode)
edits = st.tuples(st.integers(0, len(SAMPLE)), st.integers(0, 6), marks | st.binary(max_size=3))


@settings(seeded, max_examples=600)
@given(st.lists(edits, min_size=1, max_size=3))
def test_a_damaged_file_is_read_or_refused_in_one_line(file, edits):
    data = SAMPLE
    for start, length, new in edits:
        data = data[:start] + new + data[start + length :]
    file.write_bytes(data)
    try:
        job = load(file)
    except InputError as error:
        assert str(error).startswith(f"{file}:")
        assert str(error).isprintable()
    else:
        is_sound(job, file)


keys = st.sampled_from(
    [
        *JOB.keys,
        *(f"roles.trainer.{key}" for key in ROLE.keys),
        *(f"roles.ps.resources.{key}" for key in ROLE.keys["resources"].kind.keys),
        *(f"{part}.{key}" for part in ("setup", "bisect") for key in JOB.keys[part].kind.keys),
        *("env.A", "expect.duration", "expect.peak_memory", "metrics.a", "roles.ps", "roles..", ""),
    ]
)
values = st.text(max_size=6) | st.lists(
    st.sampled_from([*"01-.e[]{},:~<(/ ", "1e-99", "999999", "Gi", "h", "ps", "null", "\udcff"]),
    max_size=4,
).map("".join)


@settings(seeded, max_examples=600)
@given(keys, values)
def test_any_set_is_applied_or_refused(file, key, value):
    file.write_bytes(SAMPLE)
    job = None
    with contextlib.suppress(InputError):
        job = load(file, [f"{key}={value}"])
    if job:
        is_sound(job, file)
        assert with_overrides(load(file), job.overrides) == job
