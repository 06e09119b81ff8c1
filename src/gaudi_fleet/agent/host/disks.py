"""Reads the free space and mounts of the file systems that hold images, weights and compiled graphs."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from .. import paths, process
from ..model.damage import Unwritable
from ..model.file_system import Mount

CONTAINERD_ROOT = "/var/lib/containerd"
DOCKER_ROOT, DOCKER_SETTINGS = "/var/lib/docker", Path("/etc/docker/daemon.json")
FSTAB = Path("/etc/fstab")
FULL = 2**20  # A disk counts as full with less than this free.
RUN_IS_FULL = 16 * 2**20  # With less than this free in /run, systemd refuses to reload its units.


def free_bytes(folder: str) -> int:
    usage = os.statvfs(_nearest_existing(folder))
    return usage.f_bavail * usage.f_frsize


def file_system(folder: str) -> int:
    """Return a number that is the same for all the folders of one file system."""
    return _nearest_existing(folder).stat().st_dev


def unwritable(folders: Iterable[str]) -> tuple[Unwritable, ...]:
    """Return the file systems of these folders that are full or read-only."""
    found: dict[tuple[int, bool], list[str]] = {}
    for folder in folders:
        existing = _nearest_existing(folder)
        usage, is_writable = os.statvfs(existing), os.access(existing, os.W_OK)
        has_no_inode = usage.f_files and not usage.f_favail
        if not is_writable or has_no_inode or free_bytes(folder) < (RUN_IS_FULL if folder == "/run" else FULL):
            found.setdefault((file_system(folder), is_writable), []).append(folder)
    return tuple(Unwritable(tuple(names), is_full) for (_, is_full), names in found.items())


def needed_folders(is_balancer: bool) -> list[str]:
    """Return the folders in which gaudi-fleet, systemd and Docker must be able to write."""
    folders = [paths.STATE, paths.CONFIG, paths.UNITS, paths.RUN.parent, paths.RUN, Path("/tmp")]
    folders += [paths.BALANCER_RUN] if is_balancer else []
    folders += [Path(root) for root in (_docker_root(), CONTAINERD_ROOT) if os.path.isdir(root)]
    return list(map(str, folders))


def _docker_root() -> str:
    """Return Docker's folder according to its settings. The daemon itself may hang when its disk is full."""
    try:
        return str(json.loads(DOCKER_SETTINGS.read_bytes())["data-root"])
    except (OSError, ValueError, LookupError, TypeError):
        return DOCKER_ROOT


def mount_of(folder: str) -> Mount:
    """Describe a folder's mount. On NFS the server decides whether it is writable, and may map root to nobody."""
    existing = _nearest_existing(folder)
    points = process.attempt("findmnt", "--noheadings", "--output=TARGET", "--target", str(existing), timeout=10).stdout
    point = points.partition("\n")[0]
    below = (each for each in _listed_mounts() if point and Path(point) in each.parents)
    absent = next((str(each) for each in below if Path(folder).resolve().is_relative_to(each)), "")
    return Mount(point, os.access(existing, os.W_OK), absent)


def _listed_mounts() -> list[Path]:
    with contextlib.suppress(OSError):
        listed = re.findall(r"^[ \t]*[^#\s]\S*[ \t]+(/\S*)", FSTAB.read_text(errors="replace"), re.M)
        return [Path(point.replace(r"\040", " ")) for point in listed]
    return []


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
