"""Placement rules: reading them, and matching them to layers.

A device is "cpu", "pserver" or "gpu:N" here, with N counted among the replica's own GPUs.
"""

from __future__ import annotations

import difflib
import json
import os
import re
from fnmatch import fnmatchcase
from typing import Iterable, Mapping, NamedTuple, Sequence, Tuple, Union

from bireme_worker._wording import some

Rules = Union[Mapping[str, Union[str, int]], Iterable[Tuple[str, Union[str, int]]]]

CPU, PSERVER = "cpu", "pserver"
_MOST_LISTED = 60


class PlacementError(ValueError):
    """The placement rules are malformed, or do not fit the model or the GPUs."""

    __module__ = "bireme_worker"


class Name(NamedTuple):
    """What a rule can match a layer by."""

    # Dotted; empty for the model itself.
    path: str
    # Its class, then that class's bases.
    types: tuple[str, ...]
    # It is, or has, a weight that can go to the pservers.
    is_table: bool = False


class Rule(NamedTuple):
    pattern: str
    device: str

    def matches(self, name: Name) -> bool:
        if self.pattern.startswith("type:"):
            wanted = self.pattern[len("type:") :].strip()
            return any(fnmatchcase(kind, wanted) for kind in name.types)
        # A name may hold brackets, which a glob reads as a set.
        return name.path == self.pattern or fnmatchcase(name.path, self.pattern)

    def covers(self, lineage: Sequence[Name]) -> bool:
        """Whether it matches a layer or one of its ancestors. Only tables can go to pservers."""
        return (self.device != PSERVER or lineage[-1].is_table) and any(map(self.matches, lineage))


def read_rules(given: Rules | None) -> list[Rule]:
    """The job's rules if it declares any, and otherwise those given."""
    # A mistake in the script's own rules should not wait for the day they are used.
    own = _parse(given or ())
    declared = os.environ.get("BIREME_PLACEMENT")
    if not declared:
        return own
    try:
        pairs = json.loads(declared)
    except ValueError as error:
        raise PlacementError(f"BIREME_PLACEMENT is not JSON: {error}") from None
    return _parse(pairs) or own


def _parse(rules: Rules) -> list[Rule]:
    try:
        pairs = list(rules.items() if isinstance(rules, Mapping) else rules)
    except TypeError:
        pairs = None
    if pairs is None or not all(isinstance(p, (tuple, list)) and len(p) == 2 for p in pairs):
        raise PlacementError(
            f'placement rules map patterns to devices, as in {{"embedding*": "cpu"}}; got {rules!r}'
        )
    for pattern, _ in pairs:
        if not isinstance(pattern, str) or not pattern:
            raise PlacementError(f"a placement pattern is a non-empty string, not {pattern!r}")
    return [Rule(pattern, _device(pattern, device)) for pattern, device in pairs]


def _device(pattern: str, value: object) -> str:
    text = str(value).strip().lower()
    if text in (CPU, "-1"):
        return CPU
    if text == PSERVER:
        return PSERVER
    number = re.fullmatch(r"(?:gpu:)?([0-9]+)", text)
    if number is None:
        raise PlacementError(
            f'placement "{pattern}": {value!r} is not a device. '
            'Use "cpu" or -1, "pserver", or N or "gpu:N" for one of the replica\'s GPUs.'
        )
    return f"gpu:{int(number.group(1))}"


def first_match(rules: Sequence[Rule], lineage: Sequence[Name]) -> int | None:
    return next((position for position, rule in enumerate(rules) if rule.covers(lineage)), None)


def review(rules: Sequence[Rule], lineages: Sequence[Sequence[Name]]) -> list[str]:
    """Refuse rules that match nothing, and return warnings about those that never come first."""
    names = [lineage[-1] for lineage in lineages]
    unmatched = [rule for rule in rules if not any(rule.matches(name) for name in names)]
    if unmatched:
        raise PlacementError(_no_match(unmatched, names))
    for rule in rules:
        if not any(map(rule.covers, lineages)):
            tables = [name.path or "(model)" for name in names if name.is_table]
            raise PlacementError(
                f'placement "{rule.pattern}" matches no table. Only PyTorch\'s nn.Embedding and '
                f"nn.EmbeddingBag can go to pserver, and the model has {some(tables) or 'none'}."
            )
    winners = {first_match(rules, lineage) for lineage in lineages}
    return [
        f'placement "{rule.pattern}" has no effect: earlier rules cover all that it matches. '
        "The first match wins, so put it before them."
        for position, rule in enumerate(rules)
        # A closing catch-all with nothing left to catch is no mistake.
        if position not in winners and rule.pattern != "*"
    ]


def _no_match(rules: Sequence[Rule], names: Sequence[Name]) -> str:
    layers = [name for name in dict.fromkeys(names) if name.path]
    spellings = {name.path for name in layers} | {f"type:{n.types[0]}" for n in names if n.types}
    lines = []
    for rule in rules:
        close = difflib.get_close_matches(rule.pattern, sorted(spellings), n=1)
        hint = f' Did you mean "{close[0]}"?' if close else ""
        lines.append(f'placement "{rule.pattern}" matches no layer.{hint}')
    # Of a big model, show the top of the tree.
    shown = set(sorted(layers, key=lambda name: name.path.count("."))[:_MOST_LISTED])
    listed = [f"{n.path} ({n.types[0]})" if n.types else n.path for n in layers if n in shown]
    if len(layers) > len(shown):
        listed.append(f"and {len(layers) - len(shown)} more")
    # One line, so that the list survives where only an exception's last line is quoted.
    return " ".join([*lines, "The layers are:", ", ".join(listed) or "none"])
