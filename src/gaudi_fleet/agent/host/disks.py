"""Reads the free space and mounts of the file systems that hold images, weights and compiled graphs."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

from .. import paths, process
from ..model.survey import Mount

CONTAINERD_ROOT = "/var/lib/containerd"


def free_bytes(folder: str) -> int:
    usage = os.statvfs(_nearest_existing(folder))
    return usage.f_bavail * usage.f_frsize


def file_system(folder: str) -> int:
    """Return a number that is the same for all the folders of one file system."""
    return _nearest_existing(folder).stat().st_dev


def mount_of(folder: str) -> Mount:
    """Describe a folder's mount. NFS passes the question of access to its server, which may map root to nobody."""
    existing = _nearest_existing(folder)
    points = process.attempt("findmnt", "--noheadings", "--output=TARGET", "--target", str(existing), timeout=10).stdout
    return Mount(points.partition("\n")[0], os.access(existing, os.W_OK))


def containerd_root() -> str:
    """Return the folder in which containerd keeps images, whatever Docker's `data-root` says."""
    settings = process.attempt("containerd", "config", "dump", timeout=10).stdout
    found = re.search(r"""^root = ["'](.+)["']""", settings, re.M)
    return found[1] if found else CONTAINERD_ROOT


def graph_cache_sizes() -> Mapping[str, int]:
    caches = [str(folder) for folder in paths.GRAPHS.glob("*/*")]
    listing = process.attempt("du", "-sb", *caches, timeout=20).stdout if caches else ""
    return {folder: int(size) for size, folder in re.findall(r"^(\d+)\t(.+)$", listing, re.M)}


def _nearest_existing(folder: str) -> Path:
    return next(path for path in (Path(folder), *Path(folder).parents) if path.exists())
