"""Records which fleet this host belongs to, and which version of gaudi-fleet's host program (the agent) it runs.

The fleet's name and the agent's archive each have a backup copy, in case the original is damaged.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .. import paths, store
from ..model.damage import Damage

END_OF_ZIP, END_OF_ZIP_SIZE = b"PK\x05\x06", 22  # The record with which a zip archive ends.


@dataclass(frozen=True)
class Membership:
    """The backup of the fleet's name, as JSON. The original is plain text, so if truncated it reads as another name."""

    fleet: str


def fleet() -> str | None:
    if (name := _fleet_name()) is None:
        return None
    copy = store.find(Membership, _membership())
    return copy.fleet if copy else name or None


def join(name: str) -> None:
    store.write(paths.FLEET_NAME, name.encode())
    with contextlib.suppress(OSError):
        store.save(_membership(), Membership(name))


def fleet_damage() -> Iterator[Damage]:
    name = _fleet_name()
    if fault := store.fault(Membership, _membership()):
        yield Damage(str(_membership()), fault)
    if name is None and paths.AGENT.is_symlink():
        yield Damage(str(paths.FLEET_NAME), "is missing")
    elif name != fleet():
        yield Damage(str(paths.FLEET_NAME), "is damaged" if name else "is empty")


def agent() -> str | None:
    """Return the file name of the agent that the units run, or None if there is none or it is damaged."""
    return None if _archive_fault(paths.AGENT) else paths.AGENT.resolve().name


def switch_agent(name: str) -> None:
    """Point the units at this installed agent, and update the backup copy that they fall back on."""
    store.link(paths.AGENT, paths.AGENTS / name)
    if not _membership().exists() and (owner := fleet()):
        join(owner)
    archive = paths.AGENT.read_bytes()
    if not paths.AGENT_COPY.exists() or paths.AGENT_COPY.read_bytes() != archive:
        store.write(paths.AGENT_COPY, archive)


def agent_damage() -> Iterator[Damage]:
    linked, copied = os.path.lexists(paths.AGENT), paths.AGENT_COPY.exists()
    if (linked or copied) and (fault := _archive_fault(paths.AGENT)):
        yield Damage(os.path.realpath(paths.AGENT), fault)
    if copied and (fault := _archive_fault(paths.AGENT_COPY)):
        yield Damage(str(paths.AGENT_COPY), fault)


def _archive_fault(path: Path) -> str:
    try:
        with path.open("rb") as archive:
            size = archive.seek(0, os.SEEK_END)
            archive.seek(max(size - END_OF_ZIP_SIZE, 0))
            return "" if archive.read().startswith(END_OF_ZIP) else "is cut short" if size else "is empty"
    except OSError:
        return "is missing"


def _fleet_name() -> str | None:
    try:
        return paths.FLEET_NAME.read_text(errors="replace")
    except OSError:
        return None


def _membership() -> Path:
    return paths.COPIES / "fleet.json"
