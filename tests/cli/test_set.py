"""`set=` means the same to every function that takes it."""

import json
from pathlib import Path

import pytest

import bireme
from bireme_jobs.plain import to_plain
from support.cli import write_job


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"env.X": True, "env.Y": 1.5}, ["env.X=true", "env.Y=1.5"]),
        ({"env.X": ["a", None]}, ['env.X=["a", null]']),
        ({"env": {"X": False}}, ['env={"X": false}']),
        ({"roles.t.command": ("echo", "it's")}, ['roles.t.command=["echo", "it\'s"]']),
        (["env.X=a", "env.Y=b"], ["env.X=a", "env.Y=b"]),
        ("env.X=a", ["env.X=a"]),
    ],
)
def test_load_sweep_and_bisect_make_the_same_job(tmp_path, monkeypatch, overrides, words):
    monkeypatch.setenv("BIREME_HOME", str(tmp_path / "home"))
    # Detached, and with no process to go on in, they store the request and run nothing.
    monkeypatch.setattr("subprocess.run", lambda *_, **__: None)
    job = write_job(tmp_path, {"roles": {"t": {"command": "true"}}})
    loaded = bireme.load(job, set=overrides)
    assert list(loaded.overrides) == words
    for start in (bireme.sweep, bireme.bisect):
        result = start(job, over="max_restarts=0,1", set=overrides, detach=True)
        request = json.loads(Path(result.folder, "request.json").read_text())
        assert request["job"] == to_plain(loaded)
