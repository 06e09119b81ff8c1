"""A hold on a balancer. Its /health fails, so that whatever stands in front moves away, and it goes on answering."""

from __future__ import annotations

from .. import paths
from ..rpc.calls import query
from . import network, replica_files


def mark() -> None:
    """Tell HAProxy whether this host is held. The mark goes when HAProxy stops, so each start makes it again."""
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
