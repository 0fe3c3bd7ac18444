"""What a report says, apart from its format. Every string here is text, never markup."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from bireme.views.terminal.text import printable

Tone = Literal["", "good", "bad", "warn", "faint"]

# Marks that turn the direction of text, or break a line where none is seen.
_UNSEEN = re.compile("[\u202a-\u202e\u2066-\u2069\u2028\u2029]")
_URL = re.compile(r"https://[\w.-]+/[\w./-]*", re.ASCII)


def visible(text: str) -> str:
    return _UNSEEN.sub("\ufffd", printable(text))


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Link:
    text: str
    url: str


@dataclass(frozen=True)
class Badge:
    text: str
    tone: Tone = ""


@dataclass(frozen=True)
class Meter:
    share: float
    text: str


@dataclass(frozen=True)
class Dot:
    # "pass", "fail", "value" or "other".
    style: str
    title: str


@dataclass(frozen=True)
class Dots:
    """Runs, one mark each. `text` says the same in words."""

    dots: tuple[Dot, ...]
    text: str


Span = str | Code | Link | Badge | Meter | Dots
Text = Span | tuple[Span, ...]


def link(text: str, url: str | None) -> Span:
    return Link(text, url) if url and _URL.fullmatch(url) else Code(text)


def prose(text: str) -> tuple[Span, ...]:
    """One of our own messages, in which `backticks` mark commands."""
    parts = re.split(r"`([^`]+)`", text)
    return tuple(Code(part) if n % 2 else part for n, part in enumerate(parts) if part)


def spans(text: Text) -> tuple[Span, ...]:
    return text if isinstance(text, tuple) else (text,)


@dataclass(frozen=True)
class Paragraph:
    text: Text
    tone: Tone = ""


@dataclass(frozen=True)
class Facts:
    """Rows whose value is empty are left out."""

    rows: Sequence[tuple[str, Text | None]]

    @property
    def filled(self) -> list[tuple[str, Text]]:
        return [(label, text) for label, text in self.rows if text]


@dataclass(frozen=True)
class Items:
    items: Sequence[Text]


@dataclass(frozen=True)
class Row:
    cells: Sequence[Text]
    tone: Tone = ""


@dataclass(frozen=True)
class Table:
    """Columns that are empty are left out."""

    heads: Sequence[str]
    rows: Sequence[Row]
    # The heads of the columns that hold sentences, and so may wrap.
    wide: Sequence[str] = ()

    @property
    def columns(self) -> list[int]:
        return [n for n in range(len(self.heads)) if any(row.cells[n] for row in self.rows)]


@dataclass(frozen=True)
class Listing:
    text: str
    language: str = "text"
    # The line that matters most, counted from 0.
    marked: int | None = None


@dataclass(frozen=True)
class Shape:
    """An SVG element."""

    tag: Literal["rect", "circle", "line", "text", "path"]
    style: str
    attributes: Mapping[str, str | float]
    # A label's words, or another shape's tooltip.
    text: str = ""


@dataclass(frozen=True)
class Chart:
    """Only HTML shows it, so it never holds the sole copy of a conclusion."""

    caption: str
    height: float
    shapes: Sequence[Shape]
    # Each style and its meaning.
    legend: Mapping[str, str] = field(default_factory=dict)
    # Room for labels on the left.
    gutter: Literal["narrow", "wide"] = "narrow"


@dataclass(frozen=True)
class Fold:
    """Shown on request."""

    title: str
    blocks: Sequence["Block"]


Block = Paragraph | Facts | Items | Table | Listing | Chart | Fold


def more(count: int, what: str = "more") -> list[Block]:
    """Says how many were left out, if any were."""
    return [Paragraph(prose(f"And {count:,} {what}."), "faint")] if count > 0 else []


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Document:
    # Such as "Bisect 1a2b3c4d of ctr".
    subject: str
    badge: Badge
    title: str
    lead: Text
    # A few numbers, each with what it counts.
    figures: Sequence[tuple[str, str]]
    sections: Sequence[Section]
    footer: str
