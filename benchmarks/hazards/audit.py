"""Checks a history itself, without Bireme: each commit is tested by hand in a new clone."""

import re
import shlex
import shutil

from . import machine, project
from .forms.noise import LOSS_BETWEEN, TELLING_THROW
from .plan import Plan


def audit(plan: Plan) -> list[str]:
    """How the commits differ from what the plan says of them."""
    faults = []
    for number, commit in enumerate(plan.commits):
        machine.create(plan, number, fresh=True)
        command = " && ".join([*plan.setup, shlex.join(project.command(plan))])
        done = machine.shell(plan, command, FIXED_THROW=str(TELLING_THROW))
        shutil.rmtree(plan.top)
        loss = re.search(r"final loss (\S+)", done.stdout)
        if float(loss[1]) > LOSS_BETWEEN if loss else "wrong fee: 4" in done.stdout:
            seen = "the bug"
        else:
            seen = "another failure" if done.returncode else "a pass"
        if number in plan.hidden:
            expected = ["a pass", "another failure"]
        elif number in plan.bad:
            expected = ["the bug"]
        else:
            expected = ["another failure" if commit.other_fails else "a pass"]
        if seen not in expected:
            faults.append(f"c{number} shows {seen}, not {' or '.join(expected)}:\n{done.stdout}")
    return faults
