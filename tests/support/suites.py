"""Trials of real test runners, started as a node starts them but with no cluster."""

import os
import shlex
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from bireme_bisect.bisection.options import Options
from bireme_bisect.bisection.reading import read_run
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.bisection.verdicts import Rules, judge, targets
from bireme_bisect.suites.store import Reports
from bireme_bisect.trials.pool import TrialSpec
from bireme_jobs.failures.reader import Log, status_of, to_failure
from bireme_jobs.spec import JobSpec
from bireme_launcher.node import environment, startup
from bireme_launcher.protocol.checkout import Checkout
from bireme_launcher.result import ReplicaResult, RunResult
from bireme_launcher.store import layout

PYTHON = shlex.quote(os.environ.get("SUITE_PYTHON", sys.executable))
PYTEST = f"{PYTHON} -m pytest -p no:cacheprovider"
UNITTEST = f"{PYTHON} -m unittest"


class Bench:
    """The folder of one bisect, whose ends are called "good" and "bad"."""

    def __init__(self, folder):
        self.folder, self.trials = folder, []
        self.reports = Reports(folder)
        self.output = ""

    def run(self, at, files, *commands, secrets=None, watched=True, **options):
        """A commit with these files, and a replica for each command."""
        number = len(self.trials) + 1
        root, folder = self.folder / f"checkout{number}", self.folder / "runs" / str(number)
        for name, text in {"pytest.ini": "", **files}.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
            os.utime(root / name, (1e9, 1e9))
        (folder / layout.OUTPUT).mkdir(parents=True)
        own = {"BIREME_CHECKOUT": str(root), "BIREME_OUTPUT": str(folder / layout.OUTPUT)}
        own |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **(secrets or {})}
        replicas = [self._replica(root, folder, n, c, own, watched) for n, c in enumerate(commands)]
        failure = None
        if failed := next((r for r in replicas if r.exit_code), None):
            status = status_of(failed.exit_code, None)
            failure = to_failure(Log.tail(failed.log, 2**20).cause(status), status)
            failure = replace(failure, role="main", index=failed.index)
        state = "failed" if failure else "succeeded"
        result = RunResult("id", "job", state, str(folder), 0, tuple(replicas), failure)
        job = JobSpec(name="job", workdir=str(root), roles={}, secrets=tuple(secrets or ()))
        spec = TrialSpec(job, Checkout(str(root), at, "project", files), secrets)
        self.trials.append(read_run(Trial(number, at, state), spec, result, Options(**options)))
        return self.trials[-1]

    def _replica(self, root, folder, index, command, own, watched):
        log, tests = (folder / path(f"main.{index}", 0) for path in (layout.log, layout.tests))
        for path in (log, tests):
            path.parent.mkdir(parents=True, exist_ok=True)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
        own = own | {"BIREME_TESTS": str(tests)} if watched else own
        env = environment.compose(inherited, {}, own, Path(startup.__path__[0]))
        started = time.time()
        with log.open("wb") as out:
            argv = environment.argv(command)
            code = subprocess.run(argv, cwd=root, env=env, stdout=out, stderr=out).returncode
        self.output = log.read_text(errors="replace")
        code = 128 - code if code < 0 else code
        return ReplicaResult("main", index, "host", (), str(log), code, started=started)

    def report(self, *arguments, **options):
        return self.reports.load(self.run("bad", *arguments, **options).report)

    def rules(self, **flags):
        ends = frozenset({"bad"}), frozenset({"good"})
        return Rules(*ends, deterministic=True, reports=self.reports, **flags)

    def target(self, **flags):
        rules = self.rules(**flags)
        return next(iter(targets(self.trials, rules)), None) if rules.learns else None

    def judged(self, **flags):
        return judge(self.trials, self.rules(**flags), self.target(**flags))

    def verdicts(self, **flags):
        """By commit: "pass", "fail" or "value", or else why the run says nothing."""
        return {
            j.trial.at: j.trial.description if j.verdict in ("skip", "wasted") else j.verdict.value
            for j in self.judged(**flags)
        }
