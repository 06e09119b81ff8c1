"""What a hold means, and when one is refused."""

from __future__ import annotations

from gaudi_fleet.agent.model.replica import Hold
from gaudi_fleet.errors import FleetError, InputError, Problem, suggest
from gaudi_fleet.plan.observed import Observed, ObservedReplica
from gaudi_fleet.spec.model import Fleet


def find(observed: Observed, name: str) -> tuple[str, str | None]:
    """The host, and the replica or None, for the name of either."""
    known: dict[str, tuple[str, str | None]] = {
        hold.replica or hold.host: (hold.host, hold.replica) for hold in observed.holds
    }
    known |= {existing.replica.name: existing.key for existing in observed.replicas}
    known |= {host: (host, None) for host in observed.topology.gaudi}
    if name not in known:
        raise InputError(
            Problem(name, "is neither a Gaudi host nor a replica", suggest(name, known, "see `gaudi-fleet status`"))
        )
    return known[name]


def covered(observed: Observed, hold: Hold) -> list[ObservedReplica]:
    return [
        existing for existing in observed.replicas if existing.host == hold.host and hold.covers(existing.replica.name)
    ]


def check_floor(fleet: Fleet, observed: Observed, hold: Hold) -> None:
    """Held replicas are outside the budget, but a service keeps its last serving one."""
    leaving = {existing.key for existing in covered(observed, hold)}
    problems = []
    for name, service in fleet.services.items():
        serving = {existing.key for existing in observed.by_service.get(name, ()) if existing.serving}
        if serving and serving <= leaving and not service.allow_downtime:
            next_step = "add a replica elsewhere first, or set `allow_downtime: true`"
            problems.append(Problem(name, "this would take out its last serving replica", next_step))
    if problems:
        raise FleetError(problems)
