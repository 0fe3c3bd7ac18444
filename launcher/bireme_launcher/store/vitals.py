"""How a running job's replicas are doing just now. It changes too often for the journal."""

import contextlib
import dataclasses
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from bireme_jobs.errors import DiskError
from bireme_launcher.result import RunResult
from bireme_launcher.store import layout
from bireme_launcher.store.files import read_note, stamp, write_json


class Vitals(NamedTuple):
    step: int | None
    silent_for: float
    memory: int | None


def write_vitals(folder: Path, vitals: Mapping[str, Vitals]) -> None:
    with contextlib.suppress(DiskError):  # the journal finds that out too
        write_json(folder / layout.VITALS, vitals)


def with_vitals(result: RunResult, folder: Path) -> RunResult:
    written, known = stamp(folder / layout.VITALS), read_note(folder / layout.VITALS)
    if not (written and known):
        return result
    age = max(0.0, time.time() - written[1] / 1e9)
    replicas = []
    for replica in result.replicas:
        if replica.name in known and replica.started and not replica.ended:
            step, silent_for, memory = known[replica.name]
            replica = dataclasses.replace(
                replica, step=step, silent_for=round(silent_for + age, 1), memory=memory
            )
        replicas.append(replica)
    return dataclasses.replace(result, replicas=tuple(replicas))
