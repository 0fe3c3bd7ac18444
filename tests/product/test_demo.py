import subprocess
import sys

import pytest

from support import ROOT


@pytest.mark.slow
def test_the_demo_trains_blames_the_pserver_and_finds_the_commit():
    done = subprocess.run(
        [sys.executable, ROOT / "configs/demo/demo.py"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    trained, crashed, bisected = done.stdout.split("\n$ bireme ")[1:]
    assert "succeeded" in trained
    assert "Root cause: exception in pserver.0" in crashed
    assert "Simplify the size of a shard" in bisected
