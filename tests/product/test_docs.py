"""The manual's commands run, its links lead somewhere, and every ready job is valid."""

import os
import re
import shutil
import subprocess

import pytest

import bireme
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# The tutorial makes commits, whatever git's settings on this machine are.
GIT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_AUTHOR_NAME": "Ada",
    "GIT_AUTHOR_EMAIL": "ada@example.com",
    "GIT_COMMITTER_NAME": "Ada",
    "GIT_COMMITTER_EMAIL": "ada@example.com",
}


def relative(path):
    return str(path.relative_to(ROOT))


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def commands(page):
    """Each `$` line of the page's console blocks, with the output that it shows."""
    text = "".join(blocks(page, "console")).replace("\\\n", " ")
    return re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", text)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=relative)
def test_the_commands_run(fresh_bireme, tmp_path, page):
    for folder in ("configs", "tests/jobs/failures/logs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for command, shown in commands(page):
        done = subprocess.run(
            ["bash", "-c", command],
            cwd=tmp_path,
            env={**fresh_bireme.env, **GIT},
            capture_output=True,
            text=True,
        )
        cause = re.search(r"(?m)^Root cause: \w+", shown)
        assert done.returncode == (1 if cause and "bireme run" in command else 0), (
            f"$ {command}\n{done.stdout}{done.stderr}"
        )
        assert not cause or cause[0] in done.stdout
        culprit = r"(?m)^Culprit: \w+ (.*)"
        assert re.findall(culprit, done.stdout) == re.findall(culprit, shown)


@pytest.mark.parametrize("page", PAGES, ids=relative)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    linked = re.findall(r"\]\((docs/[^)#]*)", PAGES[0].read_text())
    assert set(map(relative, PAGES[1:])) <= set(linked)


def test_every_flag_in_the_manual_exists(fresh_bireme):
    used = {}
    for page in PAGES:
        text = "".join(blocks(page, "sh") + blocks(page, "console")).replace("\\\n", " ")
        for name, rest in re.findall(r"\bbireme (cluster \w+|\w+)(.*)", text):
            used.setdefault(name, set()).update(re.findall(r" (--[a-z-]+)", rest.split(" -- ")[0]))
    assert "--good" in used["bisect"]
    for name, flags in used.items():
        told = fresh_bireme(*name.split(), "--help", env={"COLUMNS": "200"}, code=0).stdout
        assert flags <= set(re.findall(r"--[a-z-]+", told)), name


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "\nroles:" in page.read_text()], ids=relative
)
def test_the_example_jobs_are_valid(tmp_path, page):
    for text in blocks(page, "yaml"):
        if re.search(r"(?m)^roles:", text):
            (tmp_path / "job.yaml").write_text(text)
            for folder in re.findall(r"(?m)^ *workdir: ([\w/-]+)", text):
                (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            assert bireme.load(tmp_path / "job.yaml").roles


def test_the_readmes_job_file_is_valid(tmp_path):
    (tmp_path / "job.yaml").write_text(blocks(ROOT / "README.md", "yaml")[0])
    assert list(bireme.load(tmp_path / "job.yaml").roles) == ["pserver", "trainer"]


@pytest.mark.parametrize("path", sorted((ROOT / "configs").rglob("*.yaml")), ids=relative)
def test_every_ready_job_is_valid(path):
    assert bireme.load(path).roles


def test_the_shell_completes_commands_and_flags(fresh_bireme):
    def complete(*words):
        asked = {"COMP_WORDS": " ".join(["bireme", *words]), "COMP_CWORD": str(len(words))}
        return fresh_bireme(env={"_BIREME_COMPLETE": "complete_bash", **asked}).stdout.split()

    assert complete("bis") == ["bisect"]
    assert complete("run", "--dr") == ["--dry-run"]
