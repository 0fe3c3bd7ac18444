"""Options that are declared once, as the fields of a dataclass.

A field's flag, its keyword argument, its key in a job file and its words in the command that
repeats a bisect all follow from that. Every command imports this, so it stays light.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

Kind = Literal[
    "switch", "text", "regex", "revision", "repository", "path",
    "count", "number", "confidence", "duration",
]  # fmt: skip

# The panels of `--help`, in their order.
PANELS = RANGE, JOB, VERDICT, COST = "Range", "What to run", "What counts", "Cost"


class Option(NamedTuple):
    name: str
    # () if it may be given several times. A switch whose default is None also has --no-NAME.
    default: Any
    kind: Kind
    panel: str
    help: str
    # What `--help` calls its value.
    metavar: str | None = None
    short: str | None = None
    # Whether `resume` takes it too.
    resume: bool = False

    @property
    def several(self) -> bool:
        return isinstance(self.default, tuple)

    @property
    def long(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def flag(self) -> str:
        """As messages spell it."""
        return self.short or self.long

    @property
    def negation(self) -> str | None:
        return f"--no{self.long[1:]}" if self.kind == "switch" and self.default is None else None


def option(
    default: Any,
    kind: Kind,
    panel: str,
    help: str,
    metavar: str | None = None,
    *,
    short: str | None = None,
    resume: bool = False,
) -> Any:
    declared = Option("", default, kind, panel, help, metavar, short, resume)
    return dataclasses.field(default=default, metadata={"option": declared})


def options_of(*kinds: Any) -> dict[str, Option]:
    """Those that some dataclasses declare, by name."""
    fields = (field for kind in kinds for field in dataclasses.fields(kind) if field.metadata)
    return {field.name: field.metadata["option"]._replace(name=field.name) for field in fields}


def option_words(values: object) -> Iterator[str]:
    """A dataclass's options as they stand on a command line."""
    from bireme_jobs.units import format_duration

    spellings: dict[Kind, Any] = {"duration": format_duration, "number": "{:g}".format}
    for name, declared in options_of(values).items():
        if (value := getattr(values, name)) is None:
            continue
        if declared.kind != "switch":
            for item in value if declared.several else (value,):
                yield from (declared.flag, spellings.get(declared.kind, str)(item))
        elif word := declared.flag if value else declared.negation:
            yield word
