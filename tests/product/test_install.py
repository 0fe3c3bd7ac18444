"""Bireme as a new user installs it."""

import importlib.metadata
import ipaddress
import os
import re
import shutil
import subprocess
import sys

import pytest

from support import ROOT
from support.cli import BIN

needs_strace = pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")


def call(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the checkout's files as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("jobs", "launcher", "bisect", "cli"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "-A"], [*who, "commit", "-m", "all"]):
        call("git", *words, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    call(sys.executable, "-m", "venv", folder)
    return folder / "bin"


def addresses(trace):
    """Each system call that names an internet address, with that address."""
    pattern = r'(\w+)\(.*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"'
    for name, text in re.findall(pattern, trace):
        address = ipaddress.ip_address(text)
        yield name, getattr(address, "ipv4_mapped", None) or address


@needs_strace
@pytest.mark.slow
def test_the_ray_of_these_tests_calls_nobody(tmp_path):
    assert_a_first_run_keeps_to_loopback(BIN, tmp_path)


@needs_strace
@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_init_and_run_work_and_reach_nothing_beyond_loopback(source, venv, tmp_path, origin):
    if origin == "wheel":
        call(venv / "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        (target,) = tmp_path.glob("bireme-*.whl")
    else:
        target = f"git+file://{source}"
    call(venv / "pip", "uninstall", "--yes", "bireme")
    # The versions that these tests run on, so that an old Ray is shown to be accepted, and quiet.
    here = {found.name: found.version for found in importlib.metadata.distributions()}
    pins = tmp_path / "pins.txt"
    pins.write_text("".join(f"{name}=={here[name]}\n" for name in here.keys() - {"bireme", "pip"}))
    call(venv / "pip", "install", "--no-compile", "--constraint", pins, target)
    assert_a_first_run_keeps_to_loopback(venv, tmp_path)


def assert_a_first_run_keeps_to_loopback(venv, tmp_path):
    (tmp_path / "home").mkdir()
    env = {"PATH": os.defpath, "HOME": str(tmp_path / "home")}
    # Ray's own calls come within seconds of its start, so the cluster is left up for a while.
    script = (
        f"{venv}/bireme init j && {venv}/bireme run j/job.yaml; s=$?; sleep 5; "
        f"{venv}/bireme cluster down; exit $s"
    )
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    output = call(
        "strace",
        "-f",
        "--seccomp-bpf",
        "-o",
        "trace",
        "-e",
        calls,
        "sh",
        "-c",
        script,
        cwd=tmp_path,
        env=env,
    )
    assert "succeeded" in output
    trace = (tmp_path / "trace").read_text()
    seen = set(addresses(trace))
    assert {"bind", "connect"} <= {name for name, _ in seen}
    assert [(name, address) for name, address in seen if not address.is_loopback] == []
    assert "htons(53)" not in trace
    assert [path.name for path in (tmp_path / "home").iterdir()] == [".local"]
