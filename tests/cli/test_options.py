"""A bisect's flags, keywords, job keys and repeat command agree, option by option."""

import dataclasses
import inspect
import pydoc
import shlex
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import bireme
from bireme.main import app
from bireme_bisect.bisection.command_line import command_line
from bireme_bisect.bisection.options import OPTIONS, Options
from bireme_jobs.jobfile.document import to_document
from bireme_jobs.jobfile.loader import from_document
from bireme_jobs.jobfile.schema import json_schema

# For each kind, a value as it is typed and as it is held.
SAMPLES = {
    "text": ("a b", "a b"),
    "regex": ("a.*", "a.*"),
    "revision": ("v1", "v1"),
    "repository": ("/a/b", "/a/b"),
    "path": ("/a/b", "/a/b"),
    "count": ("3", 3),
    "number": ("0.5", 0.5),
    "confidence": ("0.9999999", 0.9999999),
    "duration": ("10m", 600.0),
    "switch": (True, True),
}
JOB_KEYS = json_schema()["properties"]["bisect"]["properties"]


class Reached(Exception):
    """What a bisect would have been made of."""


@pytest.fixture(autouse=True)
def no_bisect(monkeypatch):
    def create(job, options, *, job_words, **_):
        raise Reached(job, options, job_words)

    monkeypatch.setattr("bireme_bisect.bisection.start.create", create)


def from_flags(*words):
    reached = CliRunner().invoke(app, ["bisect", *words]).exception
    assert isinstance(reached, Reached), reached
    return reached.args


def from_keywords(**keywords):
    with pytest.raises(Reached) as reached:
        bireme.bisect(command=["true"], **{"setup": "make", **keywords})
    return reached.value.args


@pytest.mark.parametrize("option", OPTIONS.values(), ids=OPTIONS)
def test_every_way_of_giving_an_option_means_the_same(option):
    typed, held = ("torch", "torch") if option.name == "framework" else SAMPLES[option.kind]
    words = [option.long] if option.kind == "switch" else [option.long, typed]
    job, options, job_words = made = from_flags("--setup", "make", *words, "--", "true")
    assert made != from_keywords()
    assert made == from_keywords(**{option.name: held})
    if option.several or option.kind == "duration":
        assert made == from_keywords(**{option.name: [Path(typed)] if option.several else typed})

    repeat = shlex.split(command_line(options, None, job_words))
    budget = option.name in ("max_runs", "max_time")
    assert from_flags(*repeat[2:]) == (from_keywords() if budget else made)

    if option.name in JOB_KEYS:
        job = from_document({**to_document(job), "bisect": {option.name: typed}}, Path())
        assert Options(**dataclasses.asdict(job.bisect)) == options
        assert from_document(to_document(job), Path()) == job


@pytest.mark.parametrize(
    "option", [o for o in OPTIONS.values() if o.negation], ids=lambda o: o.name
)
def test_a_switch_that_is_turned_off_is_repeated_so(option):
    _, options, job_words = made = from_flags("--setup", "make", option.negation, "--", "true")
    assert made == from_keywords(**{option.name: False})
    assert option.negation in shlex.split(command_line(options, None, job_words))


@pytest.mark.parametrize(
    ("command", "function"), [("bisect", bireme.bisect), ("resume", bireme.resume_bisect)]
)
def test_each_flag_is_a_keyword(command, function):
    parameters = typer.main.get_command(app).commands[command].params
    flags = {p.opts[0].lstrip("-").replace("-", "_") for p in parameters} - {"json", "identity"}
    assert flags == inspect.signature(function).parameters.keys() - {"progress", "id"}
    assert all(f"{name}: " in pydoc.render_doc(function) for name in flags)
    with pytest.raises(TypeError, match="unexpected keyword argument 'max_run'"):
        function("x", max_run=3)


def test_the_job_file_has_a_key_for_each_default():
    assert list(JOB_KEYS) == [field.name for field in dataclasses.fields(bireme.BisectDefaults)]
