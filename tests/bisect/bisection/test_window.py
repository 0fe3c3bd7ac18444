import math
import sys

import pytest

from bireme_bisect.bisection.window import window_mean, windowed
from bireme_launcher.result import ReplicaResult, RunResult
from bireme_launcher.store import layout

PATTERN = r"loss (\S+)"


def test_the_mean_is_of_the_last_values_or_of_all():
    assert window_mean([math.nan, 1, 2, 6], 2) == 4
    assert window_mean([1, 2, 6], 100) == 3
    assert window_mean([0.1] * 7, 7) == 0.1
    assert window_mean([sys.float_info.max] * 3, 3) == sys.float_info.max


def test_a_value_that_is_not_finite_makes_the_mean_so():
    assert math.isnan(window_mean([1, math.nan, 2], 2))
    assert math.isnan(window_mean([math.inf, -math.inf], 2))
    assert window_mean([-math.inf, 2], 2) == -math.inf


def finished(folder, files, replicas=1, attempt=0):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    reporting = [
        ReplicaResult("t", index, "", (), "", metrics={"loss": -1.0}, attempt=attempt)
        for index in range(replicas)
    ]
    silent = ReplicaResult("server", 0, "", (), "")
    return RunResult("a", "a", "succeeded", str(folder), replicas=(*reporting, silent))


def printed(values):
    return "".join(f"\x1b[32mloss\x1b[0m {value}, and loss soon\r" for value in values)


def called(values):
    lines = (f'{{"metric": "loss", "value": {value}}}' for value in values)
    return "\n".join([*lines, '{"metric": "other", "value": 7}', "[1]", "{cut"])


@pytest.mark.parametrize(("file", "text"), [(layout.log, printed), (layout.report, called)])
def test_the_window_has_the_true_last_values_of_a_long_run(tmp_path, file, text):
    result = finished(tmp_path, {file("t.0", 0): text(range(100_000))})
    assert windowed(result, "loss", PATTERN, 5001) == pytest.approx(97_499, abs=1e-6)


def test_each_replica_weighs_the_same(tmp_path):
    files = {layout.log("t.0", 0): printed([9, 1, 2, 3]), layout.log("t.1", 0): printed([10])}
    assert windowed(finished(tmp_path, files, replicas=2), "loss", PATTERN, 3) == 6


def test_the_window_reaches_back_over_restarts(tmp_path):
    files = {layout.log("t.0", n): printed(v) for n, v in {0: [50, 1], 2: [2, 6], 3: []}.items()}
    assert windowed(finished(tmp_path, files, attempt=3), "loss", PATTERN, 3) == 3


def test_a_value_that_is_both_printed_and_reported_counts_once(tmp_path):
    files = {layout.log("t.0", 0): printed([1, 3]), layout.report("t.0", 0): called([1, 3])}
    assert windowed(finished(tmp_path, files), "loss", PATTERN, 3) == 2


def test_the_last_value_stands_in_for_files_that_are_gone(tmp_path):
    assert windowed(finished(tmp_path, {}), "loss", PATTERN, 3) == -1
