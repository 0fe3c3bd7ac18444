"""One history, bisected with the real command."""

import json
import shlex
import subprocess
import time
from pathlib import Path

from . import machine, project
from .plan import Plan
from .score import Score, Verdict

MAX_RUNS = 200
HANG_SECONDS = 300


def bisect(seed: int, plan: Plan, bireme: Path, home: Path) -> Score:
    hashes = machine.create(plan, plan.head)
    command = [str(bireme), "bisect", "--good", "c0", "--bad", f"c{plan.graph.last}", *plan.flags]
    command += ["--repo", plan.repo] if plan.repo else []
    command += ["--setup", " && ".join(plan.setup)] if plan.setup else []
    command += ["--max-runs", str(MAX_RUNS), "--json", "--", *project.command(plan)]
    cwd = plan.top if plan.repo else plan.tree
    env = machine.variables(plan)
    exports = shlex.join(f"{name}={value}" for name, value in env.items())
    (plan.top / "bisect.sh").write_text(
        f'cd {shlex.quote(str(cwd))}\nexport {exports}\n{shlex.join(command[:2])} "$@" '
        f"{shlex.join(word for word in command[2:] if word != '--json')}\n"
    )

    before, start = machine.snapshot(plan), time.monotonic()
    env = machine.inherited() | env | {"BIREME_HOME": str(home)}
    output, log = plan.top / "result.json", plan.top / "bisect.log"
    with output.open("w") as stdout, log.open("w") as stderr:
        streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        try:
            code = subprocess.call(command, cwd=cwd, env=env, timeout=HANG_SECONDS, **streams)
        except subprocess.TimeoutExpired:
            code = None
    seconds = time.monotonic() - start
    changed = {path for path, _ in before.items() ^ machine.snapshot(plan).items()}

    try:
        result = json.loads(output.read_text())
    except ValueError:
        result = {"message": log.read_text()[-300:]}
    verdict, detail = judge(code, result, hashes, plan.culprit)
    candidates = result.get("candidates")
    return Score(
        seed=seed,
        hazards=tuple(plan.hazards),
        runner=plan.runner,
        noisy=plan.noisy,
        verdict=verdict,
        detail=detail,
        confidence=min((c["confidence"] for c in result.get("culprits", ())), default=None),
        lists_truth=hashes[plan.culprit] in candidates if candidates else None,
        hidden=bool(plan.hidden & plan.decisive),
        changed=tuple(sorted(changed)),
        runs=result.get("runs", 0),
        seconds=seconds,
    )


def judge(code: int | None, result: dict, hashes: list[str], culprit: int) -> tuple[Verdict, str]:
    """`code` is None if the command hung."""

    def names(commits: list[str]) -> str:
        return ", ".join(f"c{hashes.index(c)}" if c in hashes else c for c in commits)

    truth = hashes[culprit]
    if blamed := [found["commit"] for found in result.get("culprits", ())]:
        if blamed != [truth]:
            return "wrong", f"blames {names(blamed)}, not c{culprit}"
        return ("right", "") if code == 0 else ("crash", f"the right answer, but exit {code}")
    if result.get("outcome") == "ambiguous" and truth not in result["candidates"]:
        return "wrong", f"blames one of {names(result['candidates'])}, not c{culprit}"
    said = " ".join(((result.get("error") or result).get("message") or "").split())
    if code in (1, 2) and "Traceback" not in said:
        return "stop", f"{result.get('reason') or 'refused'}: {said[:200]}"
    return "crash", "it hung" if code is None else f"exit {code}: {said}"
