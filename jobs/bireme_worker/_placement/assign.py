"""Deciding the device of each part of a model. Nothing here knows a framework."""

from __future__ import annotations

from typing import Hashable, NamedTuple, Sequence

from bireme_worker._placement.rules import (
    CPU,
    PSERVER,
    Name,
    PlacementError,
    Rule,
    first_match,
    review,
)


class Part(NamedTuple):
    """A layer, or a loose tensor of a layer that has children."""

    # From the model down to this part.
    lineage: tuple[Name, ...]
    # The identities of the tensors that move with it.
    tensors: tuple[Hashable, ...]


def assign(
    parts: Sequence[Part], rules: Sequence[Rule], default: str
) -> tuple[list[str], list[str]]:
    """The device of each part, and warnings."""
    warnings = review(rules, [part.lineage for part in parts])
    matched = [first_match(rules, part.lineage) for part in parts]
    asked = [default if rule is None else rules[rule].device for rule in matched]

    def precedence(index: int) -> tuple[bool, bool, int]:
        # The pservers first, and then the CPU: what was put there may be too big for the next.
        rule = matched[index]
        return asked[index] != PSERVER, asked[index] != CPU, len(rules) if rule is None else rule

    devices = list(asked)
    for group in _tied(parts):
        leader = min(group, key=precedence)
        for index in group:
            devices[index] = asked[leader]
            if asked[leader] == PSERVER and not parts[index].lineage[-1].is_table:
                raise PlacementError(
                    f"{parts[leader].lineage[-1].path} cannot go to the pservers: it shares "
                    f"weights with {parts[index].lineage[-1].path}, which needs all of them."
                )
            if asked[index] != asked[leader] and matched[index] is not None:
                warnings.append(
                    f"{parts[index].lineage[-1].path} is on {asked[leader]}, not {asked[index]}: "
                    f"it shares weights with {parts[leader].lineage[-1].path}."
                )
    return devices, warnings


def _tied(parts: Sequence[Part]) -> list[list[int]]:
    """The positions of the parts, grouped so that no tensor belongs to two groups."""
    parent = list(range(len(parts)))

    def root(index: int) -> int:
        while parent[index] != index:
            index = parent[index]
        return index

    holder: dict[Hashable, int] = {}
    for index, part in enumerate(parts):
        for tensor in part.tensors:
            parent[root(index)] = root(holder.setdefault(tensor, index))
    groups: dict[int, list[int]] = {}
    for index in range(len(parts)):
        groups.setdefault(root(index), []).append(index)
    return list(groups.values())
