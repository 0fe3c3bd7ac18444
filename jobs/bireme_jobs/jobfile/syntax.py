"""YAML or JSON text to a tree of values.

PyYAML composes the nodes, and they are never constructed, so that scalars stay as typed and
repeated keys are seen.
"""

import copy
import json
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import yaml

from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.source import ODD_SPACE, WIDE_COLON_KEY, odd_space, wide_colon
from bireme_jobs.jobfile.tree import NULLS, Value
from bireme_jobs.limits import MAX_CHARACTERS, MAX_NESTING, MAX_VALUES
from bireme_jobs.wording import quote, shorten

_TAGS = {f"tag:yaml.org,2002:{t}" for t in ("str", "int", "float", "bool", "null", "map", "seq")}
_BREAK = re.compile("[\n\x85\u2028\u2029]")
_QUOTE_IT = "Put the value in single quotes."


def parse(text: str, locate: Callable[[int], str]) -> Value:
    """`locate` names a line, counted from 1, for messages."""
    if _is_json(text):
        # JSON may be indented with tabs, and has none inside its strings.
        text = text.replace("\t", " ")
    try:
        loader: Any = partial(_Loader, locate=locate)
        documents = [_tree(node, locate) for node in yaml.compose_all(text, loader)]
    except yaml.MarkedYAMLError as error:
        raise _explain(error, _BREAK.split(text), locate) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(
            f"{locate(line)}: this line has the control character "
            f"U+{ord(text[error.position]):04X}.",
            "Remove it.",
        ) from None
    jobs = [document for document in documents if not document.null]
    if len(jobs) > 1:
        raise jobs[1].error((), "a second document begins here.", "Keep one job a file.")
    return jobs[0] if jobs else Value("", locate(1), null=True)


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text, parse_int=str), dict | list)
    except (ValueError, RecursionError):
        return False


# Not the C loader: it is absent from some installs, and accepts other things.
class _Loader(yaml.SafeLoader):
    """Checks each node as it is read, so that the limits hold before anything has grown."""

    def __init__(self, text: str, locate: Callable[[int], str]) -> None:
        super().__init__(text)
        self.text, self.locate = text, locate
        self.depth = self.values = self.characters = 0
        # The values and characters in each finished node, with its aliases expanded.
        self.sizes: dict[yaml.Node, tuple[int, int]] = {}

    def fetch_more_tokens(self) -> None:
        try:
            super().fetch_more_tokens()
        except (ValueError, OverflowError):
            # The scanner hands the number of a \U escape straight to chr().
            where = self.locate(self.line + 1)
            raise InputError(f"{where}: an escape here is not a character.", _QUOTE_IT) from None

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        where = self.locate(event.start_mark.line + 1)
        values, characters = self.values, self.characters
        self.grow(where, *self.admit(event, where))
        self.depth += 1
        node: Any = super().compose_node(parent, index)
        self.depth -= 1
        self.sizes[node] = self.values - values, self.characters - characters
        if isinstance(parent, yaml.MappingNode) and index is None:
            if not isinstance(node, yaml.ScalarNode):
                raise InputError(
                    f"{where}: a key must be text.",
                    "Job files have no {{ templates }}; put a value that begins with { in quotes.",
                )
            if "：" in node.value:
                raise wide_colon(where)
            if isinstance(event, yaml.AliasEvent):
                # Messages about an entry name its key's line, which is not the anchor's.
                node = copy.copy(node)
                node.start_mark = event.start_mark
        return node

    def admit(self, event: Any, where: str) -> tuple[int, int]:
        """Refuse the node that begins with `event`, or say what it adds to the job's size."""
        if isinstance(event, yaml.AliasEvent):
            if self.anchors.get(event.anchor) in self.sizes:
                return self.sizes[self.anchors[event.anchor]]
            raise InputError(
                f"{where}: *{shorten(str(event.anchor))} is an alias, "
                "and no anchor of that name ends before it.",
                "If it is a pattern, put it in quotes.",
            )
        if self.depth > MAX_NESTING:
            raise InputError(f"{where}: nested more than {MAX_NESTING} levels deep.")
        if event.tag is not None and event.tag not in _TAGS:
            raise InputError(f"{where}: YAML reads {quote(event.tag)} as a tag.", _QUOTE_IT)
        if isinstance(event, yaml.ScalarEvent) and event.style not in ("'", '"'):
            self.check_unquoted(event, where)
        # YAML lets an anchor's name be used again, and PyYAML does not.
        self.anchors.pop(event.anchor, None)
        return 1, len(getattr(event, "value", ""))

    def grow(self, where: str, values: int, characters: int) -> None:
        self.values += values
        self.characters += characters
        if self.values > MAX_VALUES or self.characters > MAX_CHARACTERS:
            raise InputError(
                f"{where}: with its aliases expanded, the job has more than {MAX_VALUES:,} values "
                f"or {MAX_CHARACTERS:,} characters."
            )

    def check_unquoted(self, event: Any, where: str) -> None:
        """These would parse, and mean something else than they seem to."""
        start, plain = event.start_mark, event.style is None
        before = self.text[start.index - min(start.column, 200) : start.index]
        leads = start.column < 200 and not before.strip()
        for offset, line in enumerate(_BREAK.split(self.text[start.index : event.end_mark.index])):
            if odd := ODD_SPACE.search(line):
                raise odd_space(self.locate(start.line + 1 + offset), odd[0])
            if plain and WIDE_COLON_KEY.match(line) and (offset or leads):
                raise wide_colon(self.locate(start.line + 1 + offset))
        if plain and re.fullmatch("[“”‘’].*[“”‘’]", event.value):
            raise InputError(
                f"{where}: this value is in curly quotes.", "Type straight ones: ' or \"."
            )


def _tree(root: yaml.Node, locate: Callable[[int], str]) -> Value:
    # An alias is its anchor's very node, which is converted only once.
    @cache
    def convert(node: yaml.Node) -> Value:
        where = locate(node.start_mark.line + 1)
        if isinstance(node, yaml.ScalarNode):
            plain = node.style is None and node.tag != "tag:yaml.org,2002:str"
            return Value(_unicode(node.value, where), where, plain and node.value in NULLS)
        if isinstance(node, yaml.SequenceNode):
            return Value([convert(item) for item in node.value], where)
        own: dict[str, Value] = {}
        merged: dict[str, Value] = {}
        for key, item in node.value:
            name, value = str(convert(key).data), replace(convert(item), where=convert(key).where)
            if name == "<<" and key.style is None:
                _merge(value, merged)
            elif name in own:
                repeated = f"repeated key {quote(name)}, first at {own[name].where}."
                raise value.error((), repeated, "Keep one of them.")
            else:
                own[name] = value
        # PyYAML's own merging puts merged keys first, and in `placement` the first match wins.
        return Value(own | {name: v for name, v in merged.items() if name not in own}, where)

    return convert(root)


def _unicode(text: str, where: str) -> str:
    try:
        # JSON writes a character beyond U+FFFF as two escapes.
        return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le")
    except UnicodeError:
        raise InputError(f"{where}: this value is not valid Unicode text.") from None


def _merge(value: Value, into: dict[str, Value]) -> None:
    for source in value.data if isinstance(value.data, list) else [value]:
        if not isinstance(source.data, dict):
            raise value.error((), f"<< merges mappings, and this is {source.shape}.")
        for key, item in source.data.items():
            into.setdefault(key, item)


def _foreign(line: str, where: str) -> InputError | None:
    """What another keyboard, a web page or another format has left in a line."""
    line = re.sub(r"(^| )#.*", "", line)
    if odd := ODD_SPACE.search(line):
        return odd_space(where, odd[0])
    if WIDE_COLON_KEY.match(line):
        return wide_colon(where)
    if line.startswith("```"):
        return InputError(f"{where}: this line is a Markdown code fence.", "Remove it.")
    if re.search(r"(^|[\s,])(//|/\*)\s", line):
        return InputError(f"{where}: this is not how a comment is written.", "Begin it with #.")
    return None


def _explain(
    error: yaml.MarkedYAMLError, lines: list[str], locate: Callable[[int], str]
) -> InputError:
    """The parser often trips a line or more after the cause, and names it in its own terms."""
    problem, context = error.problem or "", error.context or ""
    last = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    first = error.context_mark.line if error.context_mark else last
    if "'\\t'" in problem:
        return InputError(f"{locate(last + 1)}: this line has a tab.", "Use spaces in its place.")
    for number in range(last, max(min(first, last - 2), 0) - 1, -1):
        if found := _foreign(lines[number], locate(number + 1)):
            return found
    if "simple key" in context:
        return InputError(f"{locate(first + 1)}: expected `key: value`.", "Add the colon.")
    hint = "Check the indentation and the quotes."
    if "escape" in problem:
        hint = "A backslash is an escape between double quotes; use single ones."
    elif "end of stream" in problem or "<stream end>" in problem:
        last, hint = min(first, last), "Close the quote or bracket that opens on this line."
    elif "flow" in context:
        hint = (
            f"Close the bracket that opens on line {first + 1}, "
            "and quote any value in it that has one of {}[],:?"
        )
    elif "mapping values" in problem:
        before = lines[last - 1] if last else ""
        if re.match(r"\s*[\w.-]+:[^\s]", before):
            return InputError(f"{locate(last)}: a colon here has no space after it.", "Add one.")
        hint = 'Check the indentation, and put a value that has ": " in quotes.'
    elif re.search("alias|anchor|block scalar|tag|next token", context):
        hint = "Put a key or value that begins with one of * & > | ! % @ ` in single quotes."
    return InputError(f"{locate(last + 1)}: not valid YAML: {shorten(problem, 120)}.", hint)
