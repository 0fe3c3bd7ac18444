"""Applying one file's part of a patch to its bytes. Git does it, in a folder of its own."""

import re
import tempfile
from pathlib import Path

from bireme_bisect.git.command import Git
from bireme_bisect.git.diffs import FileDiff

# The user's settings must neither convert the bytes nor loosen the match.
_ALONE = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": "/dev/null", "GIT_ATTR_NOSYSTEM": "1"}
_PLAIN = {
    "core.autocrlf": "false",
    "core.attributesFile": "/dev/null",
    "apply.ignoreWhitespace": "no",
}


class Bench:
    """Use it in a `with` block. Its methods return None where the change does not fit."""

    def __init__(self, parent: Path, object_format: str) -> None:
        self._temporary = tempfile.TemporaryDirectory(dir=parent)
        self._folder = Path(self._temporary.name)
        self._git = Git(self._temporary.name).with_settings(_PLAIN).with_variables(_ALONE)
        self._git.run("init", "--quiet", "--template=", f"--object-format={object_format}")

    def __enter__(self) -> "Bench":
        return self

    def __exit__(self, *_: object) -> None:
        self._temporary.cleanup()

    def apply(self, diff: FileDiff, content: bytes) -> bytes | None:
        """`content` itself if it has the change already."""
        for bodies in dict.fromkeys((diff.bodies, _with_line_ends(diff, content))):
            forward = self._apply(diff, bodies, content)
            # Where lines repeat, a change that is there would fit once more, or further on.
            backward = content and self._apply(diff, bodies[::-1], content, "--reverse")
            if backward and (not forward or backward[1] <= forward[1]):
                return content
            if forward:
                return forward[0]
        return None

    def forward(self, diff: FileDiff, content: bytes) -> bytes | None:
        """For the very version that the patch was made from."""
        for bodies in dict.fromkeys((diff.bodies, _with_line_ends(diff, content))):
            if done := self._apply(diff, bodies, content):
                return done[0]
        return None

    def _apply(
        self, diff: FileDiff, bodies: tuple[bytes, ...], content: bytes, *options: str
    ) -> tuple[bytes, int] | None:
        """The result, and how many lines from their stated places the hunks were found."""
        file, distance = self._folder / "f", 0
        file.write_bytes(content)
        header = b"--- a/f\n+++ b/f\n"
        if diff.binary:
            ends = zip(diff.blobs or ("", ""), (diff.old, diff.new), strict=True)
            empty = self._git.run("hash-object", "--stdin")
            blobs = "..".join(blob if name else empty for blob, name in ends)
            header = f"diff --git a/f b/f\nindex {blobs} 100644\n".encode()
        for body in bodies:
            no_context = () if re.search(rb"(?m)^ ", body) else ("--unidiff-zero",)
            status, _, said = self._git.attempt(
                *("apply", "--verbose", "--whitespace=nowarn", *no_context, *options),
                stdin=header + body,
            )
            if status != 0:
                return None
            distance += sum(map(int, re.findall(r"\(offset -?(\d+) line", said)))
        return file.read_bytes() if file.exists() else b"", distance

    def merge(self, ours: bytes, base: bytes, theirs: bytes) -> bytes | None:
        if ours in (base, theirs):
            return theirs
        if base == theirs:
            return ours
        versions = {"ours": ours, "base": base, "theirs": theirs}
        for name, content in versions.items():
            (self._folder / name).write_bytes(content)
        status, merged, _ = self._git.attempt("merge-file", "--stdout", "--quiet", *versions)
        return merged if status == 0 else None


def _with_line_ends(diff: FileDiff, content: bytes) -> tuple[bytes, ...]:
    """The hunks with the file's line ends, which an editor or git's conversion may have changed."""
    if diff.binary or not content:
        return diff.bodies
    end = b"\r\n" if b"\r\n" in content else b"\n"
    # A line before the mark "\ No newline" has no end.
    return tuple(
        re.sub(rb"(?m)^([-+ ].*?)\r?\n(?!\\)", lambda line: line[1] + end, body)
        for body in diff.bodies
    )
