"""The per-host lock that keeps two gaudi-fleet runs from changing a host at once.

It is an flock, so it is freed when the process that took it ends. A run locks the fleet by taking it on the hosts.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
from dataclasses import replace
from typing import IO

from .. import codec, paths, process
from ..model.job import Holder
from .calls import unlocked_change

# This signal ends the agent of a low-priority run (`Holder.gives_way`) when another run wants the lock. The server
# blocks it during a call, so that no change is left half made.
GIVE_WAY = signal.SIGUSR1
LONGEST_CALL = 20  # How long such an agent is waited for, in seconds.

_held: tuple[IO[str], Holder] | None = None


@unlocked_change
def take(me: Holder) -> Holder | None:
    """Take the lock and return None, or return whoever holds it already. This is how every other change begins.

    A run that gives way loses the lock as if its controller had died, which is safe at any moment.
    """
    global _held
    paths.RUN.mkdir(exist_ok=True)
    # flock works on a read-only file too, so an operator can still take a host with a read-only /run out of traffic.
    access = os.O_RDWR | os.O_CREAT if os.access(paths.RUN, os.W_OK) else os.O_RDONLY
    file = open(os.open(paths.LOCK, access, 0o600))  # noqa: SIM115 (closing it frees the lock)
    # Retry briefly, because `holder()` takes the lock for a moment to test it.
    if not process.wait_for(lambda: _try_flock(file, fcntl.LOCK_EX), 0.5):
        other = _read_holder(file)
        if me.gives_way or not other.gives_way or not _take_from(other, file):
            file.close()
            return other
    with contextlib.suppress(OSError):  # The lock works even if its holder's name cannot be written.
        os.ftruncate(file.fileno(), 0)
        os.pwrite(file.fileno(), codec.dumps(replace(me, pid=os.getpid())).encode(), 0)
    _held = file, me
    return None


def holder() -> Holder | None:
    """Return whoever else holds the lock, or None if it is free or ours."""
    if _held is not None or not paths.LOCK.exists():
        return None
    with paths.LOCK.open() as file:
        return None if _try_flock(file, fcntl.LOCK_SH) else _read_holder(file)


def is_held() -> bool:
    """Whether this process holds the lock."""
    return _held is not None


def timeout() -> float | None:
    """Return how long the controller may stay silent before it loses the lock, or None if it does not hold it."""
    return _held[1].timeout if _held else None


def _take_from(other: Holder, file: IO[str]) -> bool:
    if other.pid > 0:
        with contextlib.suppress(ProcessLookupError):
            os.kill(other.pid, GIVE_WAY)
    return bool(process.wait_for(lambda: _try_flock(file, fcntl.LOCK_EX), LONGEST_CALL))


def _try_flock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _read_holder(file: IO[str]) -> Holder:
    try:
        return codec.loads(Holder, file.read())
    except ValueError:
        return Holder("somebody whose name is not recorded", "", 0, 0)
