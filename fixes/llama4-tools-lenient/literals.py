"""Parses tool calls that Llama 4 writes as Python or as JSON, without running any code.

Text that is not a call raises ValueError.
"""

import ast
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

STRING = "|".join(
    rf"{quote * 3}(?:\\.|[^\\])*?{quote * 3}|{quote}(?!{quote * 2})(?:\\.|[^\\{quote}])*{quote}" for quote in "\"'"
)
STRING_OR_MARK = re.compile(rf"""{STRING}|["'()\[\]{{}},]""", re.DOTALL)
KEYWORD = re.compile(r"([\w.-]+)\s*=(.*)", re.DOTALL)
JSON_CONSTANTS = {"true": True, "false": False, "null": None}


@dataclass(frozen=True)
class Call:
    name: str
    keywords: dict[str, Any]
    positional: tuple[Any, ...] = ()


def end_of_brackets(text: str, start: int) -> int | None:
    """Return the position after the bracket that closes the first one from `start`, or None if it has yet to come."""
    return next((end for mark, end, depth in _marks(text, start) if depth == 0 and mark != ","), None)


def python_calls(text: str) -> list[Call]:
    """Read `name(...)`, or a list of those."""
    return [_python_call(each) for each in (_items(text) if text.startswith("[") else [text])]


def json_calls(text: str) -> list[Call]:
    """Read an object with a name and its parameters or arguments, or a list of those."""
    found = value_of(text)
    return [_json_call(each) for each in (found if isinstance(found, list) else [found])]


def object_of(text: str) -> dict[str, Any]:
    if not isinstance(found := value_of(text), dict):
        raise ValueError("the arguments are not an object")
    return found


def value_of(text: str) -> Any:
    try:
        try:
            value = json.loads(text, strict=False)
        except ValueError:
            value = ast.literal_eval(_WithJsonConstants().visit(ast.parse(text.strip(), mode="eval")))
        # The round trip makes lists of tuples, and refuses what JSON cannot hold.
        return json.loads(json.dumps(value, allow_nan=False))
    except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError("not a literal") from error


class _WithJsonConstants(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(JSON_CONSTANTS[node.id]) if node.id in JSON_CONSTANTS else node


def _python_call(text: str) -> Call:
    # The arguments are split here, because a tool or a parameter may be named `get-time` or `from`, unlike Python's.
    name, _, rest = text.partition("(")
    if end_of_brackets(text, 0) != len(text):
        raise ValueError("not a call")
    keywords, positional = {}, []
    for item in _items(f"({rest}"):
        if keyword := KEYWORD.fullmatch(item):
            keywords[keyword[1]] = value_of(keyword[2])
        else:
            positional.append(value_of(item))
    return Call(name, keywords, tuple(positional))


def _json_call(found: Any) -> Call:
    if isinstance(found, dict) and isinstance(found.get("function"), dict):
        found = found["function"]
    # A tool's definition has a name and parameters too, but also a description.
    if not isinstance(found, dict) or not isinstance(found.get("name"), str) or "description" in found:
        raise ValueError("not a call")
    arguments = found.get("parameters", found.get("arguments"))
    return Call(found["name"], object_of(arguments if isinstance(arguments, str) else json.dumps(arguments)))


def _items(bracketed: str) -> list[str]:
    """Split what is between a pair of brackets at its own commas."""
    ends = [end for mark, end, depth in _marks(bracketed, 0) if (mark, depth) == (",", 1)]
    items = [bracketed[start : end - 1].strip() for start, end in zip([1, *ends], [*ends, len(bracketed)], strict=True)]
    return [item for item in items if item]


def _marks(text: str, start: int) -> Iterator[tuple[str, int, int]]:
    """Yield each bracket and comma outside strings, with its end and the depth there. Stop at an unfinished string."""
    depth = 0
    for match in STRING_OR_MARK.finditer(text, start):
        if (mark := match[0]) in "\"'":
            return
        if len(mark) == 1:
            depth += (mark in "([{") - (mark in ")]}")
            yield mark, match.end(), depth
