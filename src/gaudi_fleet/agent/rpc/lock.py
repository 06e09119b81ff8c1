"""This host's part of the fleet's lock. It lasts as long as the process that took it."""

from __future__ import annotations

import fcntl
import functools
import os
from collections.abc import Callable
from typing import IO, ParamSpec, TypeVar

from .. import codec, paths, process
from ..errors import HostError
from ..model.job import Holder

P = ParamSpec("P")
R = TypeVar("R")


_held: tuple[IO[str], Holder] | None = None


def take(me: Holder) -> Holder | None:
    """Returns whoever has it instead."""
    global _held
    paths.RUN.mkdir(exist_ok=True)
    file = open(os.open(paths.LOCK, os.O_RDWR | os.O_CREAT, 0o600), "r+")  # noqa: SIM115 (closing it frees the lock)
    if not process.wait_for(lambda: _try(file, fcntl.LOCK_EX), 0.5):  # a reader holds it for a moment
        with file:
            return _read(file)
    file.truncate()
    file.write(codec.dumps(me))
    file.flush()
    _held = file, me
    return None


def holder() -> Holder | None:
    if _held is not None or not paths.LOCK.exists():
        return None
    with paths.LOCK.open() as file:
        return None if _try(file, fcntl.LOCK_SH) else _read(file)


def patience() -> float | None:
    return _held[1].timeout if _held else None


def required(function: Callable[P, R]) -> Callable[P, R]:
    """Marks a call that changes the host."""

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        if _held is None:
            raise HostError("this run does not hold the lock here; run it again")
        return function(*args, **kwargs)

    return guarded


def _try(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _read(file: IO[str]) -> Holder:
    try:
        return codec.loads(Holder, file.read())
    except ValueError:
        return Holder("somebody who is just taking it", "", 0, 0)
