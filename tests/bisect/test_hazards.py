"""A slice of benchmarks/hazards, and that the benchmark can tell right from wrong."""

import shutil
import subprocess
import sys

import pytest

from support import ROOT

needs_tools = pytest.mark.skipif(
    not (shutil.which("git-lfs") and shutil.which("make")), reason="needs git-lfs and make"
)

# In place of `bireme`: it blames the bad end, whatever the history, and leaves a file behind.
CARELESS = """\
#!/bin/sh
[ "$1" = cluster ] && exit
touch "$VIRTUAL_ENV/left-behind"
echo '{"culprits": [{"confidence": 1, "commit": "'"$(git rev-parse "$5")"'"}]}'
"""


def hazards(*words):
    command = [sys.executable, "-m", "benchmarks.hazards", *map(str, words)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.slow
@needs_tools
@pytest.mark.parametrize("histories", [4, pytest.param(22, marks=pytest.mark.long)])
def test_no_history_of_the_slice_is_blamed_wrongly(histories):
    code, output = hazards("--histories", histories)
    assert code == 0, output


@needs_tools
def test_a_careless_bisect_fails_the_benchmark(tmp_path):
    (tmp_path / "careless").write_text(CARELESS)
    (tmp_path / "careless").chmod(0o755)
    code, output = hazards("--histories", 3, "--only", "stamp", "--bireme", tmp_path / "careless")
    assert code == 1, output
    assert "Failed: deterministic histories were blamed wrongly" in output
    assert "Failed: the user's tree, .git or virtualenv was changed: 0, 1, 2." in output
