import json
import os
import re
import subprocess
import sys

import pytest

from support import ROOT

pytestmark = [pytest.mark.optional, pytest.mark.timeout(1800)]

BEFORE_THE_EXAMPLE = """
import sys, paddle, bireme_worker, bireme_worker._paddle
bireme_worker._paddle.gpu_count = lambda: int(sys.argv[1])
paddle.enable_static()
ids = paddle.static.data("ids", [None], "int64")
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paddle")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    wanted = ["paddlepaddle==3.3.1", "setuptools"]
    subprocess.run([folder / "bin" / "pip", "install", "--quiet", *wanted], check=True)

    def run(*words, **env):
        env = {**os.environ, "PYTHONPATH": str(ROOT / "jobs"), **env}
        command = [folder / "bin" / "python", *words]
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)

    return run


def test_placement_works_with_the_old_graph_format(python):
    done = python(ROOT / "tests" / "worker" / "paddle_cases.py", FLAGS_enable_pir_api="0")
    assert set(json.loads(done.stdout.splitlines()[-1]).values()) == {"passed"}


def test_the_documented_example_never_ignores_a_rule_in_silence(python):
    page = (ROOT / "docs" / "how-to" / "placement.md").read_text()
    example = re.search(r"^with bireme_worker.static_placement[^`]+", page, re.M)[0]

    def outcome(gpus, **env):
        rules = json.dumps([["table", "cpu"]])
        done = python("-c", BEFORE_THE_EXAMPLE + example, gpus, BIREME_PLACEMENT=rules, **env)
        return done.returncode, "Set FLAGS_enable_pir_api=0" in done.stderr

    assert outcome("1") == (1, True)
    assert outcome("0") == (0, True)
    assert outcome("1", FLAGS_enable_pir_api="0") == (0, False)
