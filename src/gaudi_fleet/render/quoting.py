"""Quotes text for bash and for Lua, so that it reaches a program exactly as written."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence

from gaudi_fleet.spec.model import Word


def shell(text: str) -> str:
    return shlex.quote(text)


def shell_word(word: Word) -> str:
    """Quote a word so that it stays one argument, whatever its variables hold.

    An unset variable stops the script, which is better than starting with a wrong path.
    """
    return "".join(shell(part) if isinstance(part, str) else f'"${{{part.name}?}}"' for part in word) or "''"


def lua(value: object, indent: str = "") -> str:
    """Write a value as a Lua literal. A mapping gets a line for each entry, and entries that are None are left out."""
    if isinstance(value, str):
        return '"' + re.sub(r'[^ -~]|["\\]', lambda char: f"\\u{{{ord(char[0]):x}}}", value) + '"'
    if isinstance(value, Mapping):
        inner = f"{indent}  "
        entries = sorted((key, each) for key, each in value.items() if each is not None)
        lines = (f"{inner}[{lua(key)}] = {lua(each, inner)},\n" for key, each in entries)
        return "{\n" + "".join(lines) + indent + "}"
    if isinstance(value, Sequence):
        return "{" + ", ".join(lua(each, indent) for each in value) + "}"
    return str(value).lower()  # A number or a boolean.
