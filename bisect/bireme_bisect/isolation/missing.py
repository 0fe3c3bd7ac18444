"""Reading from a failure which file it lacked."""

import os
import re
from collections.abc import Collection, Iterable

from bireme_bisect.git.command import Git
from bireme_bisect.isolation.staleness import COMPILED
from bireme_launcher.protocol.checkout import Checkout

LACKS = re.compile(r"no such|not found|no module|cannot (import|open|find)|not exist|missing", re.I)

_MODULE = re.compile(r"No module named '([\w.]+)'|cannot import name '(\w+)' from [^']*'([\w.]+)'")
_MOST = 50


def ignored_and_missing(message: str, missing: Iterable[str], checkout: Checkout) -> str | None:
    """A file that the error is about, and that the commit's own rules keep out of git."""
    paths = [path for path in sorted(missing) if os.path.basename(path) in message]
    if found := _MODULE.search(message):
        paths += _files_of(found[1] or f"{found[3]}.{found[2]}", checkout.files)
    if not (paths := [path for path in paths if not path.startswith("../")][:_MOST]):
        return None
    asked = ("-c", "core.quotePath=false")
    ignored = Git(checkout.root, asked).ask("check-ignore", "--", *paths)
    return ignored.partition("\n")[0] if ignored else None


def _files_of(module: str, files: Collection[str]) -> list[str]:
    *package, name = module.split(".")
    # Most projects ignore *.so, so that says something only of a module that has such a source.
    built = any(
        os.path.basename(path).startswith(f"{name}.") for path in filter(COMPILED.search, files)
    )
    ending = "/".join(("", *package))
    folders = {os.path.dirname(path) for path in files if path.endswith(".py")}
    homes = [f for f in folders if f"/{f}".endswith(ending)] if package else folders & {"", "src"}
    return [
        os.path.join(home, name + suffix)
        for home in sorted(homes)
        for suffix in (".py", "/__init__.py", *([".so"] if built else []))
    ]
