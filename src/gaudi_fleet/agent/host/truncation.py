"""Records the size of each systemd unit and configuration file that gaudi-fleet writes, to detect truncation later.

A file that somebody has edited does not count as damaged. `gaudi-fleet plan` shows the edit.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .. import paths, store
from ..model.damage import Damage, Remedy
from ..model.file import digest

ENDING = 24  # bytes


@dataclass(frozen=True)
class WrittenFile:
    """The size and ending that a file had when we wrote it."""

    path: str
    size: int
    ending: str  # A hash of its last bytes, which stay the same if a line is deleted further up.


def note(path: Path) -> None:
    """Remember the file as it is now. If the note cannot be stored, the file goes unwatched."""
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        written = WrittenFile(str(path), len(content), digest(content[-ENDING:]))
        if store.find(WrittenFile, _note_of(path)) != written:
            forget(path)
            store.save(_note_of(path), written)


def is_noted(path: Path) -> bool:
    return _note_of(path).exists()


def forget(path: Path) -> None:
    with contextlib.suppress(OSError):
        _note_of(path).unlink()


def damage() -> Iterator[Damage]:
    """Yield each file that is missing, empty or cut short, and each note that cannot be read."""
    for note_path in sorted(paths.WRITTEN.glob("*.json")):
        if written := store.find(WrittenFile, note_path):
            if fault := _fault(written):
                yield Damage(written.path, fault, Remedy.REWRITE)
        elif fault := store.fault(WrittenFile, note_path):
            yield Damage(str(note_path), fault)


def _fault(written: WrittenFile) -> str:
    path = Path(written.path)
    try:
        if path.stat().st_size >= written.size:
            return ""
        content = path.read_bytes()
    except OSError:
        return "is missing"
    return "" if digest(content[-ENDING:]) == written.ending else "is cut short" if content else "is empty"


def _note_of(path: Path) -> Path:
    return paths.WRITTEN / f"{str(path).strip('/').replace('/', '+')}.json"
