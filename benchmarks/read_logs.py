"""How reading a failed job's log scales, against grep on the same file.

    python benchmarks/read_logs.py [--sizes 100 1000] [--hostile-size 20]

Sizes are in MB. It exits 1 if a reading is wrong, if time or memory grows faster than it should,
or if any hostile log stalls the reader.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

FIXTURES = Path(__file__).resolve().parents[1] / "tests/jobs/failures/logs"
CRASH = (FIXTURES / "glog-check.log").read_bytes()
PLACE = "shard_table.cc:218"
HEALTHY = b"".join(
    b"I0314 09:12:44.%06d  4410 trainer.cc:88] epoch 3 step %d loss 0.%04d error_rate 0.12\n"
    % (n, n, n * 7919 % 10000)
    for n in range(1000)
)
HOSTILE = {
    "one endless line": b"x",
    "empty lines": b"\n",
    "one-letter lines": b"a\n",
    "progress bar": b"\r 12%|#2   | 60/500 [00:31<03:50,  1.91it/s, loss=0.3]",
    "progress bar in UTF-8": "".join(
        f"\r{n // 10:3}%|{'█' * (n // 100):10}| {n}/1000 [00:31<03:50, 1.91it/s]"
        for n in range(1000)
    ).encode(),
    "steps in GBK": "".join(f"第 {n} 步 损失 0.{n}\n" for n in range(20000)).encode("gbk"),
    "caught tracebacks": (FIXTURES / "torch-spawn.log").read_bytes() + b"step 1 loss 0.3\n",
    "refused connections": (FIXTURES / "brpc-refused.log").read_bytes(),
    "traceback headers": b"Traceback (most recent call last):\n",
    "headers on one line": b"Traceback (most recent call last)",
    "frames": b'  File "a.py", line 1, in f\n',
    "exception names": b"ValueError:\n",
    "glog lines on one line": b"E0101 00:00:00.000001 1 a.cc:1] Check failed",
    "nested templates": b"    @ 0x1 " + b"a<" * 2000 + b"\n*** SIGSEGV (@0x0) received by \n",
    "paths": b"OSError: " + b"/a.b" * 500 + b"\n",
    "digits": b"error: " + b"1" * 1990 + b"\n",
    "escape codes": b"\x1b[",
    "binary": bytes(range(256)),
    "a replica a line": b"".join(b"[rank%d]: KeyError: 'a'\n" % n for n in range(20000)),
}
# CPU time, so that a busy machine does not bend the line.
READER = """
import json, re, sys, time
from pathlib import Path
from bireme_jobs.failures.diagnose import diagnose
start = time.process_time()
failure = diagnose([sys.argv[1]]).failure
peak = int(re.search(r"VmHWM:\\s+(\\d+)", Path("/proc/self/status").read_text())[1])
print(json.dumps([time.process_time() - start, peak / 1024, failure.location]))
"""
# A hostile log may cost this much more than a healthy one of its size.
STALL_SECONDS = 5


@dataclass(frozen=True)
class Reading:
    seconds: float
    mebibytes: float
    location: str | None


def write(path: Path, unit: bytes, megabytes: int) -> None:
    chunk = unit * (1_000_000 // len(unit) + 1)
    with open(path, "wb") as log:
        while log.tell() < megabytes * 1_000_000:
            log.write(chunk)
        log.write(b"\n" + CRASH)


def read(path: Path) -> Reading:
    done = subprocess.run([sys.executable, "-c", READER, path], capture_output=True, check=True)
    return Reading(*json.loads(done.stdout))


def grep(path: Path) -> float:
    """What a person would do instead."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    pattern = "Traceback|Check failed|SIG[A-Z]+|Fatal|Error|error:"
    subprocess.run(["grep", "-acE", pattern, path], capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=[100, 1000])
    parser.add_argument("--hostile-size", type=int, default=20)
    options = parser.parse_args()
    faults = []
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log"
        print(f"{'log':<24}{'MB':>6}{'CPU s':>8}{'peak MiB':>10}{'x grep':>8}")
        readings = []
        for size in options.sizes:
            write(log, HEALTHY, size)
            readings.append(it := read(log))
            ratio = it.seconds / grep(log)
            print(f"{'healthy':<24}{size:>6}{it.seconds:>8.2f}{it.mebibytes:>10.0f}{ratio:>8.1f}")
        small, large = readings
        if large.seconds / options.sizes[1] > 1.5 * small.seconds / options.sizes[0]:
            faults.append("time grows faster than the log")
        if large.mebibytes > 1.2 * small.mebibytes:
            faults.append("memory grows with the log")
        if {small.location, large.location} != {PLACE}:
            faults.append("the crash was not found")
        allowed = STALL_SECONDS + large.seconds * options.hostile_size / options.sizes[1]
        for name, unit in HOSTILE.items():
            write(log, unit, options.hostile_size)
            it = read(log)
            print(f"{name:<24}{options.hostile_size:>6}{it.seconds:>8.2f}{it.mebibytes:>10.0f}")
            if it.seconds > allowed:
                faults.append(f"{name}: stalled")
    for fault in faults:
        print(f"FAILED: {fault}")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
