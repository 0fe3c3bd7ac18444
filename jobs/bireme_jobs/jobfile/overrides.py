"""`--set KEY=VALUE`."""

import json
import re
from collections.abc import Mapping, Sequence

from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.kinds import CommandLine, Kind, Record, Scalar, Table
from bireme_jobs.jobfile.scalars import TEXT
from bireme_jobs.jobfile.schema import JOB
from bireme_jobs.jobfile.tree import NULLS, KeyPath, Value
from bireme_jobs.wording import quote, shorten, suggest

# What `set=` takes: {"env.BATCH": 128}, ["env.BATCH=128"] or "env.BATCH=128".
Overrides = Mapping[str, object] | Sequence[str]


def spell_overrides(overrides: Overrides) -> tuple[str, ...]:
    """Each as it would follow `--set`."""
    if isinstance(overrides, Mapping):
        return tuple(f"{key}={spell_value(value)}" for key, value in overrides.items())
    return (overrides,) if isinstance(overrides, str) else tuple(overrides)


def spell_value(value: object) -> str:
    return json.dumps(value) if isinstance(value, bool | list | tuple | dict) else str(value)


def apply(root: Value, overrides: Sequence[str]) -> Value:
    known = _roles(root)
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key.strip():
            raise InputError(
                f"--set {shorten(override)}: expected KEY=VALUE.", "Write it like env.BATCH=128."
            )
        given = Value(text, f"--set {shorten(override)}")
        if key.strip() == "secrets":
            given = Value(text, "--set secrets")
        root = _set(JOB, root, (), tuple(key.strip().split(".")), given)
    for name, role in _roles(root).items():
        # A misspelt role would otherwise be reported as a new one with no command.
        new = known and name not in known and isinstance(role.data, dict)
        if new and "command" not in role.data:
            raise role.error((), f"there is no role {quote(name)}.", suggest(name, known, "roles"))
    return root


def _roles(root: Value) -> dict[str, Value]:
    roles = root.data.get("roles") if isinstance(root.data, dict) else None
    return roles.data if roles and isinstance(roles.data, dict) else {}


def _set(kind: Kind, old: Value | None, path: KeyPath, rest: KeyPath, given: Value) -> Value:
    """A new tree: an anchor's value may stand in several places, and only one is meant."""
    if not rest:
        return _value(kind, given)
    if old is None or old.null:
        old = Value({}, given.where)
    if isinstance(kind, Record):
        name, rest = rest[0], rest[1:]
        if name not in kind.keys:
            raise kind.unknown(name, given, path)
        entries, inner = kind.entries(old, path), kind.keys[name].kind
    elif isinstance(kind, Table):
        # Layer patterns and metrics have dots in their names.
        count = len(rest) if isinstance(kind.item, Scalar) else 1
        name, rest = ".".join(rest[:count]), rest[count:]
        if len(name) > 1 and name[0] == name[-1] and name[0] in "'\"":
            name = name[1:-1]
        kind.key.read(Value(name, given.where), path)
        if not isinstance(old.data, dict):
            raise old.error(path, f"expected a mapping, not {old.shape}.")
        entries, inner = old.data, kind.item
        # A variable may be empty; a role, rule, metric or expectation can only be absent.
        if not rest and given.data in NULLS and inner is not TEXT:
            if name not in entries:
                hint = suggest(name, entries, "entries") if entries else None
                raise given.error(path, f"there is no {quote(name)} to remove.", hint)
            return Value({k: v for k, v in entries.items() if k != name}, given.where)
    else:
        raise given.error(path, "this has no keys inside it.", "Set it as a whole.")
    new = {name: _set(inner, entries.get(name), (*path, name), rest, given)}
    # The first pattern that matches wins, so a new one at the end might never be reached.
    leads = path[2:] == ("placement",) and name not in entries
    return Value(new | entries if leads else entries | new, old.where)


def _value(kind: Kind, given: Value) -> Value:
    """The text as typed, unless the key takes a list or a mapping and this looks like one."""
    text = str(given.data)
    if isinstance(kind, Scalar) or not text.lstrip().startswith(("[", "{")):
        return Value(text, given.where, text in NULLS)
    command = isinstance(kind, CommandLine) or (isinstance(kind, Record) and kind.shorthand)
    # The shell's own `[ -f x ] && ...` and `{ a; b; }`.
    if command and re.match(r"\s*(\[\[?\s+(-|!|\"?\$)|\{\s.*;\s*\})", text):
        return given

    from bireme_jobs.jobfile.syntax import parse

    return parse(text, lambda line: given.where)
