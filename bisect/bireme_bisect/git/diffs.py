"""Reading a patch: the output of `git diff`, `git format-patch` or `diff -u`. Pure."""

import codecs
import os
import re
from dataclasses import dataclass, replace

_HUNK = re.compile(rb"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_HEADER = re.compile(
    rb"(old mode|new mode|deleted file mode|new file mode|copy from|copy to|rename from|rename to"
    rb"|similarity index|dissimilarity index|index) (.*)"
)
_QUOTED = rb'"(?:[^"\\]|\\.)*"'
# `diff -N` marks a missing file by this date, in the local time zone.
_EPOCH = re.compile(rb"\t(1970-01-01|1969-12-31) \d\d:\d\d:00(\.0+)? ")
_BINARY_LINE = re.compile(rb"(literal|delta) \d+|[A-Za-z][!-~]{5,}|")


class BadPatch(ValueError):
    """The message says what is wrong, and where."""


@dataclass(frozen=True)
class FileDiff:
    """The change to one file. The names are as the patch gives them, with any prefix."""

    # None where the file does not exist.
    old: str | None
    new: str | None
    # Hunks, or git's binary form. Several follow on from each other, as in a series of commits.
    bodies: tuple[bytes, ...] = ()
    # Made by git, so different names mean a rename or a copy.
    from_git: bool = False
    # What the names start with, where that is certain.
    prefixed: bool | None = None
    copy: bool = False
    # Set if the patch gives the file this mode.
    mode: str | None = None
    # The hashes of the two versions, perhaps abbreviated.
    blobs: tuple[str, str] | None = None

    @property
    def binary(self) -> bool:
        return any(body.startswith(b"GIT binary patch") for body in self.bodies)


def parse(data: bytes) -> list[FileDiff]:
    lines = _lines(data)
    diffs: list[FileDiff] = []
    at = 0
    while at < len(lines):
        line = lines[at]
        if line.startswith(b"diff --git "):
            diff, at = _git_diff(lines, at)
        elif _names_follow(lines, at):
            diff, at = _hunks(lines, at, FileDiff(None, None))
        elif _HUNK.match(line):
            raise BadPatch(f"line {at + 1} starts a hunk that belongs to no file")
        elif line.startswith((b"diff --cc ", b"diff --combined ")):
            raise BadPatch(f"line {at + 1} starts the combined diff of a merge")
        elif re.match(rb"Binary files .* differ", line):
            raise BadPatch(f"line {at + 1} names a binary file without its content")
        else:
            at += 1
            continue
        _append(diffs, diff)
    return diffs


def _lines(data: bytes) -> list[bytes]:
    # As PowerShell's `>` writes it.
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a")
    if b"\n" not in data:
        data = data.replace(b"\r", b"\n")
    # A header's CR was added in saving. Any other may be the patched file's own.
    if re.search(rb"(?m)^(\+\+\+ |diff --git ).*\r$", data) and not re.search(
        rb"(?m)^(@@ -\d.* @@|diff --git .*[^\r])$", data
    ):
        data = data.replace(b"\r\n", b"\n")
    return data.removesuffix(b"\n").split(b"\n")


def _append(diffs: list[FileDiff], diff: FileDiff) -> None:
    """Successive edits of a file are one change, so that it can be seen to be there already."""
    for index, last in reversed(list(enumerate(diffs))):
        if last.new == diff.new:
            edit = diff.old == last.old and diff.old and diff.new and not diff.mode
            if edit and not (diff.binary or last.binary):
                diffs[index] = replace(last, bodies=last.bodies + diff.bodies)
                return
            break
    diffs.append(diff)


def _names_follow(lines: list[bytes], at: int) -> bool:
    starts = [line[:4] for line in lines[at : at + 3]]
    return starts == [b"--- ", b"+++ ", b"@@ -"]


def _git_diff(lines: list[bytes], at: int) -> tuple[FileDiff, int]:
    first, headers = at, {}
    while (at := at + 1) < len(lines) and (found := _HEADER.fullmatch(lines[at])):
        headers[found[1].decode()] = found[2]
    moved = [headers.get(f"rename {end}") or headers.get(f"copy {end}") for end in ("from", "to")]
    if moved[0] and moved[1]:
        old, new, prefixed = _name(moved[0]), _name(moved[1]), False
    else:
        old, new = _same_names(lines[first].removeprefix(b"diff --git "), first)
        prefixed = old != new
    index = re.match(r"(\w+)\.\.(\w+)", os.fsdecode(headers.get("index", b"")))
    mode = os.fsdecode(headers.get("new mode") or headers.get("new file mode") or b"").strip()
    if mode not in ("", "100644", "100755", "120000", "160000"):
        raise BadPatch(f"the file at line {first + 1} has the unknown mode {mode}")
    diff = FileDiff(
        None if "new file mode" in headers else old,
        None if "deleted file mode" in headers else new,
        from_git=True,
        prefixed=prefixed,
        copy="copy from" in headers,
        mode=mode or None,
        blobs=(index[1], index[2]) if index else None,
    )
    # `git diff --no-index` compares files of any two names.
    if prefixed and old.partition("/")[2] != new.partition("/")[2]:
        diff = replace(diff, from_git=False, prefixed=None)
    if _names_follow(lines, at):
        return _hunks(lines, at, diff)
    if lines[at : at + 1] == [b"GIT binary patch"]:
        end = at + 1
        while end < len(lines) and _BINARY_LINE.fullmatch(lines[end]):
            end += 1
        return replace(diff, bodies=(b"\n".join(lines[at:end]) + b"\n\n",)), end
    if at < len(lines) and lines[at].startswith(b"Binary files "):
        raise BadPatch(f"line {at + 1} names a binary file without its content (use --binary)")
    only_edits = not (mode or moved[0] or diff.new is None)
    if only_edits or (at < len(lines) and lines[at].startswith(b"--- ")):
        raise BadPatch(f"the file at line {first + 1} has no hunk")
    return diff, at


def _same_names(text: bytes, at: int) -> tuple[str, str]:
    """Names with spaces are not quoted, so the line is split where its halves agree."""
    half = len(text) // 2
    left, right = text[:half], text[half + 1 :]
    if text[half : half + 1] == b" " and left.rpartition(b"/")[2] == right.rpartition(b"/")[2]:
        return _name(left), _name(right)
    if found := re.fullmatch(rb"(%s|.+?) (%s|\S*/.+|\S+)" % (_QUOTED, _QUOTED), text):
        return _name(found[1]), _name(found[2])
    raise BadPatch(f"line {at + 1} does not name two files")


def _name(text: bytes) -> str:
    if found := re.match(_QUOTED, text):
        return os.fsdecode(
            found[0][1:-1].decode("unicode_escape", "replace").encode("latin-1", "replace")
        )
    # An editor may have turned the tab before the date into spaces.
    return os.fsdecode(re.split(rb"\t| +\d{4}-\d\d-\d\d \d\d:", text)[0].rstrip())


def _plain_diff(lines: list[bytes], at: int) -> FileDiff:
    minus, plus, hunk = lines[at : at + 3]
    old, new = _name(minus[4:]), _name(plus[4:])
    added = old == "/dev/null" or (b" -0,0 " in hunk and _EPOCH.search(minus))
    removed = new == "/dev/null" or (b" +0,0 " in hunk and _EPOCH.search(plus))
    if added and removed:
        raise BadPatch(f"line {at + 1} names no file")
    if not added:
        return FileDiff(old, None if removed else new)
    # No file of the commit's will show how to read this name.
    two_folders = old != "/dev/null" and old.partition("/")[0] != new.partition("/")[0]
    return FileDiff(None, new, prefixed=two_folders or new.startswith("b/"))


def _hunks(lines: list[bytes], at: int, diff: FileDiff) -> tuple[FileDiff, int]:
    if diff.old is None and diff.new is None:
        diff = _plain_diff(lines, at)
    if lines[at + 1].endswith(b" "):
        raise BadPatch(f"spaces were added to the end of line {at + 2}, and perhaps of others")
    at += 2
    body = []
    while at < len(lines) and (found := _HUNK.match(lines[at])):
        start, (before, after) = at, (int(count or 1) for count in found.groups())
        body.append(lines[at])
        at += 1
        while before > 0 or after > 0 or (lines[at : at + 1] and lines[at].startswith(b"\\ ")):
            # Editors strip the space that marks an empty line of context.
            line = lines[at] if at < len(lines) else b"?"
            line = b" " + line if line in (b"", b"\r") else line
            before -= line[:1] in b" -"
            after -= line[:1] in b" +"
            if line[:1] not in b" -+\\" or min(before, after) < 0:
                raise BadPatch(f"the hunk at line {start + 1} does not have the lines it declares")
            body.append(line)
            at += 1
        rest = lines[at].rstrip() if at < len(lines) else b""
        if rest.startswith((b"+", b"-")) and rest != b"--" and not _names_follow(lines, at):
            raise BadPatch(f"the hunk at line {start + 1} has more lines than it declares")
    if not body:
        raise BadPatch(f"line {at + 1} is not the start of a hunk")
    return replace(diff, bodies=(b"\n".join(body) + b"\n",)), at
