"""Checks that this load balancer can connect to each replica's vLLM port and to its health-check sidecar (its gate)."""

from __future__ import annotations

import socket
from dataclasses import dataclass

from .. import paths
from ..errors import HostError
from ..host import network
from ..model.doctor import REFUSED, TcpAddress
from ..rpc.calls import query


@dataclass(frozen=True)
class Gate:
    """A gate that a balancer's new configuration names."""

    address: str
    slot: int
    listening: bool  # False if its engine does not serve yet, in which case only its address is checked.


@query(timeout_factor=4)
def check_reach(gates: tuple[Gate, ...], timeout: float) -> None:
    """Raise HostError unless every gate, and the engine behind it, can be reached.

    HAProxy would accept a configuration with a wrong address, and clients would then have no replica.
    """
    addresses = network.look_up(tuple({gate.address for gate in gates}))
    faults = {f"{gate.address} has no IPv4 address here" for gate in gates if gate.address not in addresses}
    listeners = {
        TcpAddress(addresses[gate.address], port(gate.slot)): f"the {listener} at {gate.address}:{port(gate.slot)}"
        for gate in gates
        if gate.listening and gate.address in addresses
        for listener, port in (("gate", paths.gate_port), ("engine", paths.engine_port))
    }
    for listener, error in zip(listeners.values(), connect_errors(tuple(listeners), timeout), strict=True):
        if error:
            faults.add(f"{listener} does not answer here ({error})")
    if faults:
        raise HostError(f"{', '.join(sorted(faults))}; check the network, or set the host data `fleet_address`")


@query
def connect_errors(endpoints: tuple[TcpAddress, ...], timeout: float) -> tuple[str | None, ...]:
    """Try a TCP connection to each endpoint, and return its error or None.

    They run in parallel, because a firewall that drops packets makes each attempt take the whole timeout.
    """
    no_answer = f"no answer within {timeout:g} s"

    def connect(endpoint: TcpAddress) -> str | None:
        try:
            socket.create_connection((endpoint.address, endpoint.port), timeout).close()
        except TimeoutError:
            return no_answer
        except ConnectionRefusedError:
            return REFUSED
        except (OSError, UnicodeError) as error:
            return str(error)
        return None

    errors = network.in_parallel(connect, endpoints, timeout)
    return tuple(errors.get(endpoint, no_answer) for endpoint in endpoints)
