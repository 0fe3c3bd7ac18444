"""The files that a traced run opened."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Trace:
    """Paths in the checkout or beside it ("../data") are relative to it. Others are absolute."""

    read: frozenset[str] = frozenset()
    # Opened and not there. Only for paths in or beside the checkout.
    missing: frozenset[str] = frozenset()
    # Created, changed, renamed or deleted. A renamed folder stands for all that it holds.
    written: frozenset[str] = frozenset()
    # Writes that `Sandbox.protected` prevented.
    refused: frozenset[str] = frozenset()
    # Why something may have gone unrecorded.
    gap: str | None = None


@dataclass(frozen=True)
class Traces:
    """Over all nodes. `setup` is that of the build that the run used, also if it was cached."""

    setup: Trace = Trace()
    replicas: Trace = Trace()
