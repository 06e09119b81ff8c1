"""Waiting until a replica whose gate has closed has no request left."""

from __future__ import annotations

import time
from collections.abc import Iterable

from . import jobs, paths, sockets, system
from .answers import ask
from .model import Replica
from .words import count


def drain(replica: Replica) -> int:
    """Returns how many streams were still open at the limit."""
    port = paths.engine_port(replica.slot)
    system.wait_for(lambda: (view := ask(replica)) is not None and not view.believers, replica.timers.stale)
    time.sleep(replica.timers.notice)  # for a request that was routed just before, and is still on its way

    def idle() -> bool:
        # The kernel's table is not read in one piece, so a single reading can miss a row.
        return not sockets.connections()[port] and not sockets.connections()[port]

    return 0 if system.wait_for(idle, replica.drain_timeout) else sockets.connections()[port]


def report_streams(ports: Iterable[int]) -> None:
    by_port = sockets.connections()
    left = sum(by_port[port] for port in ports)
    jobs.report("draining", count(left, "stream"))
