"""Ray in a virtualenv of ours, which hosts that share a home and are alike also share."""

import base64
import fcntl
import hashlib
import io
import os
import platform
import shutil
import zipfile
from pathlib import Path

from bireme_jobs.errors import ClusterError
from bireme_launcher.cluster.ssh.host.processes import Starter, last_words
from bireme_launcher.store.private import private_folder


def virtualenv(python: str, ray: str) -> Path:
    real = Path(python).resolve()
    kind = f"{real} {platform.machine()} {platform.libc_ver()}"
    name = f"ray-{ray}-{real.name}-{hashlib.sha256(os.fsencode(kind)).hexdigest()[:8]}"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "bireme" / name


def installed(python: str, ray: str) -> bool:
    return (virtualenv(python, ray) / "installed").exists()


def install(starter: Starter, python: str, ray: str, pip: str) -> None:
    """`pip` is pip itself, zipped: Debian's Python comes with neither it nor ensurepip."""
    folder = virtualenv(python, ray)
    with (private_folder(folder.parent) / f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if installed(python, ray):
            return
        shutil.rmtree(folder, ignore_errors=True)
        try:
            _install(starter, python, folder, ray, pip)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        (folder / "installed").touch()


def _install(starter: Starter, python: str, folder: Path, ray: str, pip: str) -> None:
    def run(what: str, *command: str | Path) -> None:
        if starter.start(command, log).wait():
            raise ClusterError(f"cannot {what}.", f"Its last words were:\n{last_words(log)}")

    tools = private_folder(folder) / "tools"
    log, ours = tools / "log", folder / "bin" / "python"
    zipfile.ZipFile(io.BytesIO(base64.b64decode(pip))).extractall(tools)
    run(f"make a virtualenv with {python}", python, "-I", "-m", "venv", "--without-pip", folder)
    run(
        f"install Ray {ray} with pip",
        *(ours, "-I", tools / "pip", "install", f"ray[default]=={ray}", "--no-user"),
        # Compiling all of Ray takes longer than installing it, and little of it is ever run.
        *("--no-compile", "--prefer-binary", "--no-input", "--disable-pip-version-check"),
    )
    run("import the Ray that pip installed", ours, "-I", "-c", "import ray")
    shutil.rmtree(tools)
