"""Asks a replica's gate, on the same host, what it has told the balancers."""

from __future__ import annotations

import socket
from dataclasses import dataclass

from .. import codec, paths
from ..model.replica import Replica
from . import network


@dataclass(frozen=True)
class View:
    """What balancers have been told, by their addresses."""

    believers: int  # that may think the gate open
    admitters: int  # that have had a 200 from the health check, and no refusal since


def ask(replica: Replica) -> View | None:
    """None when the gate does not answer."""
    address = ("127.0.0.1", paths.gate_port(replica.slot))
    try:
        with socket.create_connection(address, replica.timers.check_timeout) as gate:
            return codec.loads(View, network.http_get(gate, "/view")[1])
    except (OSError, ValueError):
        return None
