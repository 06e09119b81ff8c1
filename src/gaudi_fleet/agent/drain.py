"""Drains a vLLM replica: waits for the load balancers to stop sending to it, and for its requests in flight to end.

The caller has already closed the replica's gate, the sidecar that answers the balancers' health checks.

Neither the kernel nor vLLM can count the requests alone. The kernel sees every connection, but one on which the engine
sent last may be idle, or a stream that is silent during its prefill. vLLM can tell those two apart, but its gauges miss
an upload, and lag behind for as long as a step takes.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable

from . import paths, process
from .host import connections, network
from .host.connections import Connection
from .host.gate_client import read_view
from .model.replica import Replica
from .rpc import job_runner
from .text import count

WATCH_SECONDS = 0.3  # Longer than a poll of /metrics takes, and than the time between two tokens of a stream.
CONTINUE = len(b"HTTP/1.1 100 Continue\r\n\r\n")  # A 100 Continue asks for the request's body, and is not the response.


def drain(replica: Replica, on_wait: Callable[[], None] = lambda: None) -> int:
    """Wait until no balancer sends to the replica and its requests have ended.

    Return how many were still in flight at the drain_timeout.
    """
    await_balancers_leave(replica)
    deadline = time.monotonic() + replica.drain_timeout
    while (left := requests_in_flight(paths.engine_port(replica.slot))) and time.monotonic() < deadline:
        on_wait()
        time.sleep(process.POLL)
    return left


def await_balancers_leave(replica: Replica) -> None:
    """Wait until every balancer has seen that the gate is closed, or has given up on a gate that is silent."""
    process.wait_for(
        lambda: (view := read_view(replica)) is not None and not view.believers, replica.timers.gate_expiry
    )
    time.sleep(replica.timers.reaction_time)  # A request that was routed just before may still be on its way.


def requests_in_flight(port: int) -> int:
    """Watch an engine's connections for a moment, and return how many carry a request. Doubtful ones count too."""
    try:
        if not (before := _used_connections(port)):
            return 0
        time.sleep(WATCH_SECONDS)
        now = _used_connections(port)
    except OSError:  # This kernel was built without socket diagnostics.
        return network.connections()[port]
    certain = sum(key in before and is_mid_request(before[key], each) for key, each in now.items())
    if certain == len(now):
        return certain
    from .probes import counters  # It is slow to import, and most drains never need it.

    pending = counters.pending(f"http://127.0.0.1:{port}", up_to_date=not certain)
    return len(now) if pending is None else max(certain, min(pending, len(now)))


def is_mid_request(before: Connection, now: Connection) -> bool:
    """Whether two readings of a connection prove that one request was in flight at both."""
    unanswered = now.sent == before.sent and (now.client_spoke_last or now.sent == CONTINUE)
    being_answered = now.received == before.received and (now.sent > before.sent or now.undelivered > 0)
    return unanswered or being_answered


def _used_connections(port: int) -> dict[int, Connection]:
    """Return the connections on which a client has sent anything. The kernel's table can miss a row, so read twice."""
    found = connections.to_port(port) | connections.to_port(port)
    return {key: each for key, each in found.items() if each.received}


def report_streams(ports: Iterable[int], replica: Replica | None = None) -> None:
    """Report how many streams are open on these ports. `replica` is the one that drains, unless the whole host does."""
    by_port = network.connections()
    left = sum(by_port[port] for port in ports)
    name, timeout = (replica.name, replica.drain_timeout) if replica else ("", 0)
    job_runner.report("draining", f"{count(left, 'stream')} left", replica=name, timeout=timeout)
