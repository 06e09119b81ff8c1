"""Starts, reloads and removes the "reader", a second HAProxy that finds the model's name in a large request's body.

Only a fleet whose fleet file sets `endpoint` or `keys` has one.
"""

from __future__ import annotations

from .. import paths, process
from . import systemd

FILES = frozenset((paths.READER_CONFIG.name, paths.READER_UNIT, "forms.lua", "model.map"))


def start(changed: set[str]) -> None:
    """Start the reader, and reload it if one of its files is among those that have changed."""
    process.run("systemctl", "enable", paths.READER_UNIT)
    process.run("systemctl", "reload-or-restart" if changed & FILES else "start", paths.READER_UNIT)


def retire() -> None:
    """Remove the reader's unit, if there is one, and have the reader exit once its streams have ended."""
    if (unit := paths.UNITS / paths.READER_UNIT).exists():
        process.run("systemctl", "disable", paths.READER_UNIT)
        process.attempt("systemctl", "kill", "--kill-who=main", "--signal=USR1", paths.READER_UNIT)
        systemd.remove([unit])
