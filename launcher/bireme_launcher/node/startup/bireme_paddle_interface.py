"""Makes the trainers of Paddle's parameter-server mode meet on the right network interface.

Paddle gives gloo no interface and has no variable for one, so gloo announces what the host's name
resolves to. On Debian and Ubuntu that is 127.0.1.1, which no other host can reach. This runs in
the job's Python, 3.7 or later.
"""

from __future__ import annotations

# Importing `typing` would slow every start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def install(interface: str) -> None:
    def mend(module: Any) -> None:
        if hasattr(module, "Gloo"):
            module.Gloo._iface = property(lambda _: interface, lambda *_: None)

    __import__("bireme_imports").after_import("paddle.distributed.fleet.base.role_maker", mend)
