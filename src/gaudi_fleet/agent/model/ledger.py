"""The ledger: the fleet's placement, holds, model revisions and history. Every state host has a copy."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from .replica import Hold, Replica


@dataclass(frozen=True)
class Placed:
    host: str
    address: str
    replica: Replica


@dataclass(frozen=True)
class FileChoice:
    """What decides which files of a model's repository are downloaded."""

    load_format: str = "auto"  # vLLM's --load-format
    extra: tuple[str, ...] = ()  # patterns of files to download although vLLM would not load them by itself


@dataclass(frozen=True)
class Revision:
    model: str
    asked: str
    commit: str
    size: int = 0  # of the weights, in bytes; 0 when unknown
    choice: FileChoice | None = None  # of the files that `size` counts; None if it counts the whole repository


@dataclass(frozen=True)
class Entry:
    at: float
    owner: str
    command: str
    changes: tuple[str, ...]
    result: str  # "unfinished" until the run itself says otherwise
    problems: tuple[str, ...] = ()


@dataclass(frozen=True)
class Ledger:
    serial: int = 0
    placed: tuple[Placed, ...] = ()
    holds: tuple[Hold, ...] = ()
    revisions: Mapping[str, Revision] = field(default_factory=dict)  # by service
    history: tuple[Entry, ...] = ()


def newest(copies: Iterable[Ledger | None]) -> Ledger:
    """Of equal serials, the first."""
    return max(filter(None, copies), key=lambda ledger: ledger.serial, default=Ledger())
