"""Describes the public surface of whichever Bireme is installed, and compares two descriptions.

A description is `{owner: {member: [trait, ...]}}`, such as
`{"bireme.run()": {"job": ["position 0", "keyword", "required"]}}`. A later release may add owners,
members and traits. "required" is the one trait that it may drop, and may not add.
"""

import dataclasses
import importlib
import inspect
import json
import subprocess
import sys
import typing
from importlib.metadata import entry_points

import typer

REQUIRED = "required"


def breaks(old, new):
    """What would break a program written against `old`, a line each."""
    found = []
    for owner, members in old.items():
        if owner not in new:
            found.append(f"{owner} is gone")
            continue
        for name, traits in members.items():
            if (now := new[owner].get(name)) is None:
                found.append(f"{owner}: {name} is gone")
            elif lost := [trait for trait in traits if trait not in (*now, REQUIRED)]:
                found.append(f"{owner}: {name} has lost {lost}, and has {now}")
        for name, traits in new[owner].items():
            if REQUIRED in traits and REQUIRED not in members.get(name, ()):
                found.append(f"{owner}: {name} is newly required")
    return found


def describe():
    (script,) = entry_points(group="console_scripts", name="bireme")
    names = vars(importlib.import_module(script.module))
    app = next(value for value in names.values() if isinstance(value, typer.Typer))
    schema = subprocess.check_output([sys.executable, "-m", "bireme", "schema"])
    return {
        **of_module(importlib.import_module("bireme")),
        **of_module(importlib.import_module("bireme_worker")),
        **of_command(typer.main.get_command(app), "bireme"),
        **of_schema(json.loads(schema)),
    }


def of_module(module):
    """Its exports, and every type that their arguments and results can hold."""
    exports = {name: getattr(module, name) for name in module.__all__}
    found = {module.__name__: {name: [] for name in exports}}
    for name, value in exports.items():
        if isinstance(value, type):
            _add_class(value, found)
        elif inspect.isfunction(value):
            found[f"{module.__name__}.{name}()"] = _parameters(value)
            _follow(list(_hints(value).values()), found)
    return found


def _hints(value):
    try:
        return typing.get_type_hints(value)
    except NameError:  # some name types that are imported only for mypy
        return value.__annotations__


def _follow(hint, found):
    """Describe the dataclasses within a type hint, and return the literals that it allows."""
    if typing.get_origin(hint) is typing.Literal:
        return [f"may be {value}" for value in typing.get_args(hint)]
    if dataclasses.is_dataclass(hint):
        _add_class(hint, found)
    inner = hint if isinstance(hint, list) else typing.get_args(hint)
    return [literal for item in inner for literal in _follow(item, found)]


def _add_class(kind, found):
    # Known by its name alone, since the modules that define the types are not public.
    if (name := kind.__name__) in found:
        return
    members = found[name] = {}
    if issubclass(kind, Exception):
        members["bases"] = [base.__name__ for base in kind.__mro__[1:-2]]
        if hasattr(kind, "exit_code"):
            members["exit_code"] = [str(kind.exit_code)]
    if inspect.isfunction(kind.__init__):
        found[f"{name}()"] = _parameters(kind)
    if dataclasses.is_dataclass(kind):
        for field in dataclasses.fields(kind):
            if literals := _follow(_hints(kind)[field.name], found):
                found[f"{name}()"][field.name] += literals
    for member, value in inspect.getmembers(kind):
        if member.startswith("_"):
            continue
        if inspect.isfunction(value):
            found[f"{name}.{member}()"] = _parameters(value)
        elif isinstance(value, property):
            members[member] = []
    # A property may become a field.
    members.update({field: [] for field in getattr(kind, "__dataclass_fields__", ())})


def _parameters(function):
    found = {}
    fields = getattr(function, "__dataclass_fields__", {})
    for position, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        kind, default = parameter.kind, parameter.default
        if kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            found[kind.description] = []
            continue
        if name in fields and callable(fields[name].default_factory):
            default = fields[name].default_factory()
        found[name] = [
            *([f"position {position}"] if kind != parameter.KEYWORD_ONLY else []),
            *(["keyword"] if kind != parameter.POSITIONAL_ONLY else []),
            REQUIRED if default is parameter.empty else f"default {_spelled(default)}",
        ]
    return found


def _spelled(default):
    if inspect.isfunction(default):
        return "a function"
    if dataclasses.is_dataclass(default):
        # Without the fields at their defaults, so that the type can gain one.
        changed = [
            f"{field.name}={getattr(default, field.name)!r}"
            for field in dataclasses.fields(default)
            if field.default_factory is dataclasses.MISSING
            and getattr(default, field.name) != field.default
        ]
        return f"{type(default).__name__}({', '.join(changed)})"
    return repr(default)


def of_command(command, path):
    members = {}
    for parameter in command.params:
        traits = [REQUIRED] * parameter.required
        traits += ["many"] * (parameter.multiple or parameter.nargs == -1)
        # None, False and an empty list all mean that it was not given.
        traits += [f"default {parameter.default}"] if parameter.default else []
        if parameter.param_type_name == "argument":
            members[f"argument {sum(name.startswith('argument') for name in members)}"] = traits
            continue
        traits += ["switch" if parameter.is_flag else "takes a value"]
        for spellings in (parameter.opts, parameter.secondary_opts):
            for flag in spellings:
                members[flag] = [*traits, *(f"also {s}" for s in spellings if s != flag)]
    found = {f"$ {path}": members}
    for name, inner in getattr(command, "commands", {}).items():
        found |= of_command(inner, f"{path} {name}")
    return found


def of_schema(schema, path="job file"):
    found = {}
    for form in _forms(schema):
        for key, inner in form.get("properties", {}).items():
            traits = {trait for option in _forms(inner) for trait in _accepted(option)}
            required = [REQUIRED] * (key in form.get("required", ()))
            found.setdefault(path, {})[key] = sorted(traits) + required
            found |= of_schema(inner, f"{path}.{key}")
        if isinstance(inner := form.get("additionalProperties"), dict):
            found |= of_schema(inner, f"{path}.*")
    return found


def _forms(schema):
    return [form for option in schema.get("anyOf", ()) for form in _forms(option)] or [schema]


def _accepted(form):
    types = form.get("type", [])
    values = form.get("enum", [form["const"]] if "const" in form else [])
    return [*([types] if isinstance(types, str) else types), *(f"may be {v}" for v in values)]
