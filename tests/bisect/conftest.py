"""Real git repositories, made quickly."""

import subprocess
import sys
from pathlib import Path

import pytest

from support import SHARED
from support.git import git


class Repo:
    """Commits are tagged with their names, so a name is also a revision."""

    def __init__(self, path, *options):
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)
        self.git("init", "-q", "-b", "main", *options)

    def git(self, *arguments, stdin=None):
        return git(self.path, *arguments, stdin=stdin)

    def __getitem__(self, revision):
        return self.git("rev-parse", f"{revision}^{{commit}}")

    def write(self, files):
        for name, text in files.items():
            path = self.path / name
            if text is None:
                path.unlink()
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            if text.startswith("#!"):
                path.chmod(0o755)

    def commit(self, name, files=None):
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", name)
        self.git("tag", name)
        return self[name]

    def graph(self, parents, files):
        """`parents` is in order, oldest first; `files(name)` is that commit's whole tree."""
        marks = {name: number for number, name in enumerate(parents, 1)}
        stream = []
        for name, above in parents.items():
            stream += [f"commit refs/tags/{name}", f"mark :{marks[name]}"]
            stream += [f"committer Test <test@example.com> {1_700_000_000 + marks[name]} +0000"]
            stream += [f"data {len(name)}", name]
            stream += [f"{'merge' if n else 'from'} :{marks[p]}" for n, p in enumerate(above)]
            stream.append("deleteall")
            for path, text in files(name).items():
                mode = 755 if text.startswith("#!") else 644
                stream += [f"M {mode} inline {path}", f"data {len(text.encode())}", text]
        stream += ["reset refs/heads/main", f"from :{len(marks)}", ""]
        self.git("fast-import", "--quiet", stdin="\n".join(stream).encode())
        self.git("reset", "-q", "--hard")
        return self

    def line(self, count, files):
        """Commits c0, c1, ...; `files(number)` is that commit's whole tree."""
        parents = {f"c{i}": [f"c{i - 1}"] if i else [] for i in range(count)}
        return self.graph(parents, lambda name: {"number": name[1:], **files(int(name[1:]))})

    def snapshot(self):
        """Every file, git's own too, with its content and time.

        Git renews the time of an object that a borrower writes again, to keep it from being pruned.
        """
        return {
            str(path): (path.read_bytes(), "objects" in path.parts or path.stat().st_mtime_ns)
            for path in self.path.rglob("*")
            if path.is_file()
        }


@pytest.fixture
def new_repo(tmp_path):
    return lambda name, *options: Repo(tmp_path / name, *options)


@pytest.fixture
def repo(new_repo):
    return new_repo("project")


@pytest.fixture
def replayed(new_repo, tmp_path):
    """The shape of Paddle's history, with a file `state` that says good or bad."""
    script = SHARED / "bin/replay-history"
    if not script.exists():
        pytest.skip(f"needs {script}")
    subprocess.run([sys.executable, script, tmp_path / "replayed"], check=True)
    return new_repo("replayed")


@pytest.fixture
def dice(tmp_path):
    """Gives shell text for a number from 0 to 99 that differs from run to run.

    The throws at one commit or value are a fixed sequence that covers the range evenly, so no order
    of the runs can bring a streak of bad luck. Dice that must not agree get different steps.
    """
    script = tmp_path / "dice" / "throw"
    script.parent.mkdir()
    script.write_text(
        'throws="$0.$1.$2"; echo >> "$throws"\n'
        'first=$(echo "$1 $2" | cksum | cut -d" " -f1)\n'
        'echo $(( (first + $1 * $(wc -l < "$throws")) % 100 ))\n'
    )
    return lambda step=61, at="$BIREME_COMMIT": f"$(sh {script} {step} {at})"


@pytest.fixture
def answer(bireme):
    """Runs a command with --json, checks its exit code and gives the JSON."""

    def run(command, *arguments, code=0, **options):
        return bireme(command, "--json", *arguments, code=code, **options).json

    return run


@pytest.fixture
def bisect(answer, repo):
    """`answer` for a bisect, by default in `repo`."""
    return lambda *arguments, cwd=repo.path, **more: answer("bisect", *arguments, cwd=cwd, **more)
