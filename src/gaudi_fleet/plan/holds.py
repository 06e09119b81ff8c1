"""Finds the replicas that a hold covers, and refuses to make or end a hold when that would harm clients.

A hold is a cordon: it keeps a host or a replica out of traffic and out of deploys.
"""

from __future__ import annotations

from dataclasses import replace

from gaudi_fleet.agent.model.ledger import TICK
from gaudi_fleet.agent.model.replica import Hold
from gaudi_fleet.agent.model.traffic import Route
from gaudi_fleet.errors import FleetError, InputError, Problem, suggest
from gaudi_fleet.plan.observed import Observed, ObservedReplica
from gaudi_fleet.spec.model import Fleet


def find(observed: Observed, name: str) -> tuple[str, str | None]:
    """Resolve the name of a host or a replica to a host and a replica. The replica is None for a whole host."""
    known: dict[str, tuple[str, str | None]] = {
        hold.replica or hold.host: (hold.host, hold.replica) for hold in observed.holds
    }
    known |= {existing.replica.name: existing.key for existing in observed.replicas}
    known |= {host: (host, None) for host in (*observed.topology.gaudi, *observed.topology.balancers)}
    if name not in known:
        raise InputError(
            Problem(
                name, "is not a Gaudi host, a balancer or a replica", suggest(name, known, "see `gaudi-fleet status`")
            )
        )
    return known[name]


def new_hold(observed: Observed, hold: Hold) -> Hold:
    """Return the hold, dated later if an earlier hold's end would otherwise cancel it, as with a slow clock."""
    while end := next((end for end in observed.hold_record.ended if end.ends(hold)), None):
        hold = replace(hold, since=(end.at if end.since is None else end.since) + TICK)
    return hold


def covered(observed: Observed, hold: Hold) -> list[ObservedReplica]:
    """Return the replicas that a hold applies to: one, or all those of its host."""
    return [
        existing for existing in observed.replicas if existing.host == hold.host and hold.covers(existing.replica.name)
    ]


def check_floor(fleet: Fleet, observed: Observed, hold: Hold) -> None:
    """Refuse a hold that would leave a balancer no replica of a service. `max_unavailable` does not limit holds."""
    leaving = {existing.key for existing in covered(observed, hold)}
    problems = []
    for name, service in fleet.services.items():
        replicas = [existing for existing in observed.by_service.get(name, ()) if existing.gate_open]
        reached = [
            {existing.key for existing in replicas if existing.routes[balancer] is Route.UP}
            for balancer in observed.routing_balancers
        ] or [{existing.key for existing in replicas}]
        if any(keys and keys <= leaving for keys in reached) and not service.allow_downtime:
            next_step = "add a replica elsewhere first, or set `allow_downtime: true`"
            problems.append(Problem(name, "this would take out its last serving replica", next_step))
    if problems:
        raise FleetError(problems)


def check_return(observed: Observed, host: str) -> None:
    """Refuse to end the hold on a running balancer that has missed a change, since clients would come back to it."""
    balancer, deployed = observed.running_balancers.get(host), observed.ledger.deployed
    if balancer is None or host in observed.topology.gaudi:
        return
    knows_all = all(existing.server in balancer.servers for existing in observed.replicas if existing.gate_open)
    if not knows_all or (deployed and not str(balancer.loaded).startswith(deployed.front)):
        raise FleetError(Problem(host, "has a stale HAProxy config, so it stays held", "deploy, and then unhold it"))
