"""Asks a replica's gate, on the same host, what it has told the balancers."""

from __future__ import annotations

import socket
from dataclasses import dataclass

from .. import codec, paths
from ..model.replica import Replica


@dataclass(frozen=True)
class View:
    """What balancers have been told, by their addresses."""

    believers: int  # that may think the gate open
    admitters: int  # that have had a 200 from the health check, and no refusal since


def ask(replica: Replica) -> View | None:
    """None when the gate does not answer."""
    try:
        with socket.create_connection(
            ("127.0.0.1", paths.gate_port(replica.slot)), replica.timers.check_timeout
        ) as gate:
            gate.sendall(b"GET /view HTTP/1.0\r\n\r\n")
            with gate.makefile("rb") as reply:
                return codec.loads(View, reply.read().partition(b"\r\n\r\n")[2])
    except (OSError, ValueError):
        return None
