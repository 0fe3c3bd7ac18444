"""The difference between two commits, in pieces that can be applied apart from each other."""

import functools
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from bireme_bisect.git.command import Git
from bireme_bisect.git.listing import Entry
from bireme_bisect.git.paths import folders_above

Span = tuple[int, int]
"""Lines, counted from 0, without the last."""
Finer = Callable[[Sequence[bytes], Sequence[bytes]], Iterable[tuple[Span, Span]]]
"""From a file's old and new lines, the spans that differ."""

_DIFF = ("diff-tree", "-r", "-M", "--ignore-submodules=none")
_PATCH = (*_DIFF, "-p", "-U3", "--no-ext-diff", "--no-textconv")
_HEADS = re.compile(rb"(?m)^(?:index (\w+)\.\.(\w+)|@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@)")
_WHOLE_FILE = re.compile(rb"(?m)^(rename from|old mode|new file|deleted file) ")


@dataclass(frozen=True)
class FileChange:
    # The two differ for a rename.
    old_path: str
    path: str
    # None where there is no such file.
    old: Entry | None
    new: Entry | None


@dataclass(frozen=True)
class Piece:
    file: FileChange
    # None: the file's name and mode, and its content too unless other pieces have that.
    old: Span | None = None
    new: Span | None = None
    has_content: bool = True


class Difference:
    """`finer` gives, for a path, another way to cut the file than into git's hunks.

    Files that are `left_out` have no pieces.
    """

    def __init__(
        self,
        git: Git,
        old: str,
        new: str,
        finer: Callable[[str], Finer | None],
        left_out: Callable[[str], bool] = lambda path: False,
    ) -> None:
        self._git, self._old = git, old
        self._lines = functools.cache(self._read_lines)
        hunks = _hunks_by_blobs(git.read(*_PATCH, "--full-index", old, new))
        files = _files(git.run(*_DIFF, "-z", "--raw", old, new))
        files = [file for file in files if not (left_out(file.path) and left_out(file.old_path))]
        # Edits need what is added, and what is deleted goes only once nothing uses it.
        files.sort(key=lambda file: (file.old is not None, file.new is None))
        self.pieces = [piece for file in files for piece in self._cut(file, hunks, finer)]

    def _read_lines(self, blob: Entry) -> list[bytes]:
        return io.BytesIO(self._git.read("cat-file", "blob", blob.object)).readlines()

    def _cut(
        self,
        file: FileChange,
        hunks: dict[tuple[str, str], list[tuple[Span, Span]]],
        finer: Callable[[str], Finer | None],
    ) -> Iterator[Piece]:
        old, new, spans = file.old, file.new, None
        if old and new and old.mode.startswith("100") and new.mode.startswith("100"):
            spans = hunks.get((old.object, new.object))
            if spans and (cut := finer(file.path)):
                spans = list(cut(self._lines(old), self._lines(new)))
        if not spans:
            yield Piece(file)
            return
        assert old and new
        if (file.old_path, old.mode) != (file.path, new.mode):
            yield Piece(file, has_content=False)
        yield from (Piece(file, *pair) for pair in spans)

    def text(self, piece: Piece) -> tuple[bytes, bytes]:
        """What stands in a piece's lines, before and after."""
        old, new = piece.file.old, piece.file.new
        if not (piece.old and piece.new and old and new):
            return b"", b""
        before, after = self._lines(old)[slice(*piece.old)], self._lines(new)[slice(*piece.new)]
        return b"".join(before), b"".join(after)

    def needs(self) -> dict[int, list[int]]:
        """By their numbers. No file can be added where a file or a folder is still in its way."""
        whole = [(number, p.file) for number, p in enumerate(self.pieces) if p.old is None]
        gone = {f.old_path: n for n, f in whole if f.new is None or f.old_path != f.path}
        below: dict[str, list[int]] = {}
        for path, number in gone.items():
            for folder in folders_above(path):
                below.setdefault(folder, []).append(number)
        found = {
            number: [
                *below.get(file.path, ()),
                *(gone[p] for p in folders_above(file.path) if p in gone),
            ]
            for number, file in whole
            if file.new
        }
        return {number: needed for number, needed in found.items() if needed}

    def changes(
        self,
        chosen: Sequence[Piece],
        store: Callable[[bytes], str],
        instead: tuple[Piece, bytes] | None = None,
    ) -> dict[str, Entry | None]:
        """What these pieces do to the old commit's files. None removes one.

        `instead` gives one piece other lines than its own, or a submodule another commit.
        """
        by_file: dict[FileChange, list[Piece]] = {}
        for piece in chosen:
            by_file.setdefault(piece.file, []).append(piece)
        gone, made = dict[str, Entry | None](), dict[str, Entry | None]()
        for file, pieces in by_file.items():
            named = pieces[0].old is None
            entry = file.new if named else file.old
            if entry and file.old and (pieces[-1].old or not pieces[0].has_content):
                entry = replace(entry, object=store(self._edited(file.old, pieces, instead)))
            elif entry and instead and instead[0] == pieces[0]:
                entry = replace(entry, object=instead[1].decode())
            gone[file.old_path] = None
            made[file.path if named else file.old_path] = entry
        return gone | made

    def _edited(
        self, blob: Entry, pieces: Sequence[Piece], instead: tuple[Piece, bytes] | None
    ) -> bytes:
        lines, parts, at = self._lines(blob), [], 0
        for piece in pieces:
            if piece.old:
                own = instead[1] if instead and instead[0] == piece else self.text(piece)[1]
                parts += [*lines[at : piece.old[0]], own]
                at = piece.old[1]
        *body, last = [*filter(None, (*parts, *lines[at:]))] or [b""]
        # A last line that has no end may no longer be the last.
        return b"".join(part if part.endswith(b"\n") else part + b"\n" for part in body) + last

    def patches(self, made: str, file: FileChange) -> list[tuple[Span | None, str]]:
        """How a commit made of pieces changes one file: each hunk with its old lines, if they can
        be applied apart, and otherwise all of it."""
        paths = [f":(top,literal){path}" for path in (file.old_path, file.path)]
        # A path may be a folder on the other side, whose files have patches of their own.
        paths += [f":(top,glob,exclude){_escaped(p)}/**" for p in (file.old_path, file.path)]
        patch = self._git.read(*_PATCH, "--binary", self._old, made, "--", *paths)
        head, *hunks = re.split(rb"(?m)^(?=@@ -)", patch)
        if _WHOLE_FILE.search(head) or not hunks:
            return [(None, _text(patch))] if patch else []
        starts = (_HEADS.match(hunk) for hunk in hunks)
        return [
            (start and _span(start[3], start[4]), _text(head + hunk))
            for start, hunk in zip(starts, hunks, strict=True)
        ]


def _text(patch: bytes) -> str:
    return patch.decode(errors="surrogateescape")


def _escaped(path: str) -> str:
    return re.sub(r"[*?[\\]", r"\\\g<0>", path)


def _span(start: bytes, count: bytes | None) -> Span:
    size = int(count or 1)
    first = int(start) - bool(size)
    return first, first + size


def _hunks_by_blobs(patch: bytes) -> dict[tuple[str, str], list[tuple[Span, Span]]]:
    found: dict[tuple[str, str], list[tuple[Span, Span]]] = {}
    for head in _HEADS.finditer(patch):
        if head[1]:
            spans = found[os.fsdecode(head[1]), os.fsdecode(head[2])] = []
        else:
            spans.append((_span(head[3], head[4]), _span(head[5], head[6])))
    return found


def _files(raw: str) -> list[FileChange]:
    words, files = iter(raw.split("\0")[:-1]), []
    for row in words:
        old_mode, mode, old, new, status = row[1:].split()
        old_path = next(words)
        path = next(words) if status.startswith("R") else old_path
        before = None if status == "A" else Entry(old_mode, old)
        files.append(
            FileChange(old_path, path, before, None if status == "D" else Entry(mode, new))
        )
    return files
