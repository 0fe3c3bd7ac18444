"""What runs in `python -m bireme_worker.pserver`."""
