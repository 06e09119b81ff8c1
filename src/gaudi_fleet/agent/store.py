"""Reads and writes state files. Each is written atomically, and records the version of its format."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TypeVar

from . import codec
from .errors import HostError

FORMAT = 1

T = TypeVar("T")


class DamagedState(HostError):
    """A state file exists but cannot be parsed."""


class TooNew(HostError):
    """A state file was written by a newer gaudi-fleet, in a format that this one cannot read."""


def save(path: Path, value: object) -> None:
    write(path, json.dumps({"format": FORMAT, **codec.encode(value)}, indent=1).encode())


def load(kind: type[T], path: Path) -> T | None:
    """Return the value stored in a file, or None if there is no such file."""
    try:
        data = json.loads(path.read_bytes())
        if data["format"] > FORMAT:
            raise TooNew(
                f"{path} has format {data['format']}, from a newer gaudi-fleet, and this one reads up to {FORMAT}; "
                "upgrade gaudi-fleet"
            )
        return codec.decode(kind, data)
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedState(f"{path} is damaged ({error}); restore it or move it away") from error


def load_all(kind: type[T], folder: Path, pattern: str = "*.json") -> list[T]:
    return [value for path in sorted(folder.glob(pattern)) if (value := load(kind, path)) is not None]


def write(path: Path, content: bytes, mode: int = 0o644) -> None:
    """Replace a file atomically, so that a crash leaves either the old content or the new."""
    import tempfile

    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def link(path: Path, target: Path) -> None:
    """Create or replace a symbolic link atomically."""
    temporary = path.with_name(f".draft-{path.name}")
    temporary.unlink(missing_ok=True)
    temporary.symlink_to(target)
    temporary.replace(path)
