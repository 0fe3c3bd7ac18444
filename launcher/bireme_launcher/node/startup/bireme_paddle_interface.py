"""Makes the trainers of Paddle's parameter-server mode meet on the right network interface.

Paddle gives gloo no interface and has no variable for one, so gloo announces what the host's name
resolves to. On Debian and Ubuntu that is 127.0.1.1, which no other host can reach. This runs in
the job's Python, 3.7 or later.
"""

from __future__ import annotations

import importlib.util
import sys

# Importing `typing` would slow every start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

_MODULE = "paddle.distributed.fleet.base.role_maker"


class _Finder:
    def __init__(self, interface: str) -> None:
        self._interface = interface

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != _MODULE:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_mend(module: Any) -> None:
                execute(module)
                if hasattr(module, "Gloo"):
                    module.Gloo._iface = property(lambda _: self._interface, lambda *_: None)

            spec.loader.exec_module = execute_and_mend
        return spec  # type: ignore[no-any-return]


def install(interface: str) -> None:
    sys.meta_path.insert(0, _Finder(interface))
