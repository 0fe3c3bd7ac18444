"""Files that go onto a replica's PYTHONPATH."""
