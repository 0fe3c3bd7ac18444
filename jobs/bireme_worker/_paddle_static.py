"""Placement for Paddle's static graphs, where each operation is tagged as it is added."""

from __future__ import annotations

import contextlib
import math
from typing import Any, Iterator, Sequence

import paddle

from bireme_worker import _paddle
from bireme_worker._placement.gpus import Gpus
from bireme_worker._placement.rules import (
    CPU,
    Name,
    PlacementError,
    Rule,
    Rules,
    first_match,
    read_rules,
    review,
)
from bireme_worker._report import Row, report_layers, warn

_MODEL = Name("", ())
_NO_TAGS = (
    f"Paddle {paddle.__version__} builds this graph in PIR, which has no way to keep a layer on "
    "the CPU. Set FLAGS_enable_pir_api=0 in the job's env, or use a dynamic graph and place()."
)


class LayerGuard:
    """`with layer("embedding"):` names the operations built inside it, and places them."""

    def __init__(self, rules: Sequence[Rule], gpus: Gpus) -> None:
        self._rules = rules
        self._gpus = gpus
        self._lineage: tuple[Name, ...] = ()
        self._lineages: list[tuple[Name, ...]] = []
        self._wanted: set[str] = set()
        self._rows: dict[str, Row] = {}
        self._counted = set(_parameters())

    @contextlib.contextmanager
    def __call__(self, name: str, type: str | None = None) -> Iterator[None]:
        if not isinstance(name, str) or not name:
            raise PlacementError(f"a layer's name is a non-empty string, not {name!r}")
        above = self._lineage[-1].path if self._lineage else ""
        with self._inside(Name(f"{above}.{name}" if above else name, (type,) if type else ())):
            yield

    @contextlib.contextmanager
    def _inside(self, name: Name) -> Iterator[None]:
        outer = self._lineage
        if outer:
            self._count()
        self._lineage = (*outer, name)
        self._lineages.append(self._lineage)
        try:
            with paddle.static.device_guard("cpu" if self._device() == CPU else "gpu"):
                yield
            self._count()
        finally:
            self._lineage = outer

    def _device(self) -> str:
        rule = first_match(self._rules, self._lineage)
        wanted = self._gpus.default if rule is None else self._rules[rule].device
        self._wanted.add(wanted)
        return self._gpus.landing(wanted)

    def _count(self) -> None:
        """Put the parameters made since the last count down to the current layer."""
        name = self._lineage[-1]
        path, kind = name.path or "(model)", name.types[0] if name.types else ""
        row = self._rows.get(path, Row(path, kind, self._device(), 0, 0))
        for key, parameter in _parameters().items():
            if key not in self._counted:
                self._counted.add(key)
                elements = math.prod(parameter.shape)
                size = elements * paddle.framework.core.size_of_dtype(parameter.dtype)
                row = row._replace(parameters=row.parameters + elements, bytes=row.bytes + size)
        if name.path or row.parameters:
            self._rows[path] = row

    def _finish(self) -> None:
        for text in review(self._rules, self._lineages):
            warn(text)
        self._gpus.warn_of_missing(self._wanted, _paddle.Paddle.name)
        report_layers(self._rows.values())


@contextlib.contextmanager
def placing(given: Rules | None) -> Iterator[LayerGuard]:
    if paddle.in_dynamic_mode():
        raise PlacementError(
            "static_placement() is for static graphs: call paddle.enable_static() first, "
            "or use place()."
        )
    rules = read_rules(given)
    gpus = Gpus.find(_paddle.gpu_count())
    gpus.check(rules)
    for rule in rules:
        if rule.device not in (CPU, "gpu:0"):
            raise PlacementError(
                f'placement "{rule.pattern}" names {rule.device}, but a static graph runs on '
                'its executor\'s one GPU. Use "cpu" or 0.'
            )
    # PIR, the default from Paddle 3.0, accepts `device_guard` and ignores it.
    if _builds_pir() and any(rule.device == CPU for rule in rules):
        if gpus.landing(gpus.default) != CPU:
            raise PlacementError(_NO_TAGS)
        warn(f"this placement would be refused on a GPU: {_NO_TAGS}")
    guard = LayerGuard(rules, gpus)
    with guard._inside(_MODEL):
        yield guard
    guard._finish()


def _builds_pir() -> bool:
    # Paddle 2.5 and earlier have no PIR.
    return bool(getattr(paddle.framework, "in_pir_mode", bool)())


def _parameters() -> dict[str, Any]:
    block = paddle.static.default_main_program().global_block()
    return {parameter.name: parameter for parameter in block.all_parameters()}
