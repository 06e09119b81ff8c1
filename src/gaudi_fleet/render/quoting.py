"""Quotes text for bash, so that it reaches a program exactly as written."""

from __future__ import annotations

import shlex

from gaudi_fleet.spec.model import Word


def shell(text: str) -> str:
    return shlex.quote(text)


def shell_word(word: Word) -> str:
    """Quote a word so that it stays one argument, whatever its variables hold.

    An unset variable stops the script, which is better than starting with a wrong path.
    """
    return "".join(shell(part) if isinstance(part, str) else f'"${{{part.name}?}}"' for part in word) or "''"
