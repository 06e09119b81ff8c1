"""Checks that a load balancer can connect to each replica's gate (health-check sidecar), and to each ready engine."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.model.doctor import REFUSED, TcpAddress
from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When
from gaudi_fleet.plan.observed import Observed


def endpoints(observed: Observed) -> dict[TcpAddress, tuple[str, str | None]]:
    """Return the endpoints that a balancer should try, each with its host and a description of what listens there.

    A host with no replica is tried at the port of its first gate, where nothing listens yet, to detect a firewall.
    """
    found: dict[TcpAddress, tuple[str, str | None]] = {}
    for host in (host for host in observed.topology.gaudi if host in observed.surveys):
        address = observed.topology.addresses[host]
        replicas = [existing for existing in observed.replicas if existing.host == host]
        if not replicas:
            found[TcpAddress(address, paths.gate_port(0))] = host, None
        for existing in replicas:
            name, slot = existing.replica.name, existing.replica.slot
            found[TcpAddress(address, paths.gate_port(slot))] = host, f"the gate of {name}"
            if existing.gate_open:
                found[TcpAddress(address, paths.engine_port(slot))] = host, f"the engine of {name}"
    return found


def check(facts: HostFacts) -> Iterator[Fault]:
    unreachable: dict[tuple[str, str], list[str]] = {}
    for endpoint, (host, listener) in endpoints(facts.observed).items():
        why = facts.connect_errors.get(endpoint)
        if why and (listener or why != REFUSED):
            unreachable.setdefault((host, why), []).append(f"{listener or 'a future gate'} (port {endpoint.port})")
    for (host, why), listeners in unreachable.items():
        yield Fault(
            f"cannot reach {', '.join(listeners)} on {host} at {facts.observed.topology.addresses[host]}: {why}",
            "open these ports to the balancer, or give that host the right `fleet_address`",
            warning=host in facts.observed.held_hosts,
        )


CHECKS = (Check("reach", Group.BALANCER, When.DOCTOR_ONLY, check),)
