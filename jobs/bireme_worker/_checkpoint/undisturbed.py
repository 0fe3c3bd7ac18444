"""A process runs one save or load at a time.

A save removes the files of any other in its folder. And one in the middle of a load would replace
the checkpoint with half of itself.
"""

from __future__ import annotations

import contextlib
import threading
from typing import Iterator

from bireme_worker import _signals

_lock = threading.RLock()
_under_way: list[str] = []


@contextlib.contextmanager
def undisturbed(function: str) -> Iterator[None]:
    """Other threads and signal handlers wait. A handler that does not is refused."""
    with _signals.held, _lock:
        if _under_way:
            raise RuntimeError(
                f"{function}() was called in the middle of {_under_way[0]}(), perhaps by the "
                "handler of a signal that came twice. The last whole checkpoint is untouched."
            )
        try:
            _under_way.append(function)
            yield
        finally:
            _under_way.clear()
