"""Files that git does not have: those that a checkout needs, and those that it must not get."""

from functools import partial

from ..plan import Plan
from .form import Forms

FORMS = Forms()
local = partial(FORMS.add, avoids=("remote",))


@local("stamp")
def module(plan: Plan) -> None:
    plan.ignore("_build_info.py", {f"{plan.package}/_build_info.py": "RELEASE = (2, 1)\n"})
    plan.step("from ._build_info import RELEASE", plan.onset())


@local("stamp")
def text_file(plan: Plan) -> None:
    plan.ignore("/RELEASE", {"RELEASE": "2.1.dev4\n"})
    plan.step("assert open('RELEASE').read().startswith('2.'), 'unknown release'", plan.onset())


@local("stamp")
def module_with_fallback(plan: Plan) -> None:
    plan.ignore("_release.py", {f"{plan.package}/_release.py": "MAJOR = 2\n"})
    code = """
        try:
            from ._release import MAJOR
        except ImportError:
            MAJOR = 0
        cents += MAJOR < 2
    """
    plan.step(code, plan.onset())


@local("data")
def table(plan: Plan) -> None:
    folder = plan.rng.choice(["assets", "build", "dist/tables"])
    plan.ignore(f"/{folder}/", {f"{folder}/zones.csv": "home,0\n"})
    plan.step(f"cents += int(open('{folder}/zones.csv').read().split(',')[1])", plan.onset())


@local("data")
def config_with_fallback(plan: Plan) -> None:
    plan.ignore("*.local.ini", {"site.local.ini": "[fees]\nsurcharge = 0\n"})
    code = """
        import configparser
        site = configparser.ConfigParser()
        site.read('site.local.ini')
        cents += site.getint('fees', 'surcharge', fallback=1)
    """
    plan.step(code, plan.onset())


@local("data")
def marker_never_opened(plan: Plan) -> None:
    plan.ignore(".licensed", {".licensed": ""})
    plan.step("cents += not os.path.exists('.licensed')", plan.onset())


@local("data")
def found_by_listing(plan: Plan) -> None:
    plan.put("waivers/README", "Put waivers here.\n")
    plan.ignore("*.waiver", {"waivers/a.waiver": "a\n", "waivers/b.waiver": "b\n"})
    plan.step(
        "cents += not any(n.endswith('.waiver') for n in os.listdir('waivers'))", plan.onset()
    )


@local("data")
def excluded_locally(plan: Plan) -> None:
    plan.git_files["info/exclude"] = "/site.env\n"
    plan.local_files["site.env"] = "SURCHARGE=0\n"
    code = "cents += int(os.popen('. ./site.env && echo $SURCHARGE').read() or 1)"
    plan.step(code, plan.onset())


@local("data")
def link_to_a_store(plan: Plan) -> None:
    plan.ignore("/store", {"../../disk/offset": "0\n"})
    plan.preparations.append("ln -s ../../disk store")
    plan.step("cents += int(open('store/offset').read())", plan.onset())


@local("output")
def empty_folder(plan: Plan) -> None:
    plan.ignore("/receipts/")
    plan.preparations.append("mkdir receipts")
    plan.step("open('receipts/last.txt', 'w').write(str(cents))", plan.onset())


@local("output")
def folder_with_a_log(plan: Plan) -> None:
    plan.ignore("/var/", {"var/log/fees.log": "3\n"})
    plan.step("print(cents, file=open('var/log/fees.log', 'a'))", plan.onset())


@local("beside")
def sibling_folder(plan: Plan) -> None:
    plan.local_files["../corpus/offset.txt"] = "0\n"
    plan.step("cents += int(open('../corpus/offset.txt').read())", plan.onset())


@local("beside")
def sibling_with_fallback(plan: Plan) -> None:
    plan.local_files["../team.cfg"] = "no surcharge\n"
    code = "cents += not os.path.isfile(os.path.join(os.path.dirname(os.getcwd()), 'team.cfg'))"
    plan.step(code, plan.onset())


GENERATE = "sed 's/^/RATE = /' rate.txt > {package}/_rate.py"


@local("stale", claims=("rate",))
def optional_module(plan: Plan) -> None:
    plan.put_rate("rate.txt", "{rate}\n")
    plan.ignore("_rate.py")
    plan.leftovers.append(GENERATE.format(package=plan.package))
    code = """
        try:
            from ._rate import RATE as rate
        except ImportError:
            rate = int(open('rate.txt').read())
    """
    plan.read_rate(code, plan.onset())


@local("stale", claims=("rate",))
def generated_if_missing(plan: Plan) -> None:
    plan.put_rate("rate.txt", "{rate}\n")
    plan.ignore("_rate.py")
    generate = GENERATE.format(package=plan.package)
    plan.put("generate.sh", f"[ -e {plan.package}/_rate.py ] || {generate}\n")
    plan.setup.append("sh generate.sh")
    plan.leftovers.append("sh generate.sh")
    plan.read_rate("from ._rate import RATE as rate", plan.onset())


@local("stale", claims=("rate",))
def cache(plan: Plan) -> None:
    folder = plan.rng.choice([".memo", "data/processed"])
    plan.put_rate("rate.txt", "{rate}\n")
    plan.ignore(f"/{folder}/")
    plan.leftovers.append(f"mkdir -p {folder} && cp rate.txt {folder}/rate")
    code = f"""
        if not os.path.exists('{folder}/rate'):
            os.makedirs('{folder}', exist_ok=True)
            with open('{folder}/rate', 'w') as memo:
                memo.write(open('rate.txt').read())
        rate = int(open('{folder}/rate').read())
    """
    plan.read_rate(code, plan.onset())


@local("stale")
def unchecked_bytecode(plan: Plan) -> None:
    compile_all = "python -m compileall -qf --invalidation-mode unchecked-hash"
    plan.leftovers.append(f"{compile_all} {plan.package}")
