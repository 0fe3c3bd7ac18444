"""The job that `bireme init` writes."""

import os
from importlib import resources
from pathlib import Path

from bireme_jobs.errors import InputError
from bireme_jobs.wording import listing, shorten

_FILES = ("job.yaml", "train.py")


def write(folder: Path) -> list[Path]:
    """Write all the files or none, the job file first. Nothing is ever overwritten."""
    paths = [folder / name for name in _FILES]
    if taken := [shorten(str(path), 300) for path in paths if os.path.lexists(path)]:
        raise InputError(
            f"{listing(taken)} already exist{'s' if len(taken) == 1 else ''}.",
            "Name another folder: bireme init DIR",
        )
    template = resources.files("bireme_jobs.jobfile") / "template"
    written = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            with path.open("xb") as file:
                written.append(path)
                file.write((template / path.name).read_bytes())
    except OSError as error:
        for path in written:
            path.unlink()
        reason = "it is not a folder" if os.path.isfile(folder) else error.strerror
        raise InputError(f"Cannot write into {shorten(str(folder), 300)}: {reason}.") from None
    return paths
