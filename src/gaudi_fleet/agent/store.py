"""Reads and writes state files. Each is written atomically, and records the version of its format."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, TypeVar, cast

from . import codec
from .errors import HostError

FORMAT = 1

T = TypeVar("T")


class DamagedState(HostError):
    """A state file exists but cannot be read."""

    def __init__(self, path: Path, fault: str) -> None:
        super().__init__(f"{path} {fault}")
        self.fault = fault


class TooNew(HostError):
    """A state file was written by a newer gaudi-fleet, in a format that this one cannot read."""


def save(path: Path, value: object) -> None:
    write(path, json.dumps({"format": FORMAT, **codec.encode(value)}, indent=1).encode())


def load(kind: type[T], path: Path) -> T | None:
    """Return the value stored in a file, or None if there is no such file."""
    try:
        return parse(kind, path, path.read_bytes())[0]
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise DamagedState(path, f"cannot be read ({error.strerror})") from error


def parse(kind: type[T], path: Path, content: bytes) -> tuple[T, dict[str, object]]:
    """Return the value in a file's content, and the whole document. `path` is for messages."""
    try:
        data = json.loads(content)
        if data["format"] > FORMAT:
            raise TooNew(
                f"{path} has format {data['format']}, from a newer gaudi-fleet, and this one reads up to {FORMAT}; "
                "upgrade gaudi-fleet"
            )
        # Such a file would otherwise decode as a value with all the defaults.
        if data.keys().isdisjoint(codec.hints(cast(Any, kind))):
            raise ValueError("it has none of the fields")
        return codec.decode(kind, data), data
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedState(path, "is damaged" if content else "is empty") from error


def find(kind: type[T], path: Path) -> T | None:
    """Return the value stored in a file, or None if it is missing or damaged. The survey reports the damage."""
    try:
        return load(kind, path)
    except DamagedState:
        return None


def fault(kind: type, path: Path) -> str:
    """Return what is wrong with a file, or "" if it is sound or absent."""
    try:
        load(kind, path)
    except DamagedState as damaged:
        return damaged.fault
    return ""


def load_all(kind: type[T], folder: Path, pattern: str = "*.json") -> list[T]:
    """Return the values of the files that can be read, so that one which is damaged hides no other."""
    return [value for path in sorted(folder.glob(pattern)) if (value := find(kind, path)) is not None]


def write(path: Path, content: bytes, mode: int = 0o644) -> None:
    """Replace a file atomically, so that a crash leaves either the old content or the new."""
    try:
        _write(path, content, mode)
    except OSError as error:  # The original error names the temporary file, or no file at all.
        raise OSError(error.errno, error.strerror, str(path)) from error


def _write(path: Path, content: bytes, mode: int) -> None:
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
