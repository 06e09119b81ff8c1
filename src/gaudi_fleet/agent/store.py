"""Files that are either whole or absent, and that say which format they have."""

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
    pass


class TooNew(HostError):
    pass


def save(path: Path, value: object) -> None:
    write(path, json.dumps({"format": FORMAT, **codec.encode(value)}, indent=1).encode())


def load(kind: type[T], path: Path) -> T | None:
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
    import tempfile

    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def link(path: Path, target: Path) -> None:
    draft = path.with_name(f".draft-{path.name}")
    draft.unlink(missing_ok=True)
    draft.symlink_to(target)
    draft.replace(path)
