"""Reads gaudi-fleet's files on this host, so that `plan` can show what somebody has edited by hand."""

from __future__ import annotations

import stat
from collections.abc import Iterable
from pathlib import Path

from .. import paths
from ..model.file import HostFileTexts
from ..rpc.calls import query

MAX_BYTES = 4_000_000


@query
def read(asked: tuple[str, ...]) -> HostFileTexts:
    """Return the text of these files, of drop-ins on our units, and of any launch.sh that was edited."""
    drop_ins = (*paths.UNITS.glob("gaudi-*.service.d/*.conf"), *paths.UNITS.glob("gaudi-*.socket.d/*.conf"))
    launches = (launch for launch in paths.RELEASES.glob("[!.]*/launch.sh") if _was_edited(launch))
    return HostFileTexts(_texts(map(Path, asked)), _texts(drop_ins), _texts(launches))


def _texts(files: Iterable[Path]) -> dict[str, str | None]:
    return {str(path): _text(path) for path in sorted(files) if path.is_file()}


def _was_edited(launch: Path) -> bool:
    record = launch.with_name("release.json")
    return record.exists() and launch.stat().st_mtime > record.stat().st_mtime


def _text(path: Path) -> str | None:
    """Return the text of a file, or None if it is too large or is not readable by all, and so may hold a secret."""
    found = path.stat()
    return path.read_text(errors="replace") if found.st_mode & stat.S_IROTH and found.st_size < MAX_BYTES else None
