"""Bireme beside torchrun, Paddle's launcher and the bare shell, taking turns in one run.

    python benchmarks/launch.py [--repeats N] [ROW...]

Each figure is a median. Paddle's launcher is taken from PADDLE_PYTHON or .venv-paddle.
"""

import argparse
import contextlib
import json
import os
import pty
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent
PADDLE = Path(os.environ.get("PADDLE_PYTHON", ROOT / ".venv-paddle/bin/python"))
PYTHON = sys.executable

CRASH = """
import os, signal, time
if os.environ["RANK"] == "1":
    time.sleep(1.5)
    with open("crashed", "w") as file:
        file.write(repr(time.time()))
    os.kill(os.getpid(), signal.SIGSEGV)
time.sleep(100)
"""

TRAIN = """
import time, torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
x, y = torch.randn(512, 256), torch.randn(512, 1)
for step in range(-200, 1500):
    if step == 0:
        start = time.perf_counter()
    optimizer.zero_grad()
    loss = (model(x) - y).square().mean()
    loss.backward()
    optimizer.step()
    if step % 10 == 0:
        print("step", step, "loss", loss.item())
print("seconds", time.perf_counter() - start)
"""

FLOOD = """
import sys
block = b"".join(b"step %06d of many, and words to fill the line\\n" % n for n in range(1000))
for _ in range(10**9 // len(block)):
    sys.stdout.buffer.write(block)
print("loss 0.5")
"""


def timed(*words, code=0, **options):
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options}
    start = time.perf_counter()
    done = subprocess.run(list(map(str, words)), **options)
    assert done.returncode == code, f"{words} exited with {done.returncode}"
    return time.perf_counter() - start


def bireme(*words, **options):
    return timed(BIN / "bireme", *words, **options)


def asked(*words):
    return json.loads(
        subprocess.check_output([BIN / "bireme", *words, "--json"], stderr=subprocess.DEVNULL)
    )


def job(program, replicas, **keys):
    Path("program.py").write_text(program)
    role = {"replicas": replicas, "command": [PYTHON, "program.py"]}
    Path("job.yaml").write_text(json.dumps({"framework": "torch", "roles": {"t": role}, **keys}))


def torchrun(replicas, **options):
    where = ["--master-addr=127.0.0.1", "--master-port=29733"]
    return timed(BIN / "torchrun", f"--nproc-per-node={replicas}", *where, "program.py", **options)


def medians(repeats, *contenders):
    """They take turns, after one round that warms the caches."""
    rounds = [[contender() for contender in contenders] for _ in range(repeats + 1)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def report(work, ours, peer, theirs, unit="s"):
    print(
        f"{work}: {ours:.2f} {unit}; {peer}: {theirs:.2f} {unit}; ratio {ours / theirs:.2f}",
        flush=True,
    )


def warm(repeats):
    job("", 4)
    launch = [PADDLE, "-m", "paddle.distributed.launch", "--nproc_per_node=4", "--host=127.0.0.1"]
    ours, torch, paddle = medians(
        repeats,
        lambda: bireme("run", "job.yaml"),
        lambda: torchrun(4),
        lambda: timed(*launch, "program.py"),
    )
    report("4 no-op replicas, warm", ours, "torchrun", torch)
    report("4 no-op replicas, warm", ours, "paddle.distributed.launch", paddle)


def cold(repeats):
    def from_nothing():
        bireme("cluster", "down")
        return bireme("run", "job.yaml")

    job("", 4)
    ours, theirs = medians(repeats, from_nothing, lambda: torchrun(4))
    report("4 no-op replicas, cold", ours, "torchrun", theirs)


def our_memory(replicas):
    """Proportional set size of the command, the cluster and the reaper, in MB."""
    sleepers = [
        "--set",
        f"roles.t.replicas={replicas}",
        "--set",
        "roles.t.command=echo; exec sleep 99",
    ]
    with subprocess.Popen(
        [BIN / "bireme", "run", "job.yaml", *sleepers], stdout=subprocess.PIPE
    ) as run:
        for _ in range(replicas):
            run.stdout.readline()
        time.sleep(1.5)
        total, folder = 0, os.fsencode(Path.cwd())
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                ours = process.name == str(run.pid) or any(
                    word in (process / "cmdline").read_bytes()
                    for word in (b"reaper.py", b"ray::", b"/ray/core/", folder)
                )
                if ours:
                    total += int((process / "smaps_rollup").read_text().split("Pss:")[1].split()[0])
        run.send_signal(signal.SIGINT)
        run.communicate()
    return total / 1000


def many(repeats):
    def taking(replicas, *words):
        return lambda: bireme("run", "job.yaml", "--set", f"roles.t.replicas={replicas}", *words)

    job("", 4)
    true = ["--set", "roles.t.command=[true]"]
    few, lots = medians(repeats, taking(4, *true), taking(64, *true))
    report("64 replicas of `true`", lots, "4 of them", few)
    by_hand = f"for n in $(seq 64); do {PYTHON} program.py & done; wait"
    few, lots, bare = medians(repeats, taking(4), taking(64), lambda: timed("sh", "-c", by_hand))
    report("64 no-op Pythons", lots, "4 of them", few)
    report("64 no-op Pythons", lots, "64 started by a shell", bare)
    few, lots = our_memory(4), our_memory(64)
    print(f"our memory: {few:.0f} MB with 4 replicas, {lots:.0f} MB with 64 ({lots / 64:.1f} each)")


def crash(repeats):
    def since_crash(_):
        return time.time() - float(Path("crashed").read_text())

    job(CRASH, 4)
    ours, theirs = medians(
        repeats,
        lambda: since_crash(bireme("run", "job.yaml", code=1)),
        lambda: since_crash(torchrun(4, code=1)),
    )
    report("a segfault to the exit", ours, "torchrun", theirs)


def pserver(repeats):
    """The real Paddle job: from a pserver's SIGSEGV to our exit."""
    role = {
        "replicas": 2,
        "command": ["sh", "-c", f"echo pid $$; exec {PADDLE} {ROOT}/configs/paddle-ctr/ctr.py"],
    }
    Path("job.yaml").write_text(
        json.dumps(
            {
                "framework": "paddle",
                "env": {"STEPS": 10**6},
                "roles": {"pserver": role, "trainer": role},
            }
        )
    )

    def once():
        with subprocess.Popen(
            [BIN / "bireme", "run", "job.yaml"], stdout=subprocess.PIPE, text=True
        ) as run:
            pid = next(
                int(line.split()[-1]) for line in run.stdout if line.startswith("pserver.1 | pid")
            )
            next(line for line in run.stdout if "step 100 loss" in line)
            os.kill(pid, signal.SIGSEGV)
            start = time.perf_counter()
            assert "Root cause: SIGSEGV in pserver.1" in run.stdout.read()
        return time.perf_counter() - start

    print(f"a Paddle pserver's segfault to the exit: {medians(min(repeats, 3), once)[0]:.2f} s")


def training(repeats):
    def by_hand():
        for number in range(2):
            Path(f"{number}.log").unlink(missing_ok=True)
        one = f"OMP_NUM_THREADS={threads} {PYTHON} -u program.py"
        timed("sh", "-c", f"for n in 0 1; do {one} > $n.log & done; wait")
        return statistics.mean(float(Path(f"{n}.log").read_text().split()[-1]) for n in range(2))

    threads = max(1, len(os.sched_getaffinity(0)) // 2)
    job(TRAIN, 2, metrics={"seconds": r"seconds (\S+)", "loss": r"loss (\S+)"})
    ours, theirs = medians(repeats, lambda: asked("run", "job.yaml")["metrics"]["seconds"], by_hand)
    print(f"training, 2 replicas: {ours:.3f} s; by hand: {theirs:.3f} s; ratio {ours / theirs:.3f}")


def flood(repeats):
    shown, memory, own = [], [], []

    def redirected():
        Path("out").unlink(missing_ok=True)
        with open("out", "wb") as file:
            return timed(PYTHON, "program.py", stdout=file)

    def read(terminal):
        shown.append(0)
        with contextlib.suppress(OSError):
            while data := os.read(terminal, 1 << 16):
                shown[-1] += len(data)

    def on_a_terminal():
        ours, theirs = pty.openpty()
        reader = threading.Thread(target=read, args=(ours,))
        reader.start()
        start = time.perf_counter()
        run = subprocess.Popen([BIN / "bireme", "run", "job.yaml"], stdout=theirs)
        memory.append(os.wait4(run.pid, 0)[2].ru_maxrss)
        seconds, run.returncode = time.perf_counter() - start, 0
        os.close(theirs)
        reader.join()
        os.close(ours)
        result = asked("status")
        assert os.path.getsize(result["replicas"][0]["log"]) == os.path.getsize("out")
        own.append(result["metrics"]["duration"])
        bireme("rm", "last")
        return seconds

    for work, keys in (
        ("1 GB printed", {}),
        ("and searched for a metric", {"metrics": {"loss": r"loss (\S+)"}}),
    ):
        job(FLOOD, 1, **keys)
        theirs, ours = medians(repeats, redirected, on_a_terminal)
        report(work, ours, "a redirect", theirs)
        report("  the replica's own time", statistics.median(own[-repeats:]), "a redirect", theirs)
    print(f"  at most {max(shown) / 1e3:.0f} kB shown; the command took {max(memory) / 1e3:.0f} MB")
    Path("out").unlink()


def listing(repeats):
    job("", 1)
    folder = Path(asked("run", "job.yaml")["folder"])
    for count in (100, 1000):
        for number in range(count):
            shutil.copytree(folder, f"home-{count}/runs/20200101T000000.{number:06}-{number:08x}")

    def taking(count):
        return lambda: bireme("list", env={**os.environ, "BIREME_HOME": f"home-{count}"})

    few, lots = medians(repeats, taking(100), taking(1000))
    report("`list` with 1,000 runs", lots, "with 100", few)


ROWS = {row.__name__: row for row in (warm, cold, many, crash, pserver, training, flood, listing)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ.update(BIREME_HOME=f"{scratch}/home", RAY_ADDRESS="")
        try:
            for name in arguments.rows or ROWS:
                ROWS[name](arguments.repeats)
        finally:
            bireme("cluster", "down")
