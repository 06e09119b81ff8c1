"""Finds which of a container's bind mounts provides a path. A mount is written HOST:CONTAINER[:ro]."""

import posixpath
from collections.abc import Iterable


def target_of(mount: str) -> str:
    return posixpath.normpath(mount.split(":")[1])


def is_below(path: str, folder: str) -> bool:
    """Whether a path is this folder or lies in it."""
    return f"{posixpath.normpath(path)}/".startswith(f"{posixpath.normpath(folder)}/")


def mount_of(path: str, mounts: Iterable[str]) -> str | None:
    """Return the innermost mount that covers a path in the container, or None."""
    return max((mount for mount in mounts if is_below(path, target_of(mount))), key=target_of, default=None)
