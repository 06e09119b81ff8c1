"""Defines the records of vLLM engines' unexpected exits, with the Gaudi cards on which each engine was running."""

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
