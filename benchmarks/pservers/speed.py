"""Tables on Bireme's pservers, beside Paddle's, the RPC example and local tables, taking turns.

    python benchmarks/pservers/speed.py [--repeats N] [ROW...]

Every row is a job of 2 trainers, and of 2 pservers if it needs them, on the model in clicks.py.
Each figure is a median. Paddle is taken from PADDLE_PYTHON or .venv-paddle.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
PADDLE = Path(os.environ.get("PADDLE_PYTHON", HERE.parents[1] / ".venv-paddle/bin/python"))
BIREME = Path(sys.executable).with_name("bireme")
ON_TORCH = [sys.executable, "on_torch.py"]


def job(framework, trainer, pserver=None, variant="placed", **keys):
    roles = {"trainer": {"replicas": 2, "command": trainer, "env": {"VARIANT": variant}, **keys}}
    if pserver:
        roles["pserver"] = {"replicas": 2, "command": pserver, "env": {"VARIANT": variant}}
    metrics = {"speed": r"^speed (\d+)", "auc": r"auc (\S+)"}
    return {"framework": framework, "workdir": str(HERE), "roles": roles, "metrics": metrics}


def served(variant="placed", **keys):
    pserver = [sys.executable, "-m", "bireme_worker.pserver"]
    return job("torch", ON_TORCH, pserver, variant, placement={"embedding": "pserver"}, **keys)


ROWS = {
    "bireme": served(),
    "prefetch": served("prefetch"),
    "stale": served("prefetch", staleness=1),
    "paddle": job("paddle", *[[str(PADDLE), "on_paddle.py"]] * 2),
    "rpc": job("torch", ON_TORCH, ON_TORCH, "rpc"),
    "local": job("torch", ON_TORCH),
    "apart": served("apart"),
    "alone": job("torch", ON_TORCH, variant="alone"),
}


def run(row, home):
    path = home / f"{row}.json"
    path.write_text(json.dumps(ROWS[row]))
    env = {**os.environ, "BIREME_HOME": str(home)}
    done = subprocess.run([BIREME, "run", path, "--json"], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:] + done.stdout
    return json.loads(done.stdout)["metrics"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("rows", nargs="*", help=", ".join(ROWS))
    options = parser.parse_args()
    rows = options.rows or [row for row in ROWS if row != "paddle" or PADDLE.exists()]
    results = {row: [] for row in rows}
    with tempfile.TemporaryDirectory() as home:
        try:
            for row in rows * options.repeats:
                results[row].append(run(row, Path(home)))
        finally:
            env = {**os.environ, "BIREME_HOME": home}
            subprocess.run([BIREME, "cluster", "down"], env=env, capture_output=True)
    speeds = {row: [2 * it["speed"] for it in its] for row, its in results.items()}
    first = statistics.median(speeds[rows[0]])
    print(f"{'':12} {'samples/s':>9} {'least to most':>18} {rows[0] + ' / this':>14} {'AUC':>7}")
    for row, its in speeds.items():
        speed, area = statistics.median(its), statistics.median(it["auc"] for it in results[row])
        spread = f"{min(its):,.0f} to {max(its):,.0f}"
        print(f"{row:12} {speed:9,.0f} {spread:>18} {first / speed:14.2f} {area:7.4f}")


if __name__ == "__main__":
    main()
