"""Beside any Ray that we accept, and beside one whose private API has moved."""

import json
import re
from importlib.metadata import requires, version
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from bireme_jobs.errors import ClusterError
from bireme_launcher.cluster import ray_private, ray_versions
from support import ROOT
from support.cli import wait_until, write_job

PRIVATE = re.compile(r"\bray(\.\w+)*(\.| import (\w+, )*)_[a-z]")


def test_no_other_module_names_anything_private_of_rays():
    sources = [
        p for top in ("jobs", "launcher", "bisect", "cli") for p in (ROOT / top).rglob("*.py")
    ]
    users = [path.name for path in sources if PRIVATE.search(path.read_text())]
    assert users == [Path(ray_private.__file__).name]


def pins(name):
    lines = (ROOT / name).read_text().splitlines()
    return [Requirement(line) for line in lines if not line.startswith("#")]


def test_the_ends_that_are_tested_are_those_that_we_accept():
    ours = [need for need in map(Requirement, requires("bireme")) if not need.marker]
    lowest = {f"{n.name}=={s.version}" for n in ours for s in n.specifier if s.operator == ">="}
    assert len(lowest) == len(ours)
    assert lowest <= set(map(str, pins("constraints-oldest.txt")))
    newest = "ray=={}.{}.".format(*ray_versions.NEWEST_TRIED)
    assert any(str(pin).startswith(newest) for pin in pins("constraints.txt"))


@pytest.mark.parametrize(
    ("ray", "safe"),
    [
        ("2.10.0", False),
        ("2.51.2", False),
        ("2.52.0", True),
        ("2.100.0", True),
        ("3.0.0.dev0", True),
    ],
)
def test_which_rays_keep_other_users_out(ray, safe):
    assert (ray_versions.open_to_others(ray) is None) == safe


def test_a_ray_that_is_too_new_is_answered_with_one_that_is_not():
    assert 'pip install "ray<2.' in ray_versions.unsupported("3.0.0", "it has changed").hint


def in_the_daemon(folder, code):
    """The variables with which a new cluster's daemon runs `code` first."""
    (folder / "sitecustomize.py").write_text(
        "import os, sys\n"
        "if 'bireme_launcher.cluster.local.daemon' in sys.orig_argv:\n"
        "    from bireme_launcher.cluster.local import head\n"
        "    os.environ.update(head.ENVIRONMENT)\n"
        f"    exec({code!r})\n"
    )
    return {"PYTHONPATH": str(folder)}


def test_only_a_ray_with_no_token_is_warned_of_and_only_as_it_starts(fresh_bireme, tmp_path):
    job = write_job(tmp_path, {"roles": {"t": {"command": "true"}}})
    first = fresh_bireme("run", job, "--detach", code=0)
    has_token = ray_versions.checks_token(version("ray"))
    assert first.stderr.count("other users of this machine") == (0 if has_token else 1)
    wait_until(lambda: fresh_bireme("cluster", "status", "--json").json["running"])
    for flags in (["--detach"], []):
        assert "other users" not in fresh_bireme("run", job, *flags, code=0).stderr
    assert ("other users" in fresh_bireme("doctor", code=0).stdout) != has_token


def test_a_cluster_of_another_ray_is_named_while_busy_and_replaced_when_idle(
    fresh_bireme, tmp_path
):
    code = "head.Head.ray_version = property(lambda _: '2.9.3', lambda *_: None)"
    old = fresh_bireme("cluster", "up", "--json", code=0, env=in_the_daemon(tmp_path, code))
    assert "warning: Ray 2.9.3 has no token" in old.stderr
    command = "touch started; until [ -e go ]; do sleep 0.05; done"
    job = write_job(tmp_path, {"roles": {"t": {"command": command}}})
    holder = fresh_bireme.start("run", job)
    wait_until((tmp_path / "started").exists)
    (record,) = fresh_bireme.home.glob("cluster/*/berth.json")
    record.write_text(json.dumps({**json.loads(record.read_text()), "install": "another"}))
    refusal = fresh_bireme("run", job, code=3).stderr
    assert f"runs Ray 2.9.3, not this install's {version('ray')}" in refusal
    (tmp_path / "go").touch()
    fresh_bireme.finish(holder, code=0)
    assert fresh_bireme("cluster", "up", "--json", code=0).json["pid"] != old.json["pid"]


# Each would make the file `noise`, where a real Ray might call out.
CHANGES = {
    "RayParams": "del parameter.RayParams",
    "start its newcomer": "node.Node.start_head_processes = "
    "lambda _: services.start_ray_process(['touch', NOISE], 'newcomer', False).process.wait()",
    "loopback": "ray_constants.ENABLE_RAY_CLUSTER = True; "
    "node.Node.__init__ = lambda *_, **__: open(NOISE, 'w').close()",
}


@pytest.mark.parametrize("named", CHANGES)
def test_a_ray_that_has_changed_is_refused_before_it_makes_noise(fresh_bireme, tmp_path, named):
    code = "from ray._private import node, parameter, ray_constants, services\n"
    code += f"NOISE = {str(tmp_path / 'noise')!r}\n{CHANGES[named]}"
    told = fresh_bireme("cluster", "up", code=3, env=in_the_daemon(tmp_path, code)).stderr
    assert f"Ray {version('ray')} does not work as this Bireme expects" in told
    assert named in told and "Reinstall Ray" in told
    assert not (tmp_path / "noise").exists()


@pytest.mark.parametrize("agents", [["dashboard"], ["dashboard", "runtime_env", "new"]])
def test_a_raylet_with_other_agents_is_not_started(agents):
    start = ray_private._without_agents(lambda *_: pytest.fail("it was started"))
    with pytest.raises(ClusterError, match="would start agents"):
        start(["raylet", *(f"--{name}_agent_command=true" for name in agents)], "raylet")
