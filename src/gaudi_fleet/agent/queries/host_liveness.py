"""Reports whether this load balancer gets answers from each host, and for how long a silent host has been down.

`gaudi-fleet heal` uses this to decide that a host is lost.
"""

from __future__ import annotations

import socket
from collections.abc import Mapping

from .. import paths
from ..host import haproxy, network
from ..model.absence import HostLiveness
from ..model.ledger import Placed
from ..rpc.calls import query


@query
def read(replicas: tuple[Placed, ...], timeout: float) -> Mapping[str, HostLiveness]:
    """Return, for each host of these replicas, whether it answers this balancer and how long it has been silent.

    The gates (the replicas' health-check sidecars) are asked directly as well, because HAProxy stops checking a server
    once its gate has closed.
    """
    gates = {(each.address, paths.gate_port(each.replica.slot)): each.host for each in replicas}
    answers = network.in_parallel(lambda gate: _ask(gate, timeout), gates, timeout)
    answering = {gates[gate] for gate, answered in answers.items() if answered}
    rows = haproxy.server_rows()
    found = {}
    for host, address in {each.host: each.address for each in replicas}.items():
        servers = [row for row in rows if row["svname"].split(":")[1] == address]
        unchanged = min((float(row["lastchg"]) for row in servers), default=None)
        # A server that was up goes down when its host falls silent. One whose gate was closed shows no change.
        all_fell = all(row["status"].startswith("DOWN") for row in servers)
        heard = host in answering or any(row["status"] == "UP" for row in servers)
        found[host] = HostLiveness(heard, (unchanged or 0) if all_fell else 0, unchanged)
    return found


def _ask(gate: tuple[str, int], timeout: float) -> bool:
    """Whether a gate replies. The kernel of a frozen host would still accept the connection."""
    with socket.create_connection(gate, timeout) as connection:
        connection.sendall(b"GET /view HTTP/1.0\r\n\r\n")
        return bool(connection.recv(4096))
