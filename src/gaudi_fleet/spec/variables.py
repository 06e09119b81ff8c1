"""Finds the `$NAME` shell variables in a recipe's `vllm serve` arguments."""

from __future__ import annotations

import re
from collections.abc import Collection

from gaudi_fleet.spec.model import Variable, Word

VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.ASCII)
JSON = re.compile(r"(-[^=\s]+=)?\s*[{\[]")


def split(text: str, defined: Collection[str]) -> Word:
    """Split an argument into literal text and variables.

    Inside JSON, only the names that the recipe defines are variables, so that `$ref` stays as it is.
    """
    parts: list[str | Variable] = []
    done = 0
    for match in VARIABLE.finditer(text):
        name = match[1] or match[2]
        if name == "COOKBOOK" or name in defined or not JSON.match(text):
            parts += [text[done : match.start()], Variable(name)]
            done = match.end()
    return tuple(part for part in (*parts, text[done:]) if part) or ("",)


def variables(word: Word) -> list[str]:
    return [part.name for part in word if isinstance(part, Variable)]


def has_shell_syntax(text: str) -> bool:
    """Whether the text holds `${NAME:-default}` or `$(command)`, which only a shell could expand."""
    return not JSON.match(text) and re.search(r"\$[{(]", VARIABLE.sub("", text)) is not None
