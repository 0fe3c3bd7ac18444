"""Lets `jax.distributed.initialize()` work with no arguments, and a failed process end at once.

This runs in the job's Python, 3.7 or later.
"""

from __future__ import annotations

import functools
import os
import sys

# Importing `typing` would slow every start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any, NoReturn


def install() -> None:
    after_import = __import__("bireme_imports").after_import
    after_import("jax._src.clusters.cluster", _add_launcher)
    after_import("jax._src.lib", _tell_gloo_our_address)
    after_import("jax", _leave_at_once_on_failure)


def _add_launcher(module: Any) -> None:
    """JAX asks the first subclass that is present, and its own are not yet defined.

    So ours also answers within Slurm, Open MPI or Kubernetes, whose ranks are those of Ray's nodes.
    """

    class Bireme(module.ClusterEnv):  # type: ignore[misc]
        name = "bireme"

        @classmethod
        def is_env_present(cls) -> bool:
            return True

        @classmethod
        def get_coordinator_address(cls, *_: object, **__: object) -> str:
            return os.environ["JAX_COORDINATOR_ADDRESS"]

        @classmethod
        def get_process_count(cls) -> int:
            return int(os.environ["JAX_NUM_PROCESSES"])

        @classmethod
        def get_process_id(cls) -> int:
            return int(os.environ["JAX_PROCESS_ID"])

    _pass_by_proxies()


def _pass_by_proxies() -> None:
    """gRPC would ask a proxy for the coordinator, and wait for minutes."""
    host = os.environ["JAX_COORDINATOR_ADDRESS"].rpartition(":")[0].strip("[]")
    env = os.environ
    # Only then, since JAX warns of any variable with "_proxy" in its name.
    if any(name in env for name in ("grpc_proxy", "https_proxy", "http_proxy")):
        # gRPC reads the second only for want of the first.
        others = env.get("no_grpc_proxy", env.get("no_proxy"))
        env["no_grpc_proxy"] = f"{others},{host}" if others else host


def _tell_gloo_our_address(module: Any) -> None:
    """It would announce what the host's name resolves to: on Debian and Ubuntu, 127.0.1.1."""
    extension = getattr(module.xla_client, "_xla", None)
    if extension and hasattr(extension, "make_gloo_tcp_collectives"):
        extension.make_gloo_tcp_collectives = functools.partial(
            extension.make_gloo_tcp_collectives, hostname=os.environ["BIREME_HOST"]
        )


def _leave_at_once_on_failure(jax: Any) -> None:
    """At its exit, JAX waits five minutes for the others, who wait for it in a collective."""
    import atexit
    import ctypes

    status = _ExitStatus()

    def leave() -> None:
        state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
        if state is None or not status.failed():
            return
        for name in ("preemption_sync_manager", "client", "service"):
            # Their destructors would wait as well.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(getattr(state, name, None)))
            setattr(state, name, None)

    atexit.register(leave)  # after JAX's own, and so run before it


class _ExitStatus:
    """Python does not tell an exit handler how the program ended."""

    def __init__(self) -> None:
        # The outermost frame of the last call to sys.exit, if that gave a failing status.
        self._exiting: FrameType | None = None
        self._exit, sys.exit = sys.exit, self._note

    def _note(self, status: Any = None) -> NoReturn:
        frame = sys._getframe()
        while frame.f_back:
            frame = frame.f_back
        self._exiting = None if status in (None, 0) else frame
        self._exit(status)

    def failed(self) -> bool:
        import opcode

        # A debugger or pytest leaves a traceback there too, but not one that reached the top.
        uncaught = getattr(sys, "last_traceback", None)
        if uncaught and uncaught.tb_frame.f_back is None:
            return True
        # A program that caught its SystemExit went on to return.
        frame = self._exiting
        last = frame and opcode.opname[frame.f_code.co_code[frame.f_lasti]]
        return bool(last and not last.startswith("RETURN"))
