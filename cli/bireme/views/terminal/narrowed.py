"""What a culprit was narrowed to, in the words that the terminal and reports share."""

import json
import os
import re

from bireme.views.terminal.text import printable, some
from bireme_bisect.bisection.narrowed import Hunk, Package, as_diff
from bireme_bisect.bisection.result import BisectResult, Culprit
from bireme_jobs.wording import counted

MOST_LINES = 1000
_LISTED = 20


def rows(result: BisectResult, culprit: Culprit) -> list[tuple[str, list[str]]]:
    narrowing = culprit.narrowing
    if narrowing is None:
        return []
    parts = len(culprit.hunks or culprit.packages or culprit.layers)
    noun = "hunk" if culprit.hunks else "package" if culprit.packages else "layer"
    size = f"{parts:,} of {counted(max(narrowing.among, parts), noun)}"
    if not narrowing.minimal:
        size += ", the fewest so far"
    elif narrowing.among > parts and (rest := _rest(result, culprit)):
        size += f". {rest}"
    files = list(dict.fromkeys(hunk.path for hunk in culprit.hunks))
    unfinished = narrowing.message if narrowing.message != result.message else None
    return [
        ("Packages", some([*map(_package, culprit.packages)], _LISTED)),
        ("Layers", some(culprit.layers, _LISTED) if culprit.layers[4:] else []),
        ("Narrowed to", [size] if parts else []),
        *_roles(culprit),
        ("In", some(files, _LISTED) if culprit.hunks and not listing(culprit)[0] else []),
        ("No further", [unfinished] if unfinished else []),
    ]


def _package(package: Package) -> str:
    old, new = package.old or "not installed", package.new or "not installed"
    text = f"{package.name} {old} -> {new}"
    if package.last_good:
        return f"{text}, the first bad release ({package.last_good} is good)"
    return text + " (cannot be tested apart from the others)" * (package.without == "untestable")


def _rest(result: BisectResult, culprit: Culprit) -> str | None:
    """What the run of all the other changes showed."""
    assert culprit.narrowing
    rest = culprit.narrowing.rest
    if rest is None:
        return None
    cause = "them" if culprit.hunks[1:] else "it" if culprit.hunks else "the cause"
    cause = "the trigger" if _roles(culprit) else cause
    if rest == "untestable":
        return f"The others cannot be tested without {cause}."
    if culprit.layers:
        if rest == "cured":
            return "With only these on the GPU, the job is still bad."
        return "Moving all the others to the CPU instead cures it too, as when weights are tied."
    if rest == "not_cured":
        return f"The others make the same difference without {cause}, so there is a second cause."
    fixes = not result.metric and culprit.before and not culprit.after
    state = "still broken" if fixes else "good"
    if dependants := culprit.narrowing.dependants:
        also = ", ".join(some(dependants, _LISTED))
        return f"Without {cause}, and {also}, which cannot do without it, the job is {state}."
    return f"Without {cause}, the job is {state}."


def _roles(culprit: Culprit) -> list[tuple[str, list[str]]]:
    """Which hunks were seen to make the difference, where that is not all of them."""
    triggers, others = (
        [_place(hunk) for hunk in culprit.hunks if hunk.without == without]
        for without in ("cured", "untestable")
    )
    if not (triggers and others):
        return []
    warning = "The trigger cannot be tested without these, and the fault may be in them:"
    return [("Trigger", some(triggers, _LISTED)), ("Needed too", [warning, *some(others, _LISTED)])]


def _place(hunk: Hunk) -> str:
    return " ".join([hunk.path, *re.findall(r"(?m)^@@ .{0,100}", hunk.patch)[:1]])


def listing(culprit: Culprit) -> tuple[str, bool]:
    """The diff or the block for the job file, and whether that is it byte for byte.

    A diff that is too long is left out whole: a part of it might apply, and fail otherwise.
    """
    whole = as_diff(culprit.hunks) or _placement_block(culprit)
    too_long = culprit.hunks and whole.count("\n") > MOST_LINES
    shown = "" if too_long else printable(whole.replace("\r\n", "\n"))
    return shown, shown == whole


def _placement_block(culprit: Culprit) -> str:
    lines = ["roles:"] if culprit.placement else []
    for role, rules in culprit.placement.items():
        lines += [f"  {role}:", "    placement:"]
        lines += [f"      {json.dumps(p, ensure_ascii=False)}: {d}" for p, d in rules.items()]
    return "".join(f"{line}\n" for line in lines)


def patch_path(result: BisectResult, culprit: Culprit) -> str | None:
    name = culprit.narrowing and culprit.narrowing.patch_file
    return os.path.join(result.folder, name) if name else None


def descent(culprit: Culprit) -> list[Culprit]:
    """The culprit, and those within it."""
    return [culprit, *(descent(culprit.inner) if culprit.inner else ())]
