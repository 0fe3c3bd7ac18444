import functools
import shutil
from types import SimpleNamespace

import pytest

from support.chromium import Chromium
from support.cli import write_job
from support.git import git as run_git

MARKUP = (
    '</title></code><script>document.title="run"</script><img src=x onerror=alert(1)> '
    "``` | [link](https://example.com/a) @everyone **bold** [red]x[/red] {{ 7*7 }} \x1b[2J(#12)"
)
DECLARED, INHERITED, WRITTEN = "declared-4f9a1c", "inherited-77b2e0", "written-c3d5e8"


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("chromium is not on PATH")
    browser = Chromium(program, tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def home(tmp_path, monkeypatch):
    """For what is stored and read within the test's own process."""
    monkeypatch.setenv("BIREME_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="session")
def real(bireme, tmp_path_factory):
    """A real bisect, run and sweep, with markup and secrets wherever a user can put them."""
    repo = tmp_path_factory.mktemp("project")

    git = functools.partial(run_git, repo, author="*Demo* @demo")

    def commit(subject, **files):
        for name, text in files.items():
            (repo / f"{name}.py").write_text(text)
        git("add", "-A")
        git("commit", "--allow-empty", "-m", subject)
        return git("rev-parse", "HEAD")

    git("init", "-b", "main")
    git("remote", "add", "origin", "https://user:remote-9e1f7a@github.com/example/project.git")
    job = {
        "env": {"API_KEY": WRITTEN, "N": 1},
        "secrets": ["HUB"],
        "metrics": {"loss": r"loss (\S+)"},
        "roles": {"trainer": {"replicas": 2, "command": "python3 -B train.py"}},
    }
    write_job(repo, job)
    train = (
        "import os, zoo\n"
        "print('loss 2\\nloss 1')\n"
        "print('loss nan', *map(os.environ.get, ['HUB', 'CI_TOKEN', 'API_KEY']))\n"
        f"print('````', {MARKUP!r}, sep='\\n', flush=True)\n"
        "zoo.step(int(os.environ['N']))\n"
    )
    good = commit("Begin", train=train, zoo="def step(n): pass\n")
    commit("Wait")
    broken = f"def step(n):\n    if n: raise ValueError({MARKUP!r})\n"
    culprit = commit(MARKUP, zoo=broken, aardvark="")
    commit("Go on")
    secrets = {"HUB": DECLARED, "CI_TOKEN": INHERITED}

    def stored(*words, code=0):
        return bireme(*words, code=code, cwd=repo, env=secrets)

    def identity(command, *words, code=0):
        return stored(command, "--json", *words, code=code).json["id"]

    ends = ["--good", good, "--bad", "main", "--deterministic"]
    ids = {
        "bisect": identity("bisect", *ends, "--job", "job.yaml"),
        "run": identity("run", "job.yaml", "--set", "max_restarts=1", code=1),
        "sweep": identity("sweep", "job.yaml", "--over", "env.N=0,1", "--over", "env.X=<img>|"),
    }
    pages = {kind: repo.parent / f"{kind}-{ids[kind]}.html" for kind in ids}
    markdown = {
        kind: stored("report", ids[kind], "--html", pages[kind], "--json").json["markdown"]
        for kind in ids
    }
    return SimpleNamespace(
        ids=ids,
        pages=pages,
        markdown=markdown,
        bireme=stored,
        culprit=culprit,
        markup=MARKUP.replace("\x1b[2J", ""),
        secrets=(DECLARED, INHERITED, WRITTEN, "remote-9e1f7a"),
    )
