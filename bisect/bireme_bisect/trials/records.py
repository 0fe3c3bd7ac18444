"""The versioned records that bisects and sweeps store."""

from pathlib import Path
from typing import Any, TypeVar

from bireme_jobs.errors import InputError
from bireme_jobs.plain import from_plain, to_plain

FORMAT = 1

T = TypeVar("T")


def stamped(record: object) -> dict[str, Any]:
    return {"format": FORMAT, **to_plain(record)}


def parsed(kind: type[T], record: Any, path: Path) -> T:
    try:
        if record.get("format", FORMAT) > FORMAT:
            raise InputError(
                f"{path} has format {record['format']}, and this Bireme reads up to {FORMAT}.",
                "Upgrade Bireme.",
            )
        return from_plain(kind, record)
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {error}.") from error
