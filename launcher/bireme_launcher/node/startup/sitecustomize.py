"""Leads each replica's PYTHONPATH, so that a stalled Python can be asked for its stacks.

It then gives way to the sitecustomize that it hides. Any Python from 2.7 on may import it.
"""

import os
import sys

# A real-time signal that neither frameworks nor libc use.
DUMP_SIGNAL = 55

if __name__ == "sitecustomize":
    try:
        import faulthandler

        # Each thread is signalled for its own: reading another's frames as it runs can segfault.
        faulthandler.register(DUMP_SIGNAL, file=2, all_threads=False)
    except (ImportError, OSError, RuntimeError, ValueError):
        pass
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)
        sys.path.insert(0, here)
    interface = os.environ.get("GLOO_SOCKET_IFNAME")
    if interface and "PADDLE_WITH_GLOO" in os.environ and sys.version_info[:2] >= (3, 7):
        __import__("bireme_paddle_interface").install(interface)
    if os.environ.get("BIREME_JAX") and sys.version_info[:2] >= (3, 7):
        __import__("bireme_jax").install()
    if "BIREME_TESTS" in os.environ and sys.version_info[:2] >= (3, 7):
        __import__("bireme_runners").install()
