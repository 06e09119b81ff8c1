"""Puts a load balancer into maintenance (a "hold"), and lists the client connections that it still has.

A held balancer fails /health, so that whatever is in front of it sends traffic elsewhere. It still serves requests.
"""

from __future__ import annotations

from .. import paths
from ..rpc.calls import query
from . import network, replica_files


def mark() -> None:
    """Create or delete the file that tells HAProxy that this host is held.

    The file is deleted when HAProxy stops, so each start calls this again.
    """
    if paths.BALANCER_RUN.exists() and any(hold.replica is None for hold in replica_files.holds()):
        paths.BALANCER_HELD.touch(0o644)
    else:
        paths.BALANCER_HELD.unlink(missing_ok=True)


@query
def clients(ports: tuple[int, ...]) -> tuple[str, ...]:
    """Name each open connection to these ports. HAProxy's own counts leave out the workers from before a reload."""
    # The kernel's table is not read in one piece, so a single reading can miss a row.
    peers = {*network.TcpTable().peers, *network.TcpTable().peers}
    return tuple(f"{port} {peer}" for port, peer in peers if port in ports)
