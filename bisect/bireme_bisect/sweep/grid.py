"""The cells of a sweep, and each one's job."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bireme_bisect.spaces.over import with_values
from bireme_jobs.errors import InputError
from bireme_jobs.limits import MAX_SWEEP_CELLS
from bireme_jobs.spec import JobSpec
from bireme_jobs.wording import quote, shorten

# One key's values: as they are typed, or integers that need not be listed to be counted.
Axis = tuple[str, Sequence[str] | range]


@dataclass(frozen=True)
class Grid:
    base: JobSpec
    over: Mapping[str, tuple[str, ...]]

    def cells(self) -> list[dict[str, str]]:
        rows = itertools.product(*self.over.values())
        return [dict(zip(self.over, row, strict=True)) for row in rows]

    def job(self, cell: Mapping[str, str]) -> JobSpec:
        try:
            return with_values(self.base, cell)
        except InputError as error:
            where = (
                f" That is in the cell {shorten(cell_name(cell), 300)}." if len(cell) > 1 else ""
            )
            raise InputError(error.message + where, error.hint) from None


def cell_name(cell: Mapping[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in cell.items())


def make_grid(job: JobSpec, axes: Sequence[Axis]) -> Grid:
    if not axes:
        raise InputError("There is nothing to sweep over.", "Add --over KEY=V1,V2,...")
    keys = [key.strip() for key, _ in axes]
    if twice := next((key for key in keys if keys.count(key) > 1), None):
        raise InputError(
            f"--over: {quote(twice)} is given twice.", "List all its values in one --over."
        )
    count = math.prod(_count(values) for _, values in axes)
    if count > MAX_SWEEP_CELLS:
        raise InputError(
            f"The grid has {count:,} cells, and a sweep takes at most {MAX_SWEEP_CELLS:,}.",
            "List fewer values. To find where a range begins to fail, use `bireme bisect --over`.",
        )
    over = {key: tuple(map(str, values)) for key, (_, values) in zip(keys, axes, strict=True)}
    for key, values in over.items():
        if not values or len(set(values)) < len(values):
            raise InputError(f"--over: {quote(key)} needs values, each given once.")
    return Grid(job, over)


def _count(values: Sequence[str] | range) -> int:
    # len() overflows on a wide range.
    if isinstance(values, range):
        return max(0, -((values.start - values.stop) // values.step))
    return len(values)
