"""The text of our files as it stands on this host, for `plan` to compare."""

from __future__ import annotations

import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from . import paths

LARGEST = 4_000_000


@dataclass(frozen=True)
class Texts:
    """By path. None is a file that not everybody may read, whose text never leaves the host."""

    asked: Mapping[str, str | None]  # those that exist
    drop_ins: Mapping[str, str | None]  # on our units: all are somebody else's
    launches: Mapping[str, str | None]  # that were written to after their release was


def read(asked: tuple[str, ...]) -> Texts:
    drop_ins = (*paths.UNITS.glob("gaudi-*.service.d/*.conf"), *paths.UNITS.glob("gaudi-*.socket.d/*.conf"))
    launches = (launch for launch in paths.RELEASES.glob("[!.]*/launch.sh") if _touched(launch))
    return Texts(_texts(map(Path, asked)), _texts(drop_ins), _texts(launches))


def _texts(files: Iterable[Path]) -> dict[str, str | None]:
    return {str(path): _text(path) for path in sorted(files) if path.is_file()}


def _touched(launch: Path) -> bool:
    record = launch.with_name("release.json")
    return record.exists() and launch.stat().st_mtime > record.stat().st_mtime


def _text(path: Path) -> str | None:
    found = path.stat()
    return path.read_text(errors="replace") if found.st_mode & stat.S_IROTH and found.st_size < LARGEST else None
