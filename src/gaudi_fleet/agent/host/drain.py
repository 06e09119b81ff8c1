"""Drains a replica: once its gate has closed, waits for the requests in flight to end."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable

from .. import paths, process
from ..model.replica import Replica
from ..rpc import job_runner
from ..text import count
from . import network
from .gate_client import read_view


def drain(replica: Replica, on_wait: Callable[[], None] | None = None) -> int:
    """Wait until no balancer sends to the replica and its requests have ended.

    Return how many streams were still open at the drain_timeout.
    """
    port = paths.engine_port(replica.slot)
    process.wait_for(
        lambda: (view := read_view(replica)) is not None and not view.believers, replica.timers.gate_expiry
    )
    time.sleep(replica.timers.reaction_time)  # A request that was routed just before may still be on its way.

    def idle() -> bool:
        if on_wait:
            on_wait()
        # The kernel's table is not read in one piece, so a single reading can miss a row.
        return not network.connections()[port] and not network.connections()[port]

    return 0 if process.wait_for(idle, replica.drain_timeout) else network.connections()[port]


def report_streams(ports: Iterable[int], replica: Replica | None = None) -> None:
    """Report how many streams are open on these ports. `replica` is the one that drains, unless the whole host does."""
    by_port = network.connections()
    left = sum(by_port[port] for port in ports)
    name, timeout = (replica.name, replica.drain_timeout) if replica else ("", 0)
    job_runner.report("draining", f"{count(left, 'stream')} left", replica=name, timeout=timeout)
