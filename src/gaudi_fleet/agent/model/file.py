"""Defines the types of the files that a deploy writes to a host or reads from it, and the hashes that compare them."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

from .. import codec

PRIVATE = 0o600  # The mode of a file that is made from secrets.


@dataclass(frozen=True)
class HostFileTexts:
    """The text of files on a host, by path.

    It is None for a file that not everybody may read, which never leaves the host.
    """

    asked: Mapping[str, str | None]  # The files that were asked for and exist.
    drop_ins: Mapping[str, str | None]  # Drop-ins on our units. We write none, so somebody else added these.
    launches: Mapping[str, str | None]  # Each launch.sh that was modified after its release was staged.


@dataclass(frozen=True)
class File:
    """A file that the controller wants a host to have."""

    path: str
    content: str
    mode: int = 0o644
    kept: str = ""  # In place of the content, the hash of what the host has already and is to keep.

    @property
    def digest(self) -> str:
        return self.kept or digest(self.content.encode())


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def short_hash(value: object) -> str:
    """Hash anything that `codec` can encode. The ids of releases are made with this, so it must never change."""
    return digest(codec.dumps(value).encode())[:12]
