"""Finds the words and the simple commands in a line for bash. Nothing is expanded or run."""

import re
from dataclasses import dataclass, field

from bireme_jobs.errors import InputError
from bireme_jobs.limits import MAX_NESTING

_SPACE = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_REDIRECTION = re.compile(r"&>>?|(?:\d+|\{\w+\})?(<<<|<<-?|<[&>]|>[>&|]|[<>](?!\())")
_OPERATOR = re.compile(r"&&|\|[|&]?|[;&()\n]")
_SINGLE_QUOTED = re.compile(r"'[^']*'|\$'(?:[^'\\]|\\.)*'", re.DOTALL)
_OPAQUE = re.compile(r"\\.|`(?:[^`\\]|\\.)*`|\$\(\((?:[^()]|\([^()]*\))*\)\)", re.DOTALL)


@dataclass(frozen=True)
class Word:
    """As it is written, with its quotes."""

    text: str
    start: int
    end: int

    @property
    def bare(self) -> str:
        """Enough to know a program or an option by."""
        return re.sub(r"""\\\n|["'\\]""", "", self.text)


@dataclass(frozen=True)
class Simple:
    """What stands between two operators, without its redirections. It may have no words."""

    words: tuple[Word, ...]
    # What ends it; "" at the end of the text.
    operator: str
    heredoc: bool
    # Whether it is within a word of another, as in `$(...)`.
    nested: bool


def commands(text: str) -> list[Simple]:
    """Raises InputError if a quote or a bracket is left open."""
    scanner = _Scanner(text)
    scanner.commands(0)
    return scanner.found


@dataclass
class _Scanner:
    text: str
    at: int = 0
    found: list[Simple] = field(default_factory=list)
    # The last lines of the heredocs that begin after this line.
    awaited: list[str] = field(default_factory=list)

    def commands(self, depth: int) -> None:
        """To the end of the text or, if nested, past the bracket that closes them."""
        brackets = 0
        while operator := self._simple(depth):
            brackets += (operator == "(") - (operator == ")")
            if depth and brackets < 0:
                return
            while operator == "\n" and self.awaited:
                self._take(re.compile(rf"(?ms).*?(?:{self.awaited.pop(0)}|\Z)"))
        if depth:
            raise InputError("it leaves a bracket open")

    def _simple(self, depth: int) -> str:
        words: list[Word] = []
        heredoc = False
        while self._take(_SPACE) and self.at < len(self.text):
            if redirection := self._take(_REDIRECTION):
                self._take(_SPACE)
                target = self._word(depth)
                if redirection[1] in ("<<", "<<-"):
                    tabs, heredoc = "\t*" if redirection[1] == "<<-" else "", True
                    self.awaited.append(f"^{tabs}{re.escape(target.bare)}$")
            elif operator := self._take(_OPERATOR):
                self.found.append(Simple(tuple(words), operator[0], heredoc, depth > 0))
                return operator[0]
            else:
                words.append(self._word(depth))
        self.found.append(Simple(tuple(words), "", heredoc, depth > 0))
        return ""

    def _word(self, depth: int) -> Word:
        start = self.at
        while self.at < len(self.text):
            if self.text.startswith(("<(", ">(", "=("), self.at):
                self.at += 2
                self.commands(self._deeper(depth))
            elif self.text[self.at] in " \t\n;&|()<>":
                break
            else:
                self._piece(depth, quoted=False)
        return Word(self.text[start : self.at], start, self.at)

    def _piece(self, depth: int, *, quoted: bool) -> None:
        """One character, or all that one opens."""
        if self._take(_OPAQUE) or (not quoted and self._take(_SINGLE_QUOTED)):
            return
        first, both = self.text[self.at], self.text[self.at : self.at + 2]
        self.at += 2 if both in ("$(", "${") else 1
        if both == "$(":
            self.commands(self._deeper(depth))
        elif both == "${":
            self._until("}", self._deeper(depth), quoted=quoted)
        elif first == '"':
            self._until('"', self._deeper(depth), quoted=True)
        elif first == "\\":
            raise InputError("it ends in a backslash")
        elif first == "`" or (first == "'" and not quoted):
            raise InputError(f"it lacks a closing {first}")

    def _until(self, end: str, depth: int, *, quoted: bool) -> None:
        while not self.text.startswith(end, self.at):
            if self.at >= len(self.text):
                raise InputError(f"it lacks a closing {end}")
            self._piece(depth, quoted=quoted)
        self.at += 1

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.at):
            self.at = match.end()
        return match

    @staticmethod
    def _deeper(depth: int) -> int:
        if depth == MAX_NESTING:
            raise InputError(f"it is nested more than {MAX_NESTING} levels deep")
        return depth + 1
