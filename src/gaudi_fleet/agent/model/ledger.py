"""The ledger: the fleet's placement, holds, model revisions and history. Every state host has a copy."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from .replica import Hold, Replica


@dataclass(frozen=True)
class Placed:
    """A replica and the host that it is on."""

    host: str
    address: str
    replica: Replica


@dataclass(frozen=True)
class FileChoice:
    """What decides which files of a model's repository are downloaded."""

    load_format: str = "auto"  # vLLM's --load-format.
    extra: tuple[str, ...] = ()  # Patterns of files to download although vLLM would not load them by itself.


@dataclass(frozen=True)
class Revision:
    """The commit to which a model's revision, as the fleet file asked for it, was resolved."""

    model: str
    asked: str
    commit: str
    size: int = 0  # The size of the weights in bytes, or 0 if it is unknown.
    choice: FileChoice | None = None  # The files that `size` counts, or None if it counts the whole repository.


@dataclass(frozen=True)
class Entry:
    """One run in the history."""

    at: float
    owner: str
    command: str
    changes: tuple[str, ...]
    result: str  # This is "unfinished" until the run records how it ended.
    problems: tuple[str, ...] = ()


@dataclass(frozen=True)
class Ledger:
    """One copy of the ledger. Each change raises the serial."""

    serial: int = 0
    placed: tuple[Placed, ...] = ()
    holds: tuple[Hold, ...] = ()
    revisions: Mapping[str, Revision] = field(default_factory=dict)  # By service.
    history: tuple[Entry, ...] = ()


def newest(copies: Iterable[Ledger | None]) -> Ledger:
    """Return the copy with the highest serial, or the first of several that have it."""
    return max(filter(None, copies), key=lambda ledger: ledger.serial, default=Ledger())
