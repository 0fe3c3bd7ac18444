"""How a trial's processes are watched, and what they are kept from changing."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sandbox:
    """Paths are absolute and real, and as the nodes spell them."""

    # Record the files that the setup, and that the replicas, open.
    trace_setup: bool = False
    trace_replicas: bool = False
    # Traced processes cannot write into these, except to Python's bytecode caches.
    protected: tuple[str, ...] = ()
    # Writes into these folders go to a private layer. The setup's layer is part of its build, and
    # the replicas' layer is dropped when the run ends.
    layered: tuple[str, ...] = ()
    # A path outside the checkout, and the place within the checkout that is mounted over it.
    binds: tuple[tuple[str, str], ...] = ()
    # Also record what the replicas test for and do not find. It makes tracing much slower.
    trace_lookups: bool = False
