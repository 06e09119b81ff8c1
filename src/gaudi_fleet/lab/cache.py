"""Caches folders that are slow to build, such as root file systems and image layers.

Each is named by a hash of its inputs, and shared by all labs (test fleets) on the machine.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path


def home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "gaudi-fleet"


def cached(kind: str, inputs: object, build: Callable[[Path], None]) -> Path:
    """Return the folder for these inputs, and call `build` to fill it if it does not exist yet.

    The folder appears whole or not at all, and a second builder waits for the first.
    """
    folder = home() / kind / hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    if folder.exists():
        return folder
    home().mkdir(mode=0o700, parents=True, exist_ok=True)  # It is private, since it holds set-uid programs.
    folder.parent.mkdir(exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            build(partial)
            partial.rename(folder)
    return folder


def fingerprint(tree: Path) -> str:
    """Return a hash of the names, modes and contents of the files in a tree."""
    digest = hashlib.sha256()
    for path in sorted(tree.rglob("*")):
        if path.is_file():
            digest.update(repr((str(path.relative_to(tree)), path.stat().st_mode, path.read_bytes())).encode())
    return digest.hexdigest()
