"""A plan's files at each commit, and the command that tests them."""

from textwrap import indent

from .plan import Commit, Files, Plan

SCRIPTS = ("python", "sh")
SUITES = ("pytest", "unittest", "junit")
REPORT = "results.xml"

ASSERTION = 'cents = tariff.fee(100)\nassert cents == 3, f"wrong fee: {cents}"'
# What goes above the test, and what goes at the start of its body.
MARKS = {
    ("pytest", "skip"): ("@pytest.mark.skip(reason='to be looked at')", ""),
    ("pytest", "skip-inside"): ("", "pytest.importorskip('tariff_extras')"),
    ("pytest", "xfail"): ("@pytest.mark.xfail(reason='known')", ""),
    ("pytest", "nightly"): ("@pytest.mark.nightly", ""),
    ("unittest", "skip"): ("@unittest.skip('to be looked at')", ""),
    ("unittest", "skip-inside"): ("", "self.skipTest('needs the extras')"),
    ("unittest", "xfail"): ("@unittest.expectedFailure", ""),
    ("junit", "skip"): ("", "raise NotImplementedError('to be looked at')"),
}
PYTEST_INI = "[pytest]\naddopts = -m 'not nightly'\nmarkers = nightly\ntestpaths = tests\n"

SHELL_CHECK = """\
cents=$(python -c 'import tariff; print(tariff.fee(100))') || exit
[ "$cents" = 3 ] || { echo "error: wrong fee: $cents" >&2; exit 1; }
"""

# A runner that Bireme knows only by its report.
JUNIT_RUNNER = f"""\
import glob, runpy, sys
from xml.etree.ElementTree import Element, ElementTree, SubElement

suite, failed = Element("testsuite", name="tariff"), False
for path in sorted(glob.glob("tests/**/test_*.py", recursive=True)):
    groups = [item for item in runpy.run_path(path).items() if item[0].startswith("Test")]
    for title, group in groups:
        for name in sorted(name for name in vars(group) if name.startswith("test")):
            if failed and "--bail" in sys.argv:
                break
            where = path[:-3].replace("/", ".") + "." + title
            case = SubElement(suite, "testcase", classname=where, name=name)
            try:
                getattr(group(), name)()
            except NotImplementedError as reason:
                SubElement(case, "skipped", message=str(reason))
            except Exception as error:
                failed = True
                SubElement(case, "failure", type=type(error).__name__, message=str(error))
                print("not ok:", name, error)
ElementTree(suite).write("{REPORT}")
sys.exit(failed)
"""


def command(plan: Plan) -> list[str]:
    words, fail_fast = {
        "python": ("python check.py", ""),
        "sh": ("sh check.sh", ""),
        "loss": ("python train.py", ""),
        "pytest": ("python -m pytest -q", "-x"),
        "unittest": ("python -m unittest", "--failfast"),
        "junit": ("python run_tests.py", "--bail"),
    }[plan.runner]
    return [*plan.wrappers, *words.split(), *([fail_fast] if plan.fail_fast else [])]


def files(plan: Plan, number: int) -> Files:
    commit = plan.commits[number]
    rate = commit.rate or f"rate = {4 if number in plan.bad else 3}"
    body = "\n".join([rate, "cents = amount * rate // 100", *commit.steps, "return cents"])
    notes = plan.graph.ancestors[number] - {plan.fix}
    return {
        ".gitignore": "\n".join([*plan.ignored, f"/{REPORT}", ""]),
        ".gitattributes": "\n".join([*commit.attributes, ""]),
        "pyproject.toml": "[project]\nname = 'tariff'\nversion = '1.0'\n",
        f"{plan.package}/__init__.py": "from .core import fee\nfrom .text import label\n",
        f"{plan.package}/core.py": f"import os\n\ndef fee(amount):\n{indent(body, '    ')}\n",
        f"{plan.package}/text.py": f"def label(cents){'' if commit.broken else ':'}\n"
        f"    return {'{}[cents]' if commit.other_fails else 'str(cents)'}\n",
        **{f"notes/{note}": f"Change {note}.\n" for note in notes},
        **(_suite(plan.runner, commit) if plan.runner in SUITES else _script(plan.runner, commit)),
        **commit.files,
    }


def _script(runner: str, commit: Commit) -> Files:
    present = commit.test.mark != "absent"
    if runner == "python":
        return {"check.py": f"import tariff\n\ntariff.label(1)\n{ASSERTION if present else ''}\n"}
    if runner == "sh":
        start = "python -c 'import tariff; tariff.label(1)' || exit\n"
        return {"check.sh": start + (SHELL_CHECK if present else "")}
    return {}


def _suite(runner: str, commit: Commit) -> Files:
    def module(group: str, *methods: str) -> str:
        imports = "import tariff" if runner == "junit" else f"import {runner}\nimport tariff"
        base = "(unittest.TestCase)" if runner == "unittest" else ""
        return f"{imports}\n\nclass {group}{base}:\n" + indent("\n".join(methods), "    ")

    def method(name: str, body: str, above: str = "") -> str:
        return f"{above}\ndef {name}(self):\n{indent(body.strip(), '    ')}\n"

    test = commit.test
    methods = [method("test_is_exported", "assert callable(tariff.fee)")]
    if test.mark != "absent":
        above, first = MARKS[runner, test.mark] if test.mark else ("", "")
        methods.append(method(test.name, f"{first}\n{ASSERTION}", above))
    label = method("test_label", "assert tariff.label(1) == '1'")
    return {
        "tests/__init__.py": "",
        f"{test.file.rpartition('/')[0]}/__init__.py": "",
        # Every runner comes to this file first.
        "tests/test_basics.py": module("TestBasics", label),
        test.file: module(test.group, *methods),
        **({"pytest.ini": PYTEST_INI} if runner == "pytest" else {}),
        **({"run_tests.py": JUNIT_RUNNER} if runner == "junit" else {}),
    }
