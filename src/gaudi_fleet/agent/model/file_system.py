"""Describes the mount that holds a folder on a host: its mount point, and whether it is mounted and writable."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Mount:
    """Where the file system of a folder is mounted, and whether root may write to that folder."""

    point: str = ""  # This is empty if it is unknown.
    writable: bool = True
    absent: str = ""  # A mount point on the way to the folder that /etc/fstab lists, and that is not mounted.
