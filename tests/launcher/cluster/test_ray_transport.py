import os
import subprocess
import sys
import tempfile

import pytest

from support import ROOT

PROGRAM = """
import os, pathlib, sys, traceback
from bireme_launcher.cluster.local.head import Head
from bireme_launcher.cluster.local.machine import Machine

head = Head(pathlib.Path(sys.argv[1]), Machine(2, 1 << 30, (), ()))
try:
    from support.ray_links import check

    check()
    print("checked", flush=True)
except Exception:
    traceback.print_exc()
finally:
    head._node.kill_all_processes(check_alive=False, allow_graceful=False, wait=True)
    os._exit(0)
"""


@pytest.mark.slow
def test_renewals_pass_a_busy_agent_and_a_broadcast_and_a_death_come_through():
    # Not in tmp_path, which is too long for Ray's sockets.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        command = [sys.executable, "-c", PROGRAM, folder]
        env = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert "checked" in done.stdout, done.stderr
