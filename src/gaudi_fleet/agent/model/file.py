"""Files that the controller writes to a host or reads from it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Texts:
    """By path. None is a file that not everybody may read, whose text never leaves the host."""

    asked: Mapping[str, str | None]  # those that exist
    drop_ins: Mapping[str, str | None]  # on our units: all are somebody else's
    launches: Mapping[str, str | None]  # that were written to after their release was


@dataclass(frozen=True)
class File:
    path: str
    content: str
    mode: int = 0o644


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
