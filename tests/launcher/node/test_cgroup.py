import math
import os
from pathlib import Path

import pytest

from bireme_launcher.node.cgroup import cpu_quota, memory_limit
from support.cli import Bireme, wait_until, write_job


def process(folder, groups, mounts, files):
    """A stand-in for /proc/self. `mounts` has (root, folder, type, options)."""
    (folder / "cgroup").write_text(groups + "\n")
    lines = [
        f"36 27 0:32 {root} {folder}/{point} rw shared:9 - {kind} none {options}\n"
        for root, point, kind, options in [("/", "disk", "ext4", "rw"), *mounts]
    ]
    (folder / "mountinfo").write_text("".join(lines))
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")
    return folder


def test_the_tightest_limit_above_counts_in_v2(tmp_path):
    files = {
        "v2/job/cpu.max": "250000 100000",
        "v2/job/memory.max": "4096",
        "v2/job/step:1/cpu.max": "400000 50000",
        "v2/job/step:1/task/cpu.max": "max 100000",
        "v2/job/step:1/task/memory.max": "max",
        "v2/other/cpu.max": "1000 100000",
    }
    me = process(tmp_path, "0::/job/step:1/task", [("/", "v2", "cgroup2", "rw")], files)
    assert (cpu_quota(me), memory_limit(me)) == (2.5, 4096)


def test_a_container_has_only_its_own_part_of_v1_mounted(tmp_path):
    files = {
        "c pu/cpu.cfs_quota_us": "300000",
        "c pu/cpu.cfs_period_us": "100000",
        "c pu/in/cpu.cfs_quota_us": "-1",
        "c pu/in/cpu.cfs_period_us": "100000",
        "memory/memory.limit_in_bytes": "8192",
    }
    groups = "5:cpuset:/\n4:memory:/pod\n3:cpu,cpuacct:/pod\\x2d1/in\n0::/"
    mounts = [
        ("/pod\\134x2d1", "c\\040pu", "cgroup", "rw,cpu,cpuacct"),
        ("/pod", "memory", "cgroup", "rw,memory"),
        ("/", "unified", "cgroup2", "rw"),
    ]
    me = process(tmp_path, groups, mounts, files)
    assert (cpu_quota(me), memory_limit(me)) == (3, 8192)


@pytest.mark.parametrize(("path", "root"), [("/mine", "/theirs"), ("/../mine", "/")])
def test_the_limit_of_a_cgroup_that_we_are_not_in_does_not_count(tmp_path, path, root):
    assert cpu_quota(tmp_path) == math.inf
    me = process(tmp_path, f"0::{path}", [(root, "v2", "cgroup2", "rw")], {"v2/cpu.max": "1 2"})
    assert cpu_quota(me) == math.inf


@pytest.fixture
def under_a_quota():
    """A real cgroup, inside one that allows one core, inside this process's own."""
    listed = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = [path for _, names, path in listed if "cpu" in names.split(",")]
    if not own or min(len(os.sched_getaffinity(0)), cpu_quota()) < 2:
        pytest.skip("needs cgroups v1, and two cores")
    outer = Path(f"/sys/fs/cgroup/cpu{own[0]}", f"bireme-test-{os.urandom(4).hex()}")
    try:
        outer.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    inner = outer / "inner"
    inner.mkdir()
    (outer / "cpu.cfs_quota_us").write_text((outer / "cpu.cfs_period_us").read_text())
    yield ["sh", "-c", f'echo $$ > {inner}/cgroup.procs && exec "$@"', "-"]
    wait_until(lambda: not (inner / "tasks").read_text())
    inner.rmdir()
    outer.rmdir()


@pytest.mark.slow
def test_a_real_quota_sets_the_threads_and_the_local_clusters_size(under_a_quota, tmp_path):
    bireme = Bireme(tmp_path / "home", prefix=under_a_quota)
    bireme.env.pop("OMP_NUM_THREADS", None)
    job = write_job(tmp_path, {"roles": {"t": {"command": "echo $OMP_NUM_THREADS > threads"}}})
    try:
        bireme.run(job)
        refused = bireme("run", job, "--set", "roles.t.resources.cpus=2")
    finally:
        bireme("cluster", "down", code=0)
    assert (tmp_path / "threads").read_text() == "1\n"
    assert refused.returncode
    assert "needs 2 CPUs" in refused.output
