"""The files that a traced run opened."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bireme_launcher.store import layout
from bireme_launcher.store.files import read_note

# Of $BIREME_CACHE and $BIREME_PREFIX a trace has no paths, but records such as "cache read".
CACHE, PREFIX = "cache", "prefix"
_UNTRACED = "the run was not traced"


@dataclass(frozen=True)
class Trace:
    """Paths in the checkout or beside it ("../data") are relative to it. Others are absolute."""

    # Also the source of any Python bytecode that was read.
    read: frozenset[str] = frozenset()
    # Opened and not there. Only for paths in or beside the checkout.
    missing: frozenset[str] = frozenset()
    # Created, changed, renamed or deleted. A renamed folder stands for all that it holds.
    written: frozenset[str] = frozenset()
    # Writes that `Sandbox.protected` prevented.
    refused: frozenset[str] = frozenset()
    # Why something may have gone unrecorded.
    gap: str | None = None
    # Why one of the sandbox's layers or binds could not be made.
    unmounted: str | None = None


@dataclass(frozen=True)
class Traces:
    """Over all nodes. `setup` is that of the builds that the run used, also if they were cached."""

    setup: Trace = Trace()
    replicas: Trace = Trace()


def read_records(files: Iterable[Path]) -> defaultdict[str, set[str]]:
    """Each line of a trace file is a kind and a text. Returns the texts of each kind."""
    records = defaultdict[str, set[str]](set)
    for file in files:
        try:
            # A last line may be unfinished. One call parses many times faster than one a line.
            whole = file.read_bytes().rpartition(b"\n")[0]
            pairs = [(str(k), str(t)) for k, t in json.loads(b"[%s]" % whole.replace(b"\n", b","))]
        except FileNotFoundError:
            pairs = []
        except (OSError, ValueError, TypeError):
            pairs = [("gap", f"{file.name} is damaged")]
        for kind, text in pairs:
            records[kind].add(text)
        if not any(kind in ("begun", "gap") for kind, _ in pairs):
            records["gap"].add(_UNTRACED)
    return records


def read_trace(files: Sequence[Path]) -> Trace:
    records = read_records(files)
    return Trace(
        read=frozenset(records["read"]),
        missing=frozenset(records["missing"]),
        written=frozenset(records["written"]),
        refused=frozenset(records["refused"]),
        gap=min(records["gap"], default=None) if files else _UNTRACED,
        unmounted=min(records["unmounted"], default=None),
    )


def read_traces(folder: str) -> Traces:
    """Those of a finished run's last attempt. A job with no setup has an empty trace for it."""
    root = Path(folder)
    attempts = [int(path.name) for path in root.glob("logs/*") if path.name.isdigit()]
    last = max(attempts, default=0)
    names = [log.stem for log in root.glob(layout.log("*", last))]
    job = (read_note(root / layout.JOB) or {}).get("job", {})
    setups = list(root.glob(layout.SETUP_TRACES))
    builds = any(part.get("setup") for part in (job, *job.get("roles", {}).values()))
    return Traces(
        read_trace(setups) if setups or builds else Trace(),
        read_trace([root / layout.trace(name, last) for name in names]),
    )
