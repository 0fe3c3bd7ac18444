"""Builds whose product can be left over from another commit."""

from functools import partial

from ..plan import Plan
from .form import Forms

FORMS = Forms()
build = partial(FORMS.add, "build", claims=("rate",), programs=("make",))


def _make(plan: Plan, makefile: str) -> None:
    plan.put("Makefile", makefile)
    plan.ignore("/out/")
    plan.setup.append("make -s")
    plan.leftovers.append("make -s")


@build()
def deploys_a_program(plan: Plan) -> None:
    plan.put_rate("rate.sh", "#!/bin/sh\necho {rate}\n")
    plan.put("deploy.sh", f"cp rate.sh {plan.top}/bin/current-rate\n")
    _make(plan, "all:\n\tsh deploy.sh\n")
    plan.read_rate("rate = int(os.popen('current-rate').read())")


@build()
def writes_where_a_variable_says(plan: Plan) -> None:
    plan.env["TARIFF_STATE"] = str(plan.top / "state")
    plan.put_rate("rate.txt", "{rate}\n")
    _make(plan, "all:\n\tmkdir -p $(TARIFF_STATE) && cp rate.txt $(TARIFF_STATE)/rate\n")
    plan.read_rate("rate = int(open(os.environ['TARIFF_STATE'] + '/rate').read())")


@build()
def missing_dependency(plan: Plan) -> None:
    plan.put_rate("rate.inc", "{rate}\n")
    plan.put("table.in", "# The rates.\n")
    plan.put("table.in", "# The rates, in cents.\n", plan.onset())
    _make(plan, "out/table: table.in\n\tmkdir -p out && cat table.in rate.inc > $@\n")
    plan.read_rate("rate = int(open('out/table').readlines()[1])")


@build()
def stamp_file(plan: Plan) -> None:
    plan.put_rate("rate.txt", "{rate}\n")
    _make(plan, "out/done:\n\tmkdir -p out && cp rate.txt out/rate && touch $@\n")
    plan.read_rate("rate = int(open('out/rate').read())", plan.onset())
