"""Curves of a metric between two axes."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from bireme.views.reports import plot
from bireme.views.reports.document import Shape

TOP, BOTTOM = 16.0, 176.0
_BUCKETS = 120

Line = Sequence[tuple[int, float]]


@dataclass(frozen=True)
class Frame:
    xs: plot.Scale
    ys: plot.Scale
    any_finite: bool
    height: float = BOTTOM + 22

    @staticmethod
    def around(lines: Iterable[Line], levels: Iterable[float] = ()) -> "Frame":
        points = [point for line in lines for point in line]
        return Frame(
            plot.Scale.of(x for x, _ in points),
            plot.Scale.of([*(y for _, y in points), *levels], may_be_log=True),
            any(math.isfinite(y) for _, y in points),
        )

    def down(self, value: float) -> float:
        return BOTTOM - self.ys.share(value) * (BOTTOM - TOP)

    def axes(self) -> list[Shape]:
        shapes = plot.x_axis(self.xs, TOP, BOTTOM, plot.number, whole=True)
        return shapes + (plot.y_axis(self.ys, TOP, BOTTOM, plot.number) if self.any_finite else [])

    def line(self, line: Line, style: str, name: str) -> list[Shape]:
        shapes, path, share, down = [], "", self.xs.share, self.down
        for piece in _pieces(line):
            path += "M" + "L".join(f"{share(x) * 1000:.1f} {down(y):.1f}" for x, y in piece)
            for x, y in piece if len(line) <= 12 else piece[-1:] if len(piece) == 1 else ():
                shapes.append(plot.mark(share(x), down(y), style, f"{name}: {y:.6g}", 2.5))
        shapes.append(Shape("path", style, {"d": path}, name))
        if broken := next((p for p in line if not math.isfinite(p[1])), None):
            title = f"{name}: {broken[1]} at {broken[0]}"
            shapes.append(plot.mark(share(broken[0]), 5, "fail", title))
        return shapes


def broken_legend(line: Line) -> dict[str, str]:
    return {} if all(math.isfinite(y) for _, y in line) else {"fail": "first NaN or infinity"}


def _pieces(line: Line) -> Iterator[list[tuple[int, float]]]:
    """Stretches between NaNs, thinned so that every spike stays."""
    width = math.ceil(len(line) / _BUCKETS)
    kept: list[tuple[int, float]] = []
    for start in range(0, len(line), width):
        bucket = range(start, min(start + width, len(line)))
        finite = sorted((n for n in bucket if math.isfinite(line[n][1])), key=lambda n: line[n][1])
        ends = {0, len(line) - 1}.intersection(bucket)
        kept += [line[n] for n in sorted({*finite[:1], *finite[-1:], *ends} if finite else {start})]
    for is_finite, piece in itertools.groupby(kept, lambda point: math.isfinite(point[1])):
        if is_finite:
            yield list(piece)
