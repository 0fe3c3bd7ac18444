"""Results that vary: between runs of one commit, or between commits that are equally good."""

from functools import partial

from ..plan import Plan
from .form import Forms

FORMS = Forms()
flaky = partial(FORMS.add, "flaky", claims=("noise",), runners=("python", "sh", "unittest"))
loss = partial(FORMS.add, "loss", claims=("noise",), runners=("loss",))

# Good commits fail on lower throws only, and bad ones on higher throws too.
TELLING_THROW = 0.3
# A loss above this is a bad commit's.
LOSS_BETWEEN = 0.5

# The nth throw at a commit is fixed by the seed, whatever the order of the runs.
DICE = """\
import os, random

def throw():
    if "FIXED_THROW" in os.environ:
        return float(os.environ["FIXED_THROW"])
    commit = max(map(int, os.listdir("notes")))
    with open(f"{top}/throws/{{commit}}", "ab", buffering=0) as tally:
        tally.write(b".")
        return random.Random(f"{seed} {{commit}} {{tally.tell()}}").random()
"""

TRAIN = """\
import random
import tariff
{imports}
stream = random.Random({seed})
initial_weights = [stream.random() for _ in range({width})]
batches = [stream.gauss(0, 0.1) for _ in range(100)]
loss = {level} + {step} * (tariff.fee(100) - 3) + sum(batches) / 100{jitter}
print(f"final loss {{loss:.6f}}")
"""


def _dice(plan: Plan) -> None:
    plan.local_files["../../throws/README"] = "One file for each commit, one byte for each throw.\n"
    plan.put(f"{plan.package}/dice.py", DICE.format(top=plan.top, seed=plan.rng.getrandbits(32)))


def _fails(plan: Plan, good: float, bad: float) -> None:
    _dice(plan)
    code = f"cents = 4 if throw() < ({bad} if cents > 3 else {good}) else 3"
    plan.step(f"from .dice import throw\n{code}")


@flaky()
def bad_commits_may_pass(plan: Plan) -> None:
    _fails(plan, 0, plan.rng.choice([0.5, 0.7, 0.85]))
    if plan.rng.random() < 0.5:
        plan.flags.append("--trust-failures")


@flaky()
def good_commits_may_fail(plan: Plan) -> None:
    _fails(plan, plan.rng.choice([0.05, 0.1]), plan.rng.choice([0.8, 1]))


@flaky(claims=("noise", "other"))
def unrelated_failure(plan: Plan) -> None:
    _dice(plan)
    plan.step("from .dice import throw\nif throw() < 0.15:\n    raise TimeoutError('rate server')")


def _train(plan: Plan, shifts: float, jitter: bool = False) -> None:
    """A share `shifts` of the commits move the random stream, and so the loss by about 0.01."""
    seed, step = plan.rng.getrandbits(32), plan.rng.choice([0.08, 0.12, 0.2])
    moves = {
        n: plan.rng.randint(200, 900) for n in plan.graph.commits if plan.rng.random() < shifts
    }
    for number, commit in enumerate(plan.commits):
        commit.files["train.py"] = TRAIN.format(
            imports="from tariff.dice import throw\n" if jitter else "",
            seed=seed,
            width=sum(moves.get(n, 0) for n in plan.graph.ancestors[number]),
            level=round(LOSS_BETWEEN - step / 2, 3),
            step=step,
            jitter=" + (throw() - 0.5) / 1000" if jitter else "",
        )
    plan.flags += ["--metric", r"loss=final loss (\S+)"]


@loss()
def every_commit_shifts(plan: Plan) -> None:
    _train(plan, 1)


@loss()
def some_commits_shift(plan: Plan) -> None:
    _train(plan, 0.4)


@loss()
def nearly_repeatable(plan: Plan) -> None:
    _dice(plan)
    _train(plan, 1, jitter=True)
