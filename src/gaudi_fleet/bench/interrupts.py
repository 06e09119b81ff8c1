"""Defers Ctrl-C and termination signals, so that a benchmark stops at a safe point and can clean up."""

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
    """Block the signals inside the context. Enter it before any thread starts, since threads inherit the mask.

    A blocked signal stays pending even when `connect` restores its default action.
    """
    hang_up = () if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else (signal.SIGHUP,)  # nohup ignores it
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, *hang_up})
    try:
        yield
    finally:
        discard()
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def pending() -> bool:
    return bool(_waiting())


def check() -> None:
    """Raise Interrupted if a signal is pending."""
    if pending():
        raise Interrupted


def discard() -> None:
    """Discard the pending signals."""
    for number in _waiting():
        signal.sigwait({number})


def _waiting() -> set[signal.Signals]:
    return {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}.intersection(signal.sigpending())
