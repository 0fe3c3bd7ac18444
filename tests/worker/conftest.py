import json
import os

import pytest


@pytest.fixture(autouse=True)
def outside_a_launch(monkeypatch):
    launch = ("BIREME_PLACEMENT", "BIREME_GPUS", "BIREME_REPORT", "BIREME_REPLICAS")
    for name in (*launch, "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def reported(tmp_path, monkeypatch):
    """Stand in for the launcher: `reported("layers")` gives that key of each such message."""
    path = tmp_path / "report.jsonl"
    monkeypatch.setenv("BIREME_REPORT", os.fspath(path))

    def read(key):
        lines = path.read_text().splitlines() if path.exists() else []
        return [message[key] for message in map(json.loads, lines) if key in message]

    return read
