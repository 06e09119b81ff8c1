"""Defines the types that describe gaudi-fleet's missing or corrupt files on a host, and full or read-only disks."""

import enum
from dataclasses import dataclass


class Remedy(str, enum.Enum):
    """How a deploy mends a file."""

    ON_HOST = "on host"  # The host restores it from a copy, or can do without it.
    REWRITE = "rewrite"  # It is a unit or a setting, which differs from the fleet's and so is written again.
    STAGE = "stage"  # It belongs to an image, to weights or to a release, which is staged again.


@dataclass(frozen=True)
class Damage:
    """A file of ours that is missing, or is not as it was written."""

    path: str
    what: str  # The words that follow the path, such as "is empty". They never quote the file, which may hold a secret.
    remedy: Remedy = Remedy.ON_HOST

    def __str__(self) -> str:
        return f"{self.path} {self.what}"


@dataclass(frozen=True)
class Unwritable:
    """A file system that is full or read-only, with the folders on it that we need."""

    folders: tuple[str, ...]
    is_full: bool

    def __str__(self) -> str:
        return f"the disk of {', '.join(self.folders)} is {'full' if self.is_full else 'read-only'}"
