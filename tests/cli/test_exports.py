"""Whatever a caller is given, or must give, can be named from `bireme` alone."""

import re
import subprocess
import sys
import typing
from pathlib import Path

import bireme

# What `status` and `stop` return. Their module imports these types only for type checkers.
LATE = {"Result": bireme.RunResult | bireme.BisectResult | bireme.SweepResult}


def collect(hint, found):
    if isinstance(hint, list | tuple):
        for item in hint:
            collect(item, found)
    elif typing.get_origin(hint):
        collect(typing.get_args(hint), found)
    elif isinstance(hint, type) and hint.__module__.startswith("bireme") and hint not in found:
        found.add(hint)
        properties = [m.fget for m in vars(hint).values() if isinstance(m, property)]
        for holder in (hint, *properties):
            collect(list(typing.get_type_hints(holder).values()), found)


def test_every_type_in_a_public_signature_or_result_is_exported():
    public = [getattr(bireme, name) for name in bireme.__all__]
    found = set()
    for item in public:
        hints = (
            [item] if isinstance(item, type) else typing.get_type_hints(item, None, LATE).values()
        )
        collect(list(hints), found)
    assert {bireme.CommitDetails, bireme.Bundle, bireme.SweepProgress, bireme.Listed} <= found
    assert [kind for kind in found if getattr(bireme, kind.__name__, None) is not kind] == []


def test_names_are_imported_at_their_first_use():
    script = """
import sys, bireme
assert "Culprit" in dir(bireme) and not hasattr(bireme, "Nothing")
assert [name for name in sys.modules if name.startswith("bireme")] == ["bireme"]
from bireme import *
from bireme.sweeping import SweepProgress as same
assert SweepProgress is same and callable(bisect)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_type_checkers_see_the_same_names():
    source = Path(bireme.__file__).read_text()
    imported = re.findall(r"(?m)^    from (\S+) import (\w+) as \2$", source)
    assert {name: module for module, name in imported} == bireme._HOMES
