"""Calls a function when a module has been imported. Runs in the job's Python, 3.7 or later."""

from __future__ import annotations

import sys

# Importing `typing` would slow every start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

_waiting: dict[str, Callable[[Any], None]] = {}


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        from importlib.util import find_spec

        then = _waiting.pop(name)
        try:
            spec: Any = find_spec(name)
        finally:
            _waiting[name] = then
        if spec is not None and hasattr(spec.loader, "exec_module"):
            execute = spec.loader.exec_module

            def execute_and_tell(module: Any) -> None:
                execute(module)
                # An archive's modules share their loader.
                if module.__name__ == name:
                    then(module)

            spec.loader.exec_module = execute_and_tell
        return spec  # type: ignore[no-any-return]


_finder = _Finder()


def after_import(name: str, then: Callable[[Any], None]) -> None:
    if name in sys.modules:
        then(sys.modules[name])
        return
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _waiting[name] = then
