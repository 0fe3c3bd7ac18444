"""All that a release offered to programs is still offered."""

import shutil
import subprocess
import sys
import types
from dataclasses import field, make_dataclass
from pathlib import Path
from typing import Literal

import pytest
import typer
import yaml

from compat import RELEASES, surface, tour


def assert_compatible(part, today):
    assert RELEASES
    broken = [
        f"since {release.name}: {line}"
        for release in RELEASES
        for line in surface.breaks(yaml.safe_load((release / part).read_text()), today)
    ]
    assert not broken, "\n".join(broken)


def test_names_signatures_fields_flags_and_job_keys_stay():
    assert_compatible("surface.yaml", surface.describe())


def test_exit_codes_json_keys_and_variables_stay(fresh_bireme, tmp_path):
    assert_compatible("tour.yaml", tour.describe(fresh_bireme, tmp_path))


def test_a_users_program_still_runs(bireme, tmp_path):
    tour.make_repository(tmp_path)
    # A copy, so that the modules beside it cannot be imported.
    program = [
        sys.executable,
        shutil.copy(Path(__file__).with_name("program.py"), tmp_path / ".git"),
    ]
    done = subprocess.run(program, cwd=tmp_path, env=bireme.env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr


def exporting(**names):
    return surface.of_module(types.SimpleNamespace(__name__="m", __all__=list(names), **names))


def function(parameters):
    return exporting(f=eval(f"lambda {parameters}: None"))


def nested(*fields, **members):
    """The type is not exported: it is only what a public function's result holds."""
    inner = make_dataclass("Inner", fields, namespace=members)

    def f() -> make_dataclass("Outer", [("items", tuple[inner, ...] | None)]): ...

    return exporting(f=f)


def error(base, exit_code):
    return exporting(Bad=type("Bad", (base,), {"exit_code": exit_code}))


def command(*flags, default=20, argument="last"):
    def main(id: str = typer.Argument(argument), n: int = typer.Option(default, *flags)): ...

    app = typer.Typer()
    app.command()(main)
    return surface.of_command(typer.main.get_command(app), "main")


def job(required=(), **keys):
    role = {"properties": {k: {"type": v} for k, v in keys.items()}, "required": required}
    return surface.of_schema({"properties": {"roles": {"additionalProperties": role}}})


def printed(value):
    tour.add_keys({"runs": [value]}, "list", found := {})
    return found


A, B = ("a", int, 1), ("b", int, 2)
BREAKS = {
    "m: f is gone": (function(""), exporting(g=lambda: None)),
    "b is gone": (function("a, b=1"), function("a, c=1")),
    "a has lost ['position 0']": (function("a, b"), function("b, a")),
    "b has lost ['position 1']": (function("a, b"), function("a, *, b")),
    "a has lost ['keyword']": (function("a"), function("a, /")),
    "a has lost ['default 1']": (function("a=1"), function("a=2")),
    "a is newly required": (function("a=1"), function("a")),
    "b is newly required": (function("a"), function("a, *, b")),
    "Inner: b is gone": (nested(A, B), nested(A)),
    "Inner(): a has lost ['position 0']": (nested(A, B), nested(B, A)),
    "a has lost ['default []']": tuple(
        nested(("a", object, field(default_factory=kind))) for kind in (list, dict)
    ),
    "a has lost ['may be y']": (nested(("a", Literal["x", "y"])), nested(("a", Literal["x"]))),
    "Inner: name is gone": (nested(name=property()), nested()),
    "Inner.short() is gone": (nested(short=lambda self: None), nested()),
    "bases has lost ['ValueError']": (error(ValueError, 2), error(Exception, 2)),
    "exit_code has lost ['2']": (error(Exception, 2), error(Exception, 3)),
    "-n is gone": (command("--limit", "-n"), command("--limit")),
    "--limit has lost ['default 20']": (command("--limit"), command("--limit", default=5)),
    "argument 0 is newly required": (command(), command(argument=...)),
    "roles.*: cpus is gone": (job(cpus="number", gpus="number"), job(gpus="number")),
    "cpus has lost ['string']": (job(cpus=["number", "string"]), job(cpus="number")),
    "cpus is newly required": (job(cpus="number"), job(["cpus"], cpus="number")),
    "list .runs: id is gone": (printed({"id": None}), printed({"identity": None})),
    "id has lost ['string']": (printed({"id": "7"}), printed({"id": 7})),
}
ADDITIONS = [
    (function("a, *, b=1"), function("a=0, c=2, b=1, **more")),
    (function(""), exporting(f=lambda: None, g=lambda a: None)),
    (nested(A), nested(A, B, name=property())),
    (nested(A, b=property()), nested(A, B)),
    (error(Exception, 2), error(ValueError, 2)),
    (command("--limit", argument=...), command("--limit", "-n")),
    (job(cpus="number"), job(cpus=["number", "string"], gpus="number")),
    (printed({"id": None}), printed({"id": "7", "name": "x"})),
]


@pytest.mark.parametrize("expected", BREAKS)
def test_the_comparison_catches_a_break(expected):
    assert expected in "\n".join(surface.breaks(*BREAKS[expected]))


@pytest.mark.parametrize(("old", "new"), ADDITIONS)
def test_the_comparison_lets_an_addition_pass(old, new):
    assert old != new
    assert surface.breaks(old, new) == []
