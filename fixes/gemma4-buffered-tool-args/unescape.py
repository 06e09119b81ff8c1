"""Removes one level of backslash escapes from a tool call's strings if the model escaped them once too often.

This is a heuristic, and in doubt a string stays as it is.
"""

import ast
import re
import warnings
from typing import Any

ESCAPE = re.compile(r"\\(.?)", re.DOTALL)
MEANINGS = {'"': '"', "\\": "\\", "n": "\n", "t": "\t", "r": "\r"}
# A drive letter (but not `if x:\n    ...`), or a character class that excludes quotes.
PATH_OR_PATTERN = re.compile(r'\b[A-Za-z]:\\(?!n[\s\\]|\\)|\[\^\\"')


def repaired(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: repaired(each) for key, each in value.items()}
    if isinstance(value, list):
        return [repaired(each) for each in value]
    return unescape(value) if isinstance(value, str) and "\\" in value else value


def unescape(text: str) -> str:
    if _is_program(text):
        return text
    escapes = ESCAPE.findall(text)
    quotes = escapes.count('"')
    all_quotes_escaped = quotes > 0 and quotes % 2 == 0 and quotes == text.count('"')
    only_known_escapes = set(escapes) <= MEANINGS.keys() and not PATH_OR_PATTERN.search(text)

    # Real line breaks show that the model did not escape everything, so any \n beside them is data.
    meanings = MEANINGS if only_known_escapes and "\n" not in text else {'"': '"'}
    candidate = ESCAPE.sub(lambda escape: meanings.get(escape[1], escape[0]), text)
    if all_quotes_escaped:
        return candidate if only_known_escapes or _is_program(candidate) else text
    return candidate if "\n" in candidate.strip() and _is_program(candidate) else text


def _is_program(text: str) -> bool:
    """Python that does something: bare words and literals parse too, and prove nothing."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return any(
        isinstance(node, ast.Call | ast.stmt) and not isinstance(node, ast.Expr | ast.AnnAssign)
        for node in ast.walk(tree)
    )
