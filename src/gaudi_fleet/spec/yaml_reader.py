"""Reads a YAML file into nodes with line numbers. Scalars stay as typed, so `010` and `0.90` are not changed."""

from __future__ import annotations

import codecs
import re
from dataclasses import replace
from pathlib import Path

import yaml

from gaudi_fleet.errors import InputError, Problem
from gaudi_fleet.spec.locations import Diagnostics, Location, Node, display_path, quoted

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_EXPANDED = 1024 * 1024
VALUE_SIZE = 16  # what a value counts for beyond its text, so that empty ones are not free

STANDARD_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")}
# The byte order mark of little-endian UTF-32 begins with that of UTF-16.
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
NO_BREAK_SPACE = ("this has a no-break space (U+00A0), as text pasted from a web page does", "use a plain space")


class Null(str):
    """An unquoted `null`, `~` or nothing. After a key it means no value, and in a list of arguments it is text."""

    __slots__ = ()


def read(path: Path, report: Diagnostics) -> Location | None:
    """Return the file's top-level mapping, or report why it cannot be parsed and return None."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(Problem(display_path(path), f"cannot be read: {error.strerror}", "check the path")) from None
    try:
        return Location(path, _parse(_decode(data), path, report))
    except _Unreadable as error:
        line, what, next_step = error.args
        report.refuse(Location(path, Node("", line)), what, next_step)
        return None


class _Unreadable(Exception):
    """The file cannot be parsed. The arguments are the line, what is wrong, and the next step."""


def _decode(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise _Unreadable(1, f"the file is over the limit of {MAX_BYTES // 1024} KiB", "check that it is the right one")
    unmarked = {0: "utf-16-be", 1: "utf-16-le"}.get(data.find(0, 0, 2), "utf-8")
    encoding = next((name for mark, name in BYTE_ORDER_MARKS.items() if data.startswith(mark)), unmarked)
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise _Unreadable(line, f"this is not {encoding.upper()} text", "save the file as UTF-8") from None


def _parse(text: str, path: Path, report: Diagnostics) -> Node:
    try:
        loader = yaml.SafeLoader(text)
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise _Unreadable(line, f"YAML does not allow the character U+{error.character:04X}", "remove it") from None
    try:
        documents = [node for node in _Builder(loader, path, report).documents() if not isinstance(node.value, Null)]
    except yaml.MarkedYAMLError as error:
        raise _explain(error, text) from None
    except (ValueError, OverflowError):  # PyYAML passes any \U escape to chr()
        raise _Unreadable(loader.line + 1, "this escape is not a character", "use single quotes") from None
    if not documents:
        raise _Unreadable(1, "the file is empty", "`gaudi-fleet init DIR` writes an example")
    if len(documents) > 1:
        raise _Unreadable(documents[1].line, "a second document begins here", "remove the --- above it")
    if not isinstance(documents[0].value, dict):
        raise _Unreadable(documents[0].line, "expected lines of `key: value`", "check that it is the right file")
    return documents[0]


def _explain(error: yaml.MarkedYAMLError, text: str) -> _Unreadable:
    """Reword a PyYAML error. Its excerpt of the file is left out, since the line may hold a secret."""
    mark, start = error.problem_mark, error.context_mark
    assert mark is not None
    if text[mark.index : mark.index + 1] == "\t":
        return _Unreadable(mark.line + 1, "YAML does not allow a tab here", "use spaces")
    if pasted := re.search(r"^ *\xa0|:\xa0|^ *-\xa0", text[: mark.index + 2], re.MULTILINE):
        return _Unreadable(len(text[: pasted.end()].splitlines()), *NO_BREAK_SPACE)
    context = f" ({error.context} from line {start.line + 1})" if start and start.line != mark.line else ""
    return _Unreadable(
        mark.line + 1,
        f"not valid YAML: {error.problem}{context}",
        "check the indentation, and put text that holds `: `, `#`, `\\` or brackets in single quotes",
    )


class _Builder:
    """Builds nodes from the parser's events, so that a limit stops the reading as soon as it is passed."""

    def __init__(self, loader: yaml.SafeLoader, path: Path, report: Diagnostics) -> None:
        self.events = iter(loader.get_event, None)
        self.path = path
        self.report = report
        self.anchors: dict[str, Node] = {}

    def documents(self) -> list[Node]:
        starts = (event for event in self.events if isinstance(event, yaml.DocumentStartEvent))
        return [self.node(next(self.events), 0) for _ in starts]

    def node(self, event: yaml.Event, depth: int) -> Node:
        assert isinstance(event, yaml.NodeEvent)
        assert event.start_mark is not None
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise _Unreadable(line, f"*{event.anchor} has no complete &{event.anchor} above it", "define it first")
            return self.anchors[event.anchor]
        assert isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent)
        if event.tag and event.tag not in STANDARD_TAGS:
            raise _Unreadable(line, f"the tag {event.tag} is not supported", "put text that starts with ! in quotes")
        node = _scalar(event, line) if isinstance(event, yaml.ScalarEvent) else self.collection(event, line, depth)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def collection(self, start: yaml.CollectionStartEvent, line: int, depth: int) -> Node:
        children: list[Node] = []
        size, height = VALUE_SIZE, 1
        while depth + height <= MAX_DEPTH:
            if isinstance(event := next(self.events), yaml.CollectionEndEvent):
                value = self.mapping(children) if isinstance(start, yaml.MappingStartEvent) else children
                return Node(value, line, size, height)
            children.append(child := self.node(event, depth + 1))
            size, height = size + child.size, max(height, child.depth + 1)
            if size > MAX_EXPANDED:
                limit = f"{MAX_EXPANDED // 1024**2} MiB"
                raise _Unreadable(line, f"with its aliases expanded, this is over the limit of {limit}", "use fewer")
        raise _Unreadable(line, f"this is nested deeper than the limit of {MAX_DEPTH} levels", "flatten it")

    def mapping(self, children: list[Node]) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key, node in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key.value, str):
                raise _Unreadable(key.line, "a key must be text", "put text that holds brackets in quotes")
            if "\xa0" in key.value:  # A recipe would silently ignore such a key as unknown.
                raise _Unreadable(key.line, *NO_BREAK_SPACE)
            if re.search("[\ud800-\udfff]", key.value):
                raise _Unreadable(key.line, f"the key {quoted(key.value)} holds a lone surrogate", "remove it")
            if key.value == "<<":
                for source in node.value if isinstance(node.value, list) else [node]:
                    if not isinstance(source.value, dict):
                        raise _Unreadable(key.line, "<< merges only mappings", "write <<: *name")
                    merged |= {name: each for name, each in source.value.items() if name not in merged}
            elif key.value in own:
                twice = f"duplicate key {quoted(key.value)}, first given on line {own[key.value].line}"
                self.report.refuse(Location(self.path, key), twice, "keep one")
            else:
                own[str(key.value)] = replace(node, line=key.line)
        return merged | own


def _scalar(event: yaml.ScalarEvent, line: int) -> Node:
    # JSON writes a character beyond U+FFFF as two escapes, which PyYAML leaves apart.
    text = event.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    if event.tag == "tag:yaml.org,2002:null" or (event.implicit[0] and text in ("", "~", "null", "Null", "NULL")):
        text = Null(text)
    return Node(text, line, VALUE_SIZE + len(text))
