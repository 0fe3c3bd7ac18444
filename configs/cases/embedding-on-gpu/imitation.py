"""Stands in for `bireme_worker.place`, which needs PyTorch or Paddle. Real scripts call that."""

import json
import os
from fnmatch import fnmatchcase


def place(layers, rules):
    """Each layer's device. As in `place`, the job's `placement` replaces the script's rules."""
    pairs = json.loads(os.environ.get("BIREME_PLACEMENT", "[]")) or rules.items()

    def device(name):
        parts = name.split(".")
        lineage = [".".join(parts[:depth]) for depth in range(len(parts) + 1)]
        matching = (where for rule, where in pairs if any(fnmatchcase(n, rule) for n in lineage))
        return next(matching, "gpu:0")

    rows = [
        {"name": name, "type": kind, "device": device(name), "parameters": size, "bytes": 4 * size}
        for name, (kind, size) in layers.items()
    ]
    with open(os.environ.get("BIREME_REPORT", os.devnull), "a") as report:
        print(json.dumps({"layers": rows}), file=report)
    return {row["name"]: row["device"] for row in rows}
