"""Commits that cannot be tested as they are, or that have another bug."""

import difflib
from functools import partial

from ..graph import Commits
from ..plan import Plan, Unfit
from ..project import SCRIPTS, SUITES
from .form import Forms

FORMS = Forms()


def _break(plan: Plan, commits: Commits) -> None:
    for commit in plan.at(commits):
        commit.broken = True


@FORMS.add("broken")
def syntax_error(plan: Plan) -> None:
    _break(plan, plan.stretch())


@FORMS.add("broken")
def failing_setup(plan: Plan) -> None:
    plan.put("configure.sh", "echo configured\n")
    plan.put("configure.sh", "echo 'error: no such option' >&2\nexit 2\n", plan.stretch())
    plan.setup.append("sh configure.sh")


# A second bug that came in during the range and lasted to its end would be as good an answer.
@FORMS.add("second-bug", claims=("other",), runners=SCRIPTS)
def comes_first(plan: Plan) -> None:
    for commit in plan.at(plan.stretch()):
        commit.other_fails = True


@FORMS.add("second-bug", claims=("other",), runners=SUITES)
def in_another_test(plan: Plan) -> None:
    for commit in plan.at(plan.rng.choice(plan.graph.stretches())):
        commit.other_fails = True


@FORMS.add("second-bug", claims=("other",), runners=SUITES)
def always_there(plan: Plan) -> None:
    for commit in plan.at():
        commit.other_fails = True


# Once the bad end is stepped round, nothing would say which of two failures is meant.
end = partial(FORMS.add, "end-125", claims=("other",))


def _untestable(plan: Plan, commits: Commits) -> None:
    _break(plan, plan.hide(commits))
    plan.put("or-skip.sh", "python -c 'import tariff' || exit 125\nexec \"$@\"\n")
    plan.wrappers[:0] = ["sh", "or-skip.sh"]


@end()
def good_end(plan: Plan) -> None:
    _untestable(plan, plan.graph.ancestors[plan.rng.randint(0, 2)])


@end()
def bad_end(plan: Plan) -> None:
    commits = plan.graph.since(plan.graph.last - plan.rng.randint(0, 2))
    if plan.bad <= plan.hidden | commits:
        raise Unfit
    _untestable(plan, commits)


@end()
def both_ends(plan: Plan) -> None:
    bad_end(plan)
    _break(plan, plan.hide(frozenset({0})))


def _breakage(plan: Plan, name: str, broken: str) -> tuple[int, str]:
    """Breaks a module round the culprit. Gives the commit that mends it, and that as a patch."""
    fixes = [n for n in sorted(plan.bad - {plan.culprit}) if len(plan.graph.parents[n]) == 1]
    if not fixes:
        raise Unfit
    fix, made = plan.rng.choice(fixes), plan.rng.choice(sorted(plan.graph.ancestors[plan.culprit]))
    path, mended = f"{plan.package}/{name}.py", "EXTRA = 0\n"
    plan.put(path, mended)
    plan.put(path, broken, plan.graph.since(made) - plan.graph.since(fix))
    plan.step(f"from .{name} import EXTRA\ncents += EXTRA")
    patch = plan.top / f"{name}.patch"
    lines = difflib.unified_diff([broken], [mended], f"a/{path}", f"b/{path}")
    plan.local_files[str(patch)] = "".join(lines)
    plan.patches.append(patch)
    return fix, str(patch)


@FORMS.add("patch")
def file(plan: Plan) -> None:
    plan.flags += ["--patch", _breakage(plan, "compat", "from collections import Mapping\n")[1]]


@FORMS.add("patch")
def commit(plan: Plan) -> None:
    plan.fix, _ = _breakage(plan, "compat", "EXTRA = long(0)\n")
    plan.flags += ["--patch", f"c{plan.fix}"]


@FORMS.add("patch")
def two_files(plan: Plan) -> None:
    """The second breakage looks just like the regression."""
    file(plan)
    plan.flags += ["--patch", _breakage(plan, "rounding", "EXTRA = 1\n")[1]]
