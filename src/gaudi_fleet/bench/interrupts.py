"""Ctrl-C as a question that can be asked, in place of an exception that can strike anywhere."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Iterator

from gaudi_fleet.errors import FleetError, Problem


class Interrupted(FleetError):
    def __init__(self) -> None:
        super().__init__(Problem("", "interrupted"))


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Enter before any thread starts. A blocked signal waits, even when `connect` gives it its default action back."""
    hang_up = () if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else (signal.SIGHUP,)  # nohup
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, *hang_up})
    try:
        yield
    finally:
        forget()
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def pending() -> bool:
    return bool(_waiting())


def check() -> None:
    if pending():
        raise Interrupted


def forget() -> None:
    for number in _waiting():
        signal.sigwait({number})


def _waiting() -> set[signal.Signals]:
    return {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}.intersection(signal.sigpending())
