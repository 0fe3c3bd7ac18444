"""A plan on the disk: the repository, the user's tree and their virtualenv."""

import hashlib
import os
import subprocess
import sysconfig
import venv
from pathlib import Path

from . import project
from .plan import Files, Plan

GIT_CONFIG = """\
[user]
name = A User
email = user@example.com
[uploadpack]
allowFilter = true
allowAnySHA1InWant = true
"""
LFS_CONFIG = """\
[filter "lfs"]
clean = git-lfs clean -- %f
smudge = git-lfs smudge -- %f
process = git-lfs filter-process
required = true
"""


def inherited() -> dict[str, str]:
    """Our environment, less whatever would make a history differ from machine to machine."""
    foreign = ("GIT_", "PYTEST_", "PYTHON", "RAY_ADDRESS", "BIREME_", "MAKE", "MFLAGS")
    return {name: value for name, value in os.environ.items() if not name.startswith(foreign)}


def variables(plan: Plan) -> dict[str, str]:
    """What the user's shell has set."""
    return {
        "PATH": f"{plan.venv}/bin:{plan.top}/bin:{os.environ['PATH']}",
        "VIRTUAL_ENV": str(plan.venv),
        "GIT_CONFIG_GLOBAL": str(plan.top / "gitconfig"),
        "GIT_CONFIG_NOSYSTEM": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        **plan.env,
    }


def shell(plan: Plan, command: str, **more: str) -> subprocess.CompletedProcess[str]:
    """Runs a command as the user would, in their tree."""
    env = inherited() | variables(plan) | more
    merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, shell=True, cwd=plan.tree, env=env, text=True, **merged)


def git(plan: Plan, folder: Path, *words: str | Path, stdin: bytes | None = None) -> str:
    env = inherited() | variables(plan)
    done = subprocess.run(["git", *words], cwd=folder, env=env, input=stdin, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"git {words[0]} failed in {folder}: {done.stderr.decode()}")
    return done.stdout.decode()


def create(plan: Plan, head: int, fresh: bool = False) -> list[str]:
    """Gives the commits' hashes. A `fresh` tree is patched, and has nothing stale in it."""
    _write(plan.top, {"gitconfig": GIT_CONFIG + LFS_CONFIG * bool(plan.lfs_objects)})
    (plan.top / "bin").mkdir()
    hashes = _repository(plan, head)
    _virtualenv(plan)
    _write(plan.tree, plan.local_files)
    for patch in plan.patches if fresh else ():
        shell(plan, f"git apply {patch}")
    for command in plan.preparations:
        if (done := shell(plan, command)).returncode:
            raise RuntimeError(f"{command} failed in {plan.tree}: {done.stdout}")
    # These may fail, as they did for a user who stands at a broken commit.
    for command in () if fresh else plan.leftovers:
        shell(plan, command)
    return hashes


def snapshot(plan: Plan) -> dict[str, object]:
    """All that a bisect must leave as it was. Python may cache bytecode wherever it imports."""
    found: dict[str, object] = {}
    for root in (plan.tree.parent, plan.venv):
        for path in root.rglob("*"):
            if "__pycache__" in path.parts:
                continue
            if path.is_symlink():
                content = os.readlink(path)
            else:
                content = path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest()
            found[str(path.relative_to(plan.top))] = (path.lstat().st_mode, content)
    return found


def _bytes(content: str | bytes) -> bytes:
    return content if isinstance(content, bytes) else content.encode()


def _write(folder: Path, files: Files) -> None:
    for name, content in files.items():
        path = Path(os.path.normpath(folder / name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_bytes(content))
        if _bytes(content).startswith(b"#!"):
            path.chmod(0o755)


def _stream(plan: Plan) -> bytes:
    """For `git fast-import`. Commit N has the subject and the tag cN."""
    lines: list[str | bytes] = []
    for number, parents in enumerate(plan.graph.parents):
        lines += [f"commit refs/tags/c{number}", f"mark :{number + 1}"]
        lines += [f"committer A User <user@example.com> {1_700_000_000 + 3600 * number} +0000"]
        lines += [f"data {len(f'c{number}')}", f"c{number}"]
        lines += [f"{'merge' if n else 'from'} :{parent + 1}" for n, parent in enumerate(parents)]
        lines.append("deleteall")
        for path, content in project.files(plan, number).items():
            data = _bytes(content)
            mode = 755 if data.startswith(b"#!") else 644
            lines += [f"M {mode} inline {path}", f"data {len(data)}", data]
        lines += ["", f"get-mark :{number + 1}"]
    lines += ["reset refs/heads/main", f"from :{len(plan.commits)}", ""]
    return b"\n".join(map(_bytes, lines))


def _repository(plan: Plan, head: int) -> list[str]:
    main = plan.tree.with_name("main") if plan.linked_worktree else plan.tree
    init = ["init", "--template=", "--initial-branch=main", f"--object-format={plan.object_format}"]
    if plan.clone is None:
        origin = main / ".git"
        git(plan, plan.top, *init, main)
    else:
        origin = plan.upstream
        git(plan, plan.top, *init, "--bare", origin)
    hashes = git(plan, origin, "fast-import", "--quiet", stdin=_stream(plan)).split()
    _write(origin, plan.lfs_objects)
    if plan.clone is not None:
        git(plan, plan.top, "clone", "--no-checkout", *plan.clone, origin.as_uri(), main)
    _write(main / ".git", plan.git_files)
    for key, value in plan.config.items():
        git(plan, main, "config", key, value)
    if plan.linked_worktree:
        git(plan, main, "worktree", "add", "--detach", plan.tree, hashes[head])
    else:
        git(plan, main, "checkout", "--force", "main" if head == plan.graph.last else hashes[head])
    return hashes


def _virtualenv(plan: Plan) -> None:
    venv.create(plan.venv, symlinks=True)
    if plan.runner == "pytest" or any("-m pip" in command for command in plan.setup):
        site = next(plan.venv.glob("lib/*/site-packages"))
        _write(site, {"borrowed.pth": sysconfig.get_path("purelib") + "\n"})
