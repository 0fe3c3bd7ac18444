"""What is derived from a journal may be cut, emptied or zeroed by a power cut."""

from pathlib import Path

import pytest

from support.cli import write_job
from support.git import git

DAMAGE = {
    "cut": lambda data: data[: len(data) // 2],
    "empty": lambda data: b"",
    "zeroed": lambda data: bytes(len(data)),
}


def damage(result, how="cut"):
    for name in ("summary.json", "result.json", "standing.json"):
        if (path := Path(result["folder"], name)).exists():
            path.write_bytes(DAMAGE[how](path.read_bytes()))


def listed(bireme, result):
    done = bireme("list", "--json", code=0)
    return next(row for row in done.json["runs"] if row["id"] == result["id"])


def timeless(result):
    return {key: value for key, value in result.items() if key != "seconds"}


def project(folder):
    folder.mkdir()
    git(folder, "init", "-b", "main")
    for number in range(5):
        (folder / "test.sh").write_text(f"exit $(({number} > 2))\n")
        git(folder, "add", "-A")
        git(folder, "commit", "-m", f"Commit {number}")
    return ["bisect", "--json", "--good", "main~4", "--bad", "main", "--deterministic"]


@pytest.mark.parametrize("kind", ["run", "sweep", "commits", "values", "spent"])
def test_the_journal_gives_the_same_result(bireme, tmp_path, kind):
    job = write_job(tmp_path, {"env": {"N": 9}, "roles": {"t": {"command": "[ $N -lt 3 ]"}}})
    values = ["bisect", "--json", "--job", job, "--over", "env.N=1..5", "--deterministic"]
    words = {
        "run": ["run", job, "--json"],
        "sweep": ["sweep", job, "--json", "--over", "env.N=1,5"],
        "commits": [*project(tmp_path / "repo"), "--", "sh test.sh"],
        "values": values,
        "spent": [*values, "--max-runs", 3],
    }[kind]
    result = bireme(*words, cwd=tmp_path / "repo").json
    identity, row = result["id"], listed(bireme, result)
    title = bireme("report", identity, "--json").json["title"]
    for how in DAMAGE:
        damage(result, how)
        assert listed(bireme, result) == row
        damage(result, how)
        assert timeless(bireme("status", identity, "--json", code=0).json) == timeless(result)
    damage(result)
    assert bireme("report", identity, "--json", code=0).json["title"] == title
    damage(result)
    if kind == "run":
        assert len(bireme("resume", identity, "--json", code=1).json["attempts"]) == 2
    else:
        resumed = bireme("resume", identity, "--json", code=0).json
        assert resumed["state"] == "finished"
        assert (resumed["runs"] > result["runs"]) == (kind == "spent")


def test_what_cannot_be_rebuilt_names_the_file_and_the_way(bireme, tmp_path):
    repo = tmp_path / "repo"
    result = bireme(*project(repo), "--", "sh test.sh", cwd=repo, code=0).json
    damage(result)
    repo.rename(tmp_path / "moved")
    told = bireme("status", result["id"], code=2).stderr
    assert f"{result['folder']}/result.json is damaged" in told
    assert f"there is no {repo}" in told
    assert f"`bireme status {result['id']}` rebuilds it" in told
    assert "delete" not in told
    (tmp_path / "moved").rename(repo)
    assert bireme("status", result["id"], "--json").json["culprits"] == result["culprits"]


def test_an_unfinished_sweep_is_resumed(bireme, tmp_path):
    job = write_job(tmp_path, {"roles": {"t": {"command": "true"}}})
    result = bireme("sweep", job, "--json", "--over", "env.N=1,2", code=0).json
    journal = Path(result["folder"], "journal.jsonl")
    journal.write_text(journal.read_text().splitlines(keepends=True)[0])
    damage(result)
    shown = bireme("status", result["id"], code=0).stdout
    assert "standing.json is damaged" in shown
    assert f"`bireme resume {result['id']}`" in shown
    assert bireme("resume", result["id"], "--json", code=0).json["runs"] == 2


def test_a_summary_that_was_never_finished_gives_way_to_the_result(command, staged):
    run = staged({"trainer": 1})
    run.finish("succeeded")
    run.entry.write_summary("running")
    assert listed(command, {"id": run.id})["state"] == "succeeded"
