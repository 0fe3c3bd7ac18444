"""What each piece of text in a job may say."""

import math
import re
from typing import Any, cast, get_args

from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.kinds import Scalar
from bireme_jobs.limits import MAX_VARIABLE_BYTES
from bireme_jobs.spec import PSERVER, Expectation, Framework
from bireme_jobs.units import parse_duration, parse_size
from bireme_jobs.wording import quote, suggest

# An editor's YAML parser turns 3.10 and `no` into a number and a boolean; we keep them as text.
_ANY_TEXT = {"type": ["string", "number", "boolean"]}
_DECIMAL = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"


def _text(text: str) -> str:
    if "\0" in text:
        raise InputError("a NUL character cannot be passed to a process.")
    try:
        size = len(text.encode())
    except UnicodeError:
        raise InputError(f"{quote(text)} is not valid UTF-8 text.") from None
    if size > MAX_VARIABLE_BYTES - 256:
        raise InputError(
            f"this is {size:,} bytes long, and Linux passes under 128 KiB to a process.",
            "Move it into a file.",
        )
    return text


def _line(text: str) -> str:
    if not _text(text).strip():
        raise InputError("this is empty.")
    if re.search("[\x00-\x1f\x7f-\x9f]", text):
        raise InputError(f"{quote(text)} has a control character.")
    return text


def _matching(name: str, pattern: str, rule: str) -> Scalar:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise InputError(f"{quote(text)} cannot be {name}.", rule)
        return _line(text)

    return Scalar(name, parse, {"type": "string", "pattern": f"^{pattern}$"})


def _revision(text: str) -> str:
    if _line(text).startswith("-"):
        raise InputError(f"{quote(text)} begins with a dash, so git would read it as an option.")
    return text


def _boolean(text: str) -> bool:
    if text.lower() in ("true", "yes", "on", "1"):
        return True
    if text.lower() in ("false", "no", "off", "0"):
        return False
    raise InputError(f"expected true or false, not {quote(text)}.")


def number(text: str) -> float:
    if not re.fullmatch(_DECIMAL, text.strip()[:400]) or len(text) > 400:
        hint = None
        if "$" in text:
            hint = "Only the shell expands variables, in commands; use --set here."
        elif re.search("[0-9],[0-9]", text):
            hint = "Write decimals with a point, and thousands with nothing."
        raise InputError(f"expected a number, not {quote(text)}.", hint)
    if not math.isfinite(value := float(text)):
        raise InputError(f"{quote(text)} is too large a number.")
    return value


def whole(least: int, most: int = 10**9) -> Scalar:
    def parse(text: str) -> int:
        value = number(text)
        if not value.is_integer():
            raise InputError(f"expected a whole number, not {quote(text)}.")
        if value < least:
            raise InputError(f"must be at least {least}, not {text}.")
        if value > most:
            raise InputError(f"the limit is {most:,}, and this is {text}.")
        return int(value)

    return Scalar("a whole number", parse, {"type": "integer", "minimum": least, "maximum": most})


def _amount(value: float) -> float:
    if value != 0 and not 0.001 <= value <= 100_000:
        raise InputError(f"must be 0, or from 0.001 to 100000, not {value:g}.")
    return abs(value)


def _cpus(text: str) -> float:
    # Kubernetes counts thousandths of a core.
    return _amount(number(text[:-1]) / 1000 if re.fullmatch("[0-9]+m", text) else number(text))


def _gpus(text: str) -> float:
    if typed := re.fullmatch(r"([A-Za-z][\w-]*):([0-9]+)", text):
        raise InputError(
            f"expected a number, not {quote(text)}.",
            f"Write gpus: {typed[2]} and gpu_type: {typed[1]}.",
        )
    value = _amount(number(text))
    if value > 1 and not value.is_integer():
        raise InputError(
            f"more than one GPU must be a whole number, not {text}.",
            f"Ask for {math.floor(value)} or {math.ceil(value)}.",
        )
    return value


def _resource_name(text: str) -> str:
    name = _line(text).strip().lower()
    keys = {"cpu": "cpus", "gpu": "gpus", "accelerator_type": "gpu_type"}
    key = keys.get(head := name.partition(":")[0], head)
    if key in ("cpus", "gpus", "memory", "gpu_type"):
        raise InputError(
            f"{quote(text)} is not a custom resource.", f"Write {key} directly under resources."
        )
    # Ray names a placement group's share of a resource NAME_group_ID.
    if text in ("bundle", "object_store_memory") or "_group_" in text:
        raise InputError(f"Ray keeps the name {quote(text)} for its own use.")
    return text


def _custom_amount(text: str) -> float:
    value = _amount(number(text))
    if value > 1 and not value.is_integer():
        raise InputError(
            f"Ray takes more than 1 only as a whole number, not {text}.",
            f"Ask for {math.floor(value)} or {math.ceil(value)}.",
        )
    return value


def _time_limit(text: str) -> float:
    if (seconds := parse_duration(text)) <= 0:
        raise InputError("must be longer than 0.", "Leave the key out for its default.")
    return seconds


def _confidence(text: str) -> float:
    value = number(text[:-1]) / 100 if text.endswith("%") else number(text)
    if not 0 < value < 1:
        raise InputError(f"must lie between 0 and 1, not {text}.", "Write it like 0.95.")
    return value


def _framework(text: str) -> str:
    name = text.strip().lower().replace("_", "-")
    if name in get_args(Framework):
        return name
    meant = {"pytorch": "torch", "torchrun": "torch", "tf": "tensorflow", "paddlepaddle": "paddle"}
    raise InputError(
        f"unknown framework {quote(text)}.",
        suggest(meant.get(name, name), get_args(Framework), "frameworks"),
    )


def _regex(text: str) -> str:
    if "\b" in _text(text):
        raise InputError(
            "between double quotes, YAML turned \\b into a backspace.", "Use single quotes."
        )
    if not text:
        raise InputError("the regular expression is empty.")
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"{quote(text)} is not a regular expression: {error}.") from None
    return text


def _metric_regex(text: str) -> str:
    if not re.compile(_regex(text)).groups:
        raise InputError(
            f"{quote(text)} has no group.", r"Put brackets around the number: 'loss: (\S+)'"
        )
    return text


def _device(text: str) -> str:
    name = text.strip().lower()
    if name in ("cpu", "-1"):
        return "cpu"
    if name == PSERVER:
        return PSERVER
    if name in ("gpu", "cuda"):
        return "gpu:0"
    if match := re.fullmatch("(?:(?:gpu|cuda):)?([0-9]{1,6})", name):
        return f"gpu:{int(match[1])}"
    hint = "Write cpu, pserver, or a GPU's number like gpu:0."
    raise InputError(f"{quote(text)} is not a device.", hint)


def _no_framework(text: str) -> str:
    if text.strip().lower() != "none":
        raise InputError(
            f"a role's framework can only be none, not {quote(text)}.",
            "A framework is a key of the whole job: write it at the top level.",
        )
    return "none"


def _port(text: str) -> str:
    if text != "port":
        raise InputError(f"expected port or {{log: REGEX}}, not {quote(text)}.")
    return text


def expectation(metric: str, text: str) -> Expectation:
    match = re.fullmatch(r"(<=|>=|==|!=|<|>)(.+)", text.strip())
    if not match:
        raise InputError(
            f"{quote(text)} is not a comparison.",
            'Write it in quotes, like "< 0.3"; the operators are <, <=, >, >=, == and !=.',
        )
    parse = {"duration": parse_duration, "peak_memory": parse_size}.get(metric, number)
    return Expectation(cast(Any, match[1]), float(parse(match[2].strip())))


TEXT = Scalar("text", _text, _ANY_TEXT)
LINE = Scalar("text", _line, _ANY_TEXT)
REVISION = Scalar("a revision", _revision, _ANY_TEXT)
BOOLEAN = Scalar("true or false", _boolean, {"type": "boolean"})
CPUS = Scalar("a number", _cpus, {"type": ["number", "string"], "minimum": 0})
GPUS = Scalar(
    "a number",
    _gpus,
    {"anyOf": [{"type": "integer", "minimum": 0}, {"type": "number", "minimum": 0, "maximum": 1}]},
)
RESOURCE_NAME = Scalar("a resource's name", _resource_name, _ANY_TEXT)
CUSTOM_AMOUNT = Scalar("a number", _custom_amount, GPUS.json)
SIZE = Scalar("a size", parse_size, {"type": ["string", "integer"]})
DURATION = Scalar("a duration", parse_duration, {"type": ["string", "number"]})
TIME_LIMIT = Scalar("a duration", _time_limit, DURATION.json)
CONFIDENCE = Scalar(
    "a number",
    _confidence,
    {"type": ["number", "string"], "exclusiveMinimum": 0, "exclusiveMaximum": 1},
)
FRAMEWORK = Scalar("a framework", _framework, {"enum": list(get_args(Framework))})
NO_FRAMEWORK = Scalar("none", _no_framework, {"const": "none"})
REGEX = Scalar("a regular expression", _regex, {"type": "string"})
METRIC_REGEX = Scalar("a regular expression", _metric_regex, {"type": "string"})
COMPARISON = Scalar("a comparison", _text, {"type": "string", "pattern": r"^\s*(<|>|==|!=)"})
DEVICE = Scalar("a device", _device, {"type": ["string", "integer"], "minimum": -1})
PORT = Scalar("port or {log: REGEX}", _port, {"const": "port"})
JOB_NAME = Scalar(
    "a name",
    _matching(
        "a job's name",
        r"[^-./\\\s][^/\\]{0,63}",
        "Use at most 64 characters and no slash, and begin with neither a dot nor a dash.",
    ).parse,
    _ANY_TEXT,
)
ROLE_NAME = _matching(
    "a role's name",
    "[A-Za-z][A-Za-z0-9_-]{0,62}",
    "It becomes part of file names and variables: use at most 63 ASCII letters, digits, _ and -, "
    "beginning with a letter.",
)
VARIABLE = _matching(
    "a variable's name",
    "[A-Za-z_][A-Za-z0-9_]{0,254}",
    "Use ASCII letters, digits and _, not beginning with a digit; write NAME: value under env.",
)
GPU_TYPE = _matching(
    "a GPU type", "[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", "Use Ray's name for it, such as A100 or H100."
)


def _secret(text: str) -> str:
    # Whatever stands here may be the secret itself, so it is not repeated.
    try:
        return cast(str, VARIABLE.parse(text))
    except InputError:
        raise InputError(
            "an entry is not a variable's name.",
            "List names only; the values come from your environment.",
        ) from None


SECRET = Scalar("a variable's name", _secret, VARIABLE.json)
