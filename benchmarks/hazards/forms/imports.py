"""Ways for a run to load the project's code from somewhere other than the checkout."""

from functools import partial

from ..plan import Plan, Unfit
from .form import Forms

FORMS = Forms()
found = partial(FORMS.add, claims=("imports",), avoids=("remote",))

# It leaves what pip would, in a fiftieth of the time.
INSTALLER = """\
import json, os, pathlib, shutil, sys, sysconfig

how, source = sys.argv[1], pathlib.Path("src/tariff").resolve()
site = pathlib.Path(sys.argv[2] if sys.argv[2:] else sysconfig.get_path("purelib"))
info = site / "tariff-1.0.dist-info"
for old in site.glob("*tariff*"):
    shutil.rmtree(old) if old.is_dir() and not old.is_symlink() else old.unlink()
info.mkdir(parents=True)
if how in ("copy", "wheel"):
    shutil.copytree(source, site / "tariff", ignore=shutil.ignore_patterns("__pycache__"))
elif how == "link":
    (site / "tariff").symlink_to(source)
elif how == "path":
    (site / "__editable__.tariff-1.0.pth").write_text(f"{source.parent}\\n")
else:
    (site / "__editable__.tariff-1.0.pth").write_text("import _tariff_finder\\n")
    (site / "_tariff_finder.py").write_text(
        "import sys\\nfrom importlib.machinery import PathFinder\\n"
        "class Finder:\\n"
        "    def find_spec(name, path=None, target=None):\\n"
        "        if name == 'tariff':\\n"
        f"            return PathFinder.find_spec(name, [{str(source.parent)!r}])\\n"
        "sys.meta_path.append(Finder)\\n"
    )
(info / "METADATA").write_text("Metadata-Version: 2.1\\nName: tariff\\nVersion: 1.0\\n")
(info / "INSTALLER").write_text("pip\\n")
if how != "wheel":
    origin = {"url": pathlib.Path.cwd().as_uri(), "dir_info": {"editable": how != "copy"}}
    (info / "direct_url.json").write_text(json.dumps(origin))
(info / "RECORD").touch()
made = [path for path in [*site.glob("*tariff*"), *site.glob("tariff*/*")] if path.is_file()]
(info / "RECORD").write_text("".join(f"{os.path.relpath(path, site)},,\\n" for path in made))
"""

BACKEND = """\
import glob, os, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    files = {os.path.relpath(path, "src"): open(path).read() for path in glob.glob("src/*/*.py")}
    for name, text in {
        "METADATA": "Metadata-Version: 2.1\\nName: tariff\\nVersion: 1.0\\n",
        "WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
        "RECORD": "",
    }.items():
        files["tariff-1.0.dist-info/" + name] = text
    with zipfile.ZipFile(f"{folder}/tariff-1.0-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return os.path.basename(wheel.filename)
"""


def _install(plan: Plan, how: str) -> str:
    plan.put("tools/install.py", INSTALLER)
    return f"python tools/install.py {how}"


def _installed_copy(plan: Plan, how: str) -> None:
    # Nothing would install what the setup makes, for the user either.
    if plan.setup:
        raise Unfit
    plan.preparations.append(_install(plan, how))
    # Otherwise the good end fails too, which gives the copy away.
    if plan.runner != "loss" and plan.rng.random() < 0.7:
        plan.add_test_later()


@found("installed")
def from_the_tree(plan: Plan) -> None:
    _installed_copy(plan, "copy")


@found("installed")
def from_a_wheel(plan: Plan) -> None:
    _installed_copy(plan, "wheel")


@found("installed")
def on_pythonpath(plan: Plan) -> None:
    plan.env["PYTHONPATH"] = str(plan.top / "libraries")
    _installed_copy(plan, f"copy {plan.top}/libraries")


@found("editable")
def path_file(plan: Plan) -> None:
    plan.preparations.append(_install(plan, "path"))


@found("editable")
def import_hook(plan: Plan) -> None:
    plan.preparations.append(_install(plan, "hook"))


@found("editable")
def symlink(plan: Plan) -> None:
    plan.preparations.append(_install(plan, "link"))


@found("wrapper")
def changes_folder(plan: Plan) -> None:
    script = f'#!/bin/sh\ncd {plan.tree} && PYTHONPATH=src${{PYTHONPATH:+:$PYTHONPATH}} exec "$@"\n'
    plan.local_files["../../bin/in-project"] = script
    plan.wrappers.insert(0, "in-project")


@found("wrapper")
def sets_pythonpath(plan: Plan) -> None:
    plan.put("with-env.sh", f'export PYTHONPATH={plan.tree}/src\nexec "$@"\n')
    plan.wrappers[:0] = ["sh", "with-env.sh"]


@found("wrapper")
def sources_a_profile(plan: Plan) -> None:
    plan.local_files["../../profile"] = f"PROJECTS={plan.tree.parent}\n"
    script = f'. {plan.top}/profile\nPYTHONPATH="$PROJECTS/project/src:$PYTHONPATH" exec "$@"\n'
    plan.put("with-env.sh", script)
    plan.wrappers[:0] = ["sh", "with-env.sh"]


@FORMS.add("venv-setup", claims=("imports",))
def copies(plan: Plan) -> None:
    plan.leftovers.append(_install(plan, plan.rng.choice(["copy", "path"])))
    plan.setup.append(_install(plan, "copy"))


@FORMS.add("venv-setup", claims=("imports",))
def repoints(plan: Plan) -> None:
    plan.leftovers.append(_install(plan, "path"))
    plan.setup.append(_install(plan, plan.rng.choice(["path", "hook"])))


@FORMS.add("venv-setup", claims=("imports",))
def hidden_in_a_script(plan: Plan) -> None:
    plan.put("bootstrap.sh", _install(plan, "copy") + "\n")
    plan.setup.append("sh bootstrap.sh")


@FORMS.add("venv-setup", claims=("imports",), avoids=("noise",), slow=True)
def pip(plan: Plan) -> None:
    plan.put("tools/backend.py", BACKEND)
    system = "requires = []\nbuild-backend = 'backend'\nbackend-path = ['tools']\n"
    plan.put("pyproject.toml", f"[build-system]\n{system}")
    plan.leftovers.append(_install(plan, "path"))
    options = "--isolated --disable-pip-version-check --no-cache-dir"
    plan.setup.append(f"python -m pip {options} install -q --no-index --no-build-isolation .")
