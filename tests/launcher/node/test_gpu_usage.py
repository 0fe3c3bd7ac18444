"""The monitor, through the real pynvml, against a stand-in for the driver's library."""

import ctypes
import os
import subprocess
import sys
import time

import pynvml
import pytest

from bireme_launcher.node import gpu_usage
from bireme_launcher.node.gpu_usage import Device, GpuMonitor, devices, driver_version
from bireme_launcher.result import GpuUse

MINE, PEER, STRANGER = 100, 200, 54321
ALONE = {"trainer.0": (["0"], {MINE})}
SHARED = {**ALONE, "trainer.1": (["0"], {PEER})}
NO_WORK_SAMPLES = f"error nvmlDeviceGetProcessUtilization {pynvml.NVML_ERROR_NOT_SUPPORTED}"


class Node:
    """Sets what NVML tells, and lets seconds pass on a monitor."""

    def __init__(self, path):
        self.path = path
        self.now = 0.0
        self.monitor = GpuMonitor(clock=lambda: self.now)
        self.set()

    def set(self, *lines, busy=0, gpus=("GPU-aa11 P40", "GPU-aa22 P40")):
        first, *others = gpus
        text = [f"gpu {first} {busy}", *(f"gpu {gpu} 0" for gpu in others), *lines]
        self.path.write_text("\n".join(text) + "\n", errors="surrogateescape")

    def run(self, seconds, *lines, replicas=ALONE, working=(), **state):
        for _ in range(seconds):
            stamp = time.time_ns() // 1000 + int((self.now + 1) * 1e6)
            self.set(*lines, *(f"work 0 {pid} {stamp}" for pid in working), **state)
            self.monitor.sample(replicas)
            self.now += 1
        return self

    def use(self, replica="trainer.0"):
        [use] = self.monitor.summary()[replica]
        return use


@pytest.fixture
def node(nvml_library, monkeypatch):
    # Loaded by path and handed over, so that no other test finds it under the driver's name.
    library = ctypes.CDLL(os.fspath(nvml_library))
    monkeypatch.setattr(pynvml, "nvmlLib", library)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    monkeypatch.setattr(gpu_usage.ctypes, "CDLL", lambda name: library)
    gpu_usage._nvml.cache_clear()
    yield Node(nvml_library.with_name("state"))
    gpu_usage._nvml.cache_clear()


def test_devices_and_driver(node):
    assert devices() == [Device("0", "GPU-aa11", "P40"), Device("1", "GPU-aa22", "P40")]
    assert driver_version() == "550.54.14"


def test_a_name_that_is_not_text_does_not_hide_the_device(node):
    node.set(gpus=["GPU-aa11 \udcf8"])
    assert devices() == [Device("0", "GPU-aa11", "unknown GPU")]


def test_a_working_replica_has_its_utilization_and_memory(node):
    replicas = {"trainer.0": (["0", "1"], {MINE, MINE + 1}), "pserver.0": ([], {PEER})}
    node.run(3, replicas=replicas)
    contexts = (f"context 0 {MINE} 700", f"context 0 {MINE + 1} 300", f"context 0 {STRANGER} 5")
    node.run(2, *contexts, replicas=replicas, working=[MINE], busy=80)
    node.run(3, f"context 0 {MINE} 10", replicas=replicas)
    assert node.monitor.summary() == {
        "trainer.0": (GpuUse("0", "P40", 20.0, 1000, True), GpuUse("1", "P40", 0.0, None, False)),
        "pserver.0": (),
    }


@pytest.mark.parametrize(("seconds", "used"), [(1, None), (5, None), (6, False)])
def test_a_gpu_is_unused_only_if_it_was_watched_for_long_enough(node, seconds, used):
    assert node.run(seconds).use().used is used


@pytest.mark.parametrize(("seconds", "used"), [(8, None), (11, False)])
def test_a_context_with_no_work_is_not_use(node, seconds, used):
    use = node.run(20).run(seconds, f"context 0 {MINE} 300").use()
    assert (use.used, use.peak_memory) == (used, 300)


def test_without_samples_of_work_an_open_context_leaves_it_unknown(node):
    assert node.run(6, NO_WORK_SAMPLES).use().used is False
    assert node.run(30, NO_WORK_SAMPLES, f"context 0 {MINE} 300").use().used is None
    assert node.run(1, NO_WORK_SAMPLES, f"context 0 {MINE} 300", busy=3).use().used is True


def test_a_burst_between_two_looks_counts(node):
    assert node.run(10).run(1, working=[MINE]).run(10).use().used is True


@pytest.mark.parametrize("after", [{}, {"trainer.0": (["0"], ())}])
def test_work_in_the_last_second_counts(node, after):
    assert node.run(10).run(1, replicas=after, working=[MINE]).use().used is True


def test_what_follows_a_replicas_end_is_not_its_use(node):
    node.run(10).run(1, replicas={}).run(5, replicas={}, working=[STRANGER], busy=90)
    assert node.use() == GpuUse("0", "P40", 0.0, None, False)


def test_work_from_before_the_run_does_not_count(node):
    assert node.run(10, f"work 0 {STRANGER} {time.time_ns() // 1000 - 10**6}").use().used is False


def test_a_gap_in_the_watch_leaves_it_unknown(node):
    node.run(10).now += 30
    assert node.run(10).use().used is None


def test_in_a_container_a_newcomer_under_another_pid_is_the_replica(node):
    node.run(2).run(10, f"context 0 {STRANGER} 900", working=[STRANGER], busy=60)
    assert node.use() == GpuUse("0", "P40", 50.0, 900, True)


def test_in_a_container_that_hides_processes_a_busy_gpu_is_not_called_unused(node):
    assert node.run(10, busy=60).use() == GpuUse("0", "P40", 60.0, None, None)


def test_a_process_that_was_there_first_may_be_an_mps_server(node):
    use = node.run(20, f"context 0 {STRANGER} 900", working=[STRANGER], busy=60).use()
    assert (use.used, use.peak_memory) == (None, None)


@pytest.mark.parametrize("errors", [(), (NO_WORK_SAMPLES,)])
def test_on_a_shared_gpu_each_replica_has_its_own_answer(node, errors):
    node.run(20, *errors, f"context 0 {PEER} 900", replicas=SHARED, working=[PEER], busy=60)
    assert node.use("trainer.0") == GpuUse("0", "P40", 60.0, None, False)
    assert node.use("trainer.1") == GpuUse("0", "P40", 60.0, 900, True)


def test_on_a_shared_gpu_in_a_container_nobody_is_blamed(node):
    node.run(2, replicas=SHARED)
    node.run(20, f"context 0 {STRANGER} 900", replicas=SHARED, working=[STRANGER], busy=60)
    assert [node.use(name) for name in SHARED] == [GpuUse("0", "P40", 1200 / 22, None, None)] * 2


def test_a_mig_instance_has_memory_but_no_utilization(node):
    node.run(
        20,
        f"error nvmlDeviceGetUtilizationRates {pynvml.NVML_ERROR_NOT_SUPPORTED}",
        NO_WORK_SAMPLES,
        f"context 1 {MINE} 900",
        replicas={"trainer.0": (["MIG-bb"], {MINE})},
        gpus=["GPU-aa11 A100", "MIG-bb A100-1g"],
    )
    assert node.use() == GpuUse("MIG-bb", "A100-1g", None, 900, None)


def test_memory_that_the_driver_does_not_tell_is_none(node):
    use = node.run(2, f"context 0 {MINE} {2**64 - 1}", working=[MINE]).use()
    assert (use.used, use.peak_memory) == (True, None)


def test_an_old_driver_is_asked_in_its_own_way(node):
    old = f"error nvmlDeviceGetComputeRunningProcesses_v3 {pynvml.NVML_ERROR_FUNCTION_NOT_FOUND}"
    assert node.run(2, old, f"context 0 {MINE} 900").use().peak_memory == 900


@pytest.mark.parametrize(
    ("gpu", "found"),
    [("GPU-aa22", True), ("GPU-aa2", True), ("GPU-aa", False), ("7", False), ("MIG-cc", False)],
)
def test_gpus_are_found_as_cuda_spells_them(node, gpu, found):
    node.run(1, f"context 1 {MINE} 900", replicas={"trainer.0": ([gpu], {MINE})})
    assert [use.peak_memory for use in node.monitor.summary()["trainer.0"]] == [900] * found


@pytest.mark.parametrize(("order", "used"), [("FASTEST_FIRST", None), ("PCI_BUS_ID", False)])
def test_among_unlike_gpus_an_index_may_mean_another_device(node, order, used):
    env = {**os.environ, "CUDA_DEVICE_ORDER": order}
    with subprocess.Popen(["cat"], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as cat:
        os.write(cat.stdin.fileno(), b"\n")
        cat.stdout.readline()
        replicas = {"trainer.0": (["0"], {cat.pid})}
        node.run(10, replicas=replicas, gpus=["GPU-aa11 P40", "GPU-aa22 H100"])
    assert node.use().used is used


ERRORS = sorted(name for name in dir(pynvml) if name.startswith("NVML_ERROR_"))
CALLS = [
    ["nvmlInitWithFlags"],
    ["nvmlDeviceGetCount_v2"],
    ["nvmlDeviceGetHandleByIndex_v2"],
    ["nvmlDeviceGetUUID"],
    ["nvmlDeviceGetUtilizationRates"],
    ["nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetComputeRunningProcesses_v2"],
    ["nvmlDeviceGetName", "nvmlSystemGetDriverVersion", "nvmlDeviceGetProcessUtilization"],
]


@pytest.mark.parametrize("calls", CALLS, ids=lambda calls: calls[0])
def test_no_error_of_nvmls_escapes_or_gets_a_working_replica_blamed(node, calls):
    assert "NVML_ERROR_GPU_IS_LOST" in ERRORS
    for error in ERRORS:
        gpu_usage._nvml.cache_clear()
        fresh = Node(node.path)
        lines = [f"error {call} {getattr(pynvml, error)}" for call in calls]
        fresh.run(12, *lines, f"context 0 {MINE} 900", working=[MINE], busy=50)
        assert all(use.used for use in fresh.monitor.summary()["trainer.0"]), error
        assert len(devices()) in (0, 2)
        assert driver_version() in (None, "550.54.14")


def test_a_gpu_that_is_lost_midway_is_not_called_unused(node):
    lost = [f"error {call} {pynvml.NVML_ERROR_GPU_IS_LOST}" for calls in CALLS for call in calls]
    assert node.run(10).run(2, *lost).use() == GpuUse("0", "P40", 0.0, None, None)


def python(code, **env):
    prelude = "import sys\nfrom bireme_launcher.node.gpu_usage import *\n"
    command = [sys.executable, "-c", prelude + code]
    return subprocess.check_output(command, env={**os.environ, **env}, text=True).strip()


def test_rays_copy_of_the_binding_is_used_where_ours_is_missing(node, nvml_library):
    code = """
from bireme_launcher.cluster.ray_private import lend_pynvml
lend_pynvml()
sys.path[:] = [folder for folder in sys.path if not folder.endswith("site-packages")]
print(len(devices()), "thirdparty" in sys.modules["pynvml"].__file__)
"""
    assert python(code, LD_LIBRARY_PATH=os.fspath(nvml_library.parent)) == "2 True"


def test_no_driver_is_no_error_and_imports_nothing(tmp_path):
    (tmp_path / "libnvidia-ml.so.1").write_text("not a library")
    code = """
monitor = GpuMonitor()
monitor.sample({"trainer.0": (["0"], [1])})
print(devices(), driver_version(), monitor.summary(), {"pynvml", "ray"} & set(sys.modules))
"""
    assert python(code, LD_LIBRARY_PATH=os.fspath(tmp_path)) == "[] None {'trainer.0': ()} set()"
