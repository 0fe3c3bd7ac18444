"""A document as GitHub's and GitLab's Markdown."""

import re
from collections.abc import Iterator, Sequence

from bireme.views.reports import document as d

# No escape keeps a forge from acting on these: mentions, addresses, references and emoji.
_LIVE = re.compile(r"@|://|www\.|[#!]\d|GH-\d|:[\w+-]+:|mailto:|xmpp:", re.IGNORECASE)
_SPECIAL = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_START = re.compile(r"^(\d{1,9}(?=[.)](?: |$))|(?=[-+=/]))")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# GitHub refuses an issue or comment of more than 65,536 characters.
MOST_CHARACTERS = 65_000
_CUT = "The rest is too long for a comment. `bireme report --html` has it all."


def to_markdown(document: d.Document) -> str:
    figures = " · ".join(f"{value} {label}" for value, label in document.figures)
    parts = [
        f"# {_line(document.title)}",
        _line(document.lead),
        _line(" · ".join(filter(None, [document.subject, document.badge.text, figures]))),
    ]
    for section in document.sections:
        if blocks := list(_blocks(section.blocks)):
            parts += [f"## {_line(section.title)}", *blocks]
    parts = [part for part in parts if part]
    # The largest blocks go first, so that the command at the end stays.
    while sum(len(part) + 2 for part in parts) > MOST_CHARACTERS:
        longest = max(range(len(parts)), key=lambda number: len(parts[number]))
        if len(parts[longest]) > 4 * len(_CUT):
            parts[longest] = _CUT
        else:
            parts[-2:] = [_CUT]
    return "\n\n".join([*parts, _line(document.footer)]) + "\n"


def _blocks(blocks: Sequence[d.Block]) -> Iterator[str]:
    for block in blocks:
        match block:
            case d.Paragraph():
                yield _line(block.text)
            case d.Facts() if block.filled:
                yield "\n".join(f"- **{_line(k)}:** {_inline(v)}" for k, v in block.filled)
            case d.Items() if block.items:
                yield "\n".join(f"- {_line(item)}" for item in block.items)
            case d.Table() if columns := block.columns:
                rows = [block.heads, *(row.cells for row in block.rows)]
                head, *body = ([_inline(row[n], cell=True) for n in columns] for row in rows)
                ruled = [head, ["---"] * len(head), *body]
                yield "\n".join(f"| {' | '.join(row)} |" for row in ruled)
            case d.Listing():
                text = d.visible(block.text)
                fence = "`" * max(3, _longest_run(text) + 1)
                yield f"{fence}{block.language}\n{text}\n{fence}"
            case d.Fold() if inner := list(_blocks(block.blocks)):
                # Its title is raw HTML, where no code span works; titles are our own words.
                title = _flat(block.title).translate(_ENTITIES)
                yield "\n\n".join([f"<details><summary>{title}</summary>", *inner, "</details>"])


def _line(text: d.Text) -> str:
    """A leading slash would be a GitLab quick action."""
    return _BLOCK_START.sub(r"\1\\", _inline(text).strip())


def _inline(text: d.Text, *, cell: bool = False) -> str:
    pieces: list[str] = []
    for span in d.spans(text):
        match span:
            case d.Code():
                pieces.append(_code(span.text, cell))
            case d.Link():
                pieces.append(f"[{_escaped(_flat(span.text))}]({span.url})")
            case d.Badge():
                pieces.append(f"**{_words(span.text, cell).strip()}**")
            case d.Meter() | d.Dots():
                pieces.append(_words(span.text, cell))
            case _:
                pieces.append(_words(span, cell))
    joined = ""
    for piece in pieces:
        # Side by side, these would make a longer run of backticks, or an image.
        clash = joined[-1:] + piece[:1] in ("``", "![")
        joined += " " * clash + piece
    return joined


def _words(text: str, cell: bool) -> str:
    words = _flat(text).split(" ")
    return " ".join(_code(word, cell) if _LIVE.search(word) else _escaped(word) for word in words)


def _escaped(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", text).translate(_ENTITIES)


def _code(text: str, cell: bool) -> str:
    text = _flat(text).strip()
    if cell:
        text = text.replace("|", "\\|")
    ticks = "`" * (_longest_run(text) + 1)
    pad = " " * ("`" in text)
    return f"{ticks}{pad}{text}{pad}{ticks}" if text else ""


def _flat(text: str) -> str:
    return re.sub(r"[\t\n]+", " ", d.visible(text))


def _longest_run(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
