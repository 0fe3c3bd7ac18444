"""Scales, axes and marks. Across is in percent and down in pixels, so text never shrinks."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from bireme.views.reports.document import Shape

COLOURS = 8
# Beyond this, a difference of two values overflows.
_LARGEST = 1e300


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    log: bool = False

    @staticmethod
    def of(values: Iterable[float], *, may_be_log: bool = False) -> "Scale":
        finite = [max(-_LARGEST, min(v, _LARGEST)) for v in values if math.isfinite(v)] or [0.0]
        low, high = min(finite), max(finite)
        if high - low <= max(abs(high) * 1e-9, 1e-300):
            room = max(abs(high) / 10, 1e-300) if high else 1.0
            return Scale(low - room, high + room)
        return Scale(low, high, may_be_log and low > 0 and high > 1000 * low)

    def share(self, value: float) -> float:
        value = max(self.low, min(value, self.high))
        if self.log:
            return (math.log(value) - math.log(self.low)) / (
                math.log(self.high) - math.log(self.low)
            )
        return (value - self.low) / (self.high - self.low)

    def ticks(self, most: int = 5, *, whole: bool = False) -> list[float]:
        if self.log:
            powers = range(math.ceil(math.log10(self.low)), math.floor(math.log10(self.high)) + 1)
            return [10.0**power for power in powers[:: math.ceil(len(powers) / most)]]
        rough = (self.high - self.low) / most
        unit = 10.0 ** math.floor(math.log10(rough))
        step = max(next((unit * m for m in (1, 2, 5) if unit * m >= rough), unit * 10), whole)
        first, last = math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9)
        return [number * step for number in range(first, last + 1)]


def number(value: float) -> str:
    """Short enough for an axis."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if max(size, 1e4) <= abs(value) < 1e12:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.5g}"


def across(share: float) -> str:
    return f"{share * 100:.2f}%"


def label(share: float, y: float, text: str, style: str = "", dx: float = 0) -> Shape:
    return Shape("text", style, {"x": across(share), "y": y, "dx": dx}, text)


def row_label(y: float, text: str, style: str = "") -> Shape:
    """Both ends are kept, since names often differ only in their last characters."""
    short = text if len(text) <= 20 else f"{text[:9]}…{text[-10:]}"
    return label(0, y, short, f"end {style}", -8)


def bar(start: float, end: float, y: float, height: float, style: str, title: str = "") -> Shape:
    width = max(end - start, 0.004)
    box: dict[str, str | float] = {"x": across(min(start, 1 - width)), "width": across(width)}
    return Shape("rect", style, {**box, "y": y, "height": height, "rx": min(height / 5, 3)}, title)


def upright(share: float, top: float, bottom: float, style: str = "", title: str = "") -> Shape:
    x = across(share)
    return Shape("line", style, {"x1": x, "x2": x, "y1": top, "y2": bottom}, title)


def level(y: float, style: str = "", start: float = 0, end: float = 1) -> Shape:
    return Shape("line", style, {"x1": across(start), "x2": across(end), "y1": y, "y2": y})


def block(share: float, y: float, width: float, height: float, style: str, title: str) -> Shape:
    """A rectangle of a fixed width in pixels, centred on `share`."""
    size: dict[str, str | float] = {"width": width, "height": height, "rx": 1}
    place = {"x": across(share), "transform": f"translate({-width / 2:g})"}
    return Shape("rect", style, {**place, "y": y, **size}, title)


def mark(share: float, y: float, style: str, title: str, radius: float = 4) -> Shape:
    if style.startswith("fail"):
        return block(share, y - radius, 2 * radius, 2 * radius, style, title)
    return Shape("circle", style, {"cx": across(share), "cy": y, "r": radius}, title)


def x_axis(
    scale: Scale, top: float, bottom: float, spell: Callable[[float], str], *, whole: bool = False
) -> list[Shape]:
    ticks = scale.ticks(6, whole=whole)
    shapes = []
    for count, tick in enumerate(ticks):
        # A phone has room for every other one.
        style = "middle spare" if count % 2 and len(ticks) > 3 else "middle"
        share = scale.share(tick)
        shapes += [upright(share, top, bottom), label(share, bottom + 12, spell(tick), style)]
    return shapes


def y_axis(scale: Scale, top: float, bottom: float, spell: Callable[[float], str]) -> list[Shape]:
    shapes = []
    for tick in scale.ticks(6):
        y = bottom - scale.share(tick) * (bottom - top)
        shapes += [level(y), label(0, y, spell(tick), "end", -8)]
    return shapes
