"""Asks a local replica's gate (its health-check sidecar) how many load balancers consider the replica up."""

from __future__ import annotations

import socket
from dataclasses import dataclass

from .. import codec, paths
from ..model.replica import Replica
from . import network


@dataclass(frozen=True)
class GateView:
    """How many balancers consider the replica up, according to what its gate has told them.

    An engine unit of an older agent may ask a newer gate, so these keys must not be renamed.
    """

    believers: int  # Balancers that may still think that the replica is ready for traffic.
    admitters: int  # Those of them whose health check has had a 200, and no refusal since.


def read_view(replica: Replica) -> GateView | None:
    """Return the gate's view of the balancers, or None if the gate does not answer."""
    address = ("127.0.0.1", paths.gate_port(replica.slot))
    try:
        with socket.create_connection(address, replica.timers.check_timeout) as gate:
            return codec.loads(GateView, network.http_get(gate, "/view")[1])
    except (OSError, ValueError):
        return None
