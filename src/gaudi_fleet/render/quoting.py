"""Text that must reach a shell exactly as written."""

from __future__ import annotations

import shlex

from gaudi_fleet.spec.model import Word


def shell(text: str) -> str:
    return shlex.quote(text)


def shell_word(word: Word) -> str:
    """One argument, whatever its variables hold. An unset one stops the script, which beats a wrong path."""
    return "".join(shell(part) if isinstance(part, str) else f'"${{{part.name}?}}"' for part in word) or "''"
