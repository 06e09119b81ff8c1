"""A balancer must reach each gate, and each engine behind an open one."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.model.doctor import REFUSED, Endpoint
from gaudi_fleet.plan.doctor.case import Fault, HostFacts
from gaudi_fleet.plan.observed import Observed


def doors(observed: Observed) -> dict[Endpoint, tuple[str, str | None]]:
    """With the host, and what listens there. A host with no replica yet is tried where its first gate will be."""
    found: dict[Endpoint, tuple[str, str | None]] = {}
    for host in (host for host in observed.topology.gaudi if host in observed.surveys):
        address, replicas = (
            observed.topology.addresses[host],
            [existing for existing in observed.replicas if existing.host == host],
        )
        if not replicas:
            found[Endpoint(address, paths.gate_port(0))] = host, None
        for existing in replicas:
            found[Endpoint(address, paths.gate_port(existing.replica.slot))] = (
                host,
                f"the gate of {existing.replica.name}",
            )
            if existing.serving:
                found[Endpoint(address, paths.engine_port(existing.replica.slot))] = (
                    host,
                    f"the engine of {existing.replica.name}",
                )
    return found


def check(case: HostFacts) -> Iterator[Fault]:
    shut: dict[tuple[str, str], list[str]] = {}
    for door, (host, listener) in doors(case.observed).items():
        why = case.knocks.get(door)
        if why and (listener or why != REFUSED):
            shut.setdefault((host, why), []).append(f"{listener or 'a future gate'} (port {door.port})")
    for (host, why), listeners in shut.items():
        yield Fault(
            f"cannot reach {', '.join(listeners)} on {host} at {case.observed.topology.addresses[host]}: {why}",
            "open these ports to the balancer, or give that host the right `fleet_address`",
            warning=host in case.observed.held_hosts,
        )
