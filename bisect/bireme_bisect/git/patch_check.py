"""Whether a patch, rather than the culprit, could be what changed the result.

It could only if it is applied on one side of the culprit and missing on the other. Where neither
side is patched, both were run as they are.
"""

import difflib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from bireme_bisect.check import Check
from bireme_bisect.git.patching import Effect, Patcher

# How the unpatched side stands to one edit: it has the result, it has the lines that the edit is
# meant for, or it has neither.
Standing = Literal["has", "needs", "unrelated"]
Lines = tuple[bytes, ...]
_MOST_VERSIONS = 200


@dataclass(frozen=True)
class _Edit:
    path: str
    standing: Standing


def check_patches(
    patcher: Patcher,
    culprits: Mapping[str, Sequence[str]],
    applied: Collection[int],
    read: Collection[str] | None,
) -> Check:
    """`applied` numbers the patches that changed some checkout."""
    findings: list[Check] = []
    used = set(applied)
    for culprit, parents in culprits.items():
        effects = {commit: patcher.effects(commit) for commit in (culprit, *parents)}
        for number, patch in enumerate(patcher.patches):
            at = {commit: each[number] for commit, each in effects.items()}
            if any(effect.state == "applied" for effect in at.values()):
                used.add(number)
            findings += _judge(patcher, patch.name, culprit, at, read)
    findings += [
        _check("unchecked", f"--patch {patch.name} changed none of the commits that were run.")
        for number, patch in enumerate(patcher.patches)
        if number not in used
    ]
    for state in ("failed", "unchecked"):
        if details := [finding.detail for finding in findings if finding.state == state]:
            return _check(state, " ".join(dict.fromkeys(details)))
    if not culprits:
        return _check("ok", "Each patch was applied to some of the commits.")
    return _check("ok", "No patch makes a difference between a culprit and its parents.")


def _check(state: Literal["ok", "failed", "unchecked"], detail: str) -> Check:
    return Check("patches", state, detail)


def _judge(
    patcher: Patcher,
    name: str,
    culprit: str,
    at: Mapping[str, Effect],
    read: Collection[str] | None,
) -> Iterator[Check]:
    here, short = at[culprit], culprit[:7]
    parents = {commit: effect for commit, effect in at.items() if commit != culprit}
    if here.state == "absent":
        for parent, effect in parents.items():
            # The user says that the patch is needed, whatever the runs were seen to read.
            edits = _edits(patcher, parent, effect, culprit, here, None)
            lost = list(dict.fromkeys(edit.path for edit in edits if edit.standing != "has"))
            if lost and all(_restores(patcher, parent, effect, here, path) for path in lost):
                yield _check(
                    "unchecked",
                    f"--patch {name} stops applying at {short}, which puts back what was there "
                    "before the lines that it repairs. That was taken to end the breakage.",
                )
            elif lost:
                yield _check(
                    "failed",
                    f"The result changes at {short}, which is also where --patch {name} stops "
                    f"applying (to {here.obstacle or lost[0]}). So the change may only be the "
                    f"breakage that the patch hides. Add a --patch that fits {short}, or if that "
                    "commit ends the breakage, give it as the patch.",
                )
    # If one parent of a merge was run with the patch, the patch alone is not the cause.
    elif here.state == "applied" and all(effect.state == "absent" for effect in parents.values()):
        for parent, effect in parents.items():
            edits = _edits(patcher, culprit, here, parent, effect, read)
            starts = f"The result changes at {short}, which is also where --patch {name} starts"
            if all(edit.standing == "has" for edit in edits):
                continue
            if wanting := [edit.path for edit in edits if edit.standing == "needs"]:
                yield _check(
                    "failed",
                    f"{starts} applying. It changes lines of {wanting[0]} that the parent "
                    f"{parent[:7]} was run with, so the patch may be the cause. Cut it down to "
                    f"the repair, or add a --patch that fits {parent[:7]}.",
                )
            elif not _changes_more(patcher, effect, here, read):
                yield _check(
                    "failed",
                    f"{starts} applying, and it rewrites all that the commit changed. So either "
                    "of them may be the cause.",
                )
            else:
                yield _check(
                    "unchecked",
                    f"--patch {name} rewrites lines that {short} brought, so {short} was run "
                    "only with it and its parent only without. The cause may be in the patch.",
                )


def _edits(
    patcher: Patcher,
    commit: str,
    patched: Effect,
    other_commit: str,
    other: Effect,
    read: Collection[str] | None,
) -> list[_Edit]:
    """What the patch does at `commit`, each with how the other commit stands to it."""
    edits = []
    for path, made in patched.changes.items():
        if read is not None and path not in read:
            continue
        was = patched.before.entry(path)
        theirs = other.before.entry(path)
        if was and not theirs:
            theirs = other.before.entry(patcher.renames(commit, other_commit).get(path, path))
        if theirs == made:
            edits.append(_Edit(path, "has"))
        elif theirs == was or (was and made and theirs and theirs.mode == was.mode != made.mode):
            edits.append(_Edit(path, "needs"))
        elif theirs is None or was is None:
            edits.append(_Edit(path, "unrelated"))
        else:
            before, after, text = (_lines(patcher.content(e)) for e in (was, made, theirs))
            edits += [_Edit(path, found) for found in standings(before, after, text)]
    return edits


def _restores(patcher: Patcher, parent: str, patched: Effect, culprit: Effect, path: str) -> bool:
    """Whether the culprit ends the breakage in its own way, by undoing the lines that are patched.

    Any other edit of them might only spell the breakage anew.
    """
    entries = (patched.before.entry(path), patched.changes[path], culprit.before.entry(path))
    before, after, now = (_lines(patcher.content(entry)) for entry in entries)
    blocks = _blocks(before, after)
    if any(low == high for low, high, _, _ in blocks):
        return False
    broken = {n for low, high, _, _ in blocks for n in range(low, high)}
    history = patcher.git.run(
        *("rev-list", "--first-parent", f"--max-count={_MOST_VERSIONS}", parent),
        *("--", f":(top,literal){path}"),
    )
    for commit in history.split():
        status, content, _ = patcher.git.attempt("cat-file", "blob", f"{commit}^:{path}")
        # A file that the culprit deletes may only have moved.
        if status != 0 or not now:
            return False
        older = _lines(content)
        if not all(_kept(before[n], before, older) for n in broken):
            undone = _replacing(broken, before, now)
            return undone == _replacing(broken, before, older) and undone[0] >= broken
    return False


def _replacing(numbers: set[int], old: Lines, new: Lines) -> tuple[set[int], list[Lines]]:
    """The lines of `old` that go together with these, and what `new` has in their places."""
    blocks = [block for block in _blocks(old, new) if numbers & {*range(block[0], block[1])}]
    gone = {n for low, high, _, _ in blocks for n in range(low, high)}
    return gone, [new[start:end] for _, _, start, end in blocks]


def standings(before: Lines, after: Lines, other: Lines) -> Iterator[Standing]:
    """How `other` stands to each edit that turns `before` into `after`."""
    for low, high, start, end in _blocks(before, after):
        removed, added = before[low:high], after[start:end]
        above, below = before[max(low - 1, 0) : low], before[high : high + 1]
        # A deletion shows only in that its neighbours meet.
        result = added or above + below
        gone = not removed or _count(removed, other) < _count(removed, before)
        if gone and _count(result, other) > _count(result, before):
            yield "has"
        elif removed:
            yield "needs" if any(_kept(line, before, other) for line in removed) else "unrelated"
        else:
            near = any(_kept(line, before, other) for line in above + below)
            yield "needs" if near else "unrelated"


def _kept(line: bytes, before: Lines, other: Lines) -> bool:
    return other.count(line) >= before.count(line)


def _changes_more(
    patcher: Patcher, parent: Effect, culprit: Effect, read: Collection[str] | None
) -> bool:
    """Whether anything of the culprit's own change is left once the patch is applied."""
    old, new = parent.before, culprit.before
    for path in {*old.files, *new.files, *old.submodules, *new.submodules}:
        if old.entry(path) == new.entry(path):
            continue
        if path not in culprit.changes:
            # A file that is gone may matter by not being there to read.
            if read is None or path in read or not new.entry(path):
                return True
            continue
        entries = (old.entry(path), new.entry(path), culprit.changes[path])
        first, second, third = (_lines(patcher.content(entry)) for entry in entries)
        patched = {n for low, high, _, _ in _blocks(second, third) for n in range(low, high)}
        for _, _, start, end in _blocks(first, second):
            if start == end or not patched.issuperset(range(start, end)):
                return True
    return False


def _lines(content: bytes) -> Lines:
    """Blank lines and line ends tell nothing about which code is there."""
    return tuple(line.rstrip() for line in content.splitlines() if line.strip())


def _blocks(old: Lines, new: Lines) -> list[tuple[int, int, int, int]]:
    codes = difflib.SequenceMatcher(None, old, new).get_opcodes()
    return [(low, high, start, end) for tag, low, high, start, end in codes if tag != "equal"]


def _count(part: Lines, lines: Lines) -> int:
    return sum(lines[at : at + len(part)] == part for at in range(len(lines)))
