"""Types that record unexpected exits of vLLM engines, with the cards on which each was running."""

from dataclasses import dataclass

REMEMBERED_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Death:
    """An exit of an engine that nobody asked for."""

    at: float
    release: str
    modules: tuple[int, ...]


@dataclass(frozen=True)
class Deaths:
    """The recent unexpected exits under one replica's name. The record survives a reboot and the replica's removal."""

    deaths: tuple[Death, ...] = ()
