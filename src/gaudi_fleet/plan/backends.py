"""Decides which replicas the HAProxy load balancers list as backend servers.

A listed replica gets traffic only while its gate (the health-check sidecar of its vLLM engine) reports it ready.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gaudi_fleet.agent.model.ledger import Placed
from gaudi_fleet.plan.ledger import placement
from gaudi_fleet.plan.model import ReplicaStep
from gaudi_fleet.plan.observed import Observed, ReplicaKey
from gaudi_fleet.spec.model import Fleet


def backends(fleet: Fleet, observed: Observed, pending: Sequence[ReplicaStep]) -> tuple[Placed, ...]:
    """Return the existing replicas and those that the pending steps add, except any that must get no traffic.

    Each names the service that it serves now, which after a rename is not the one in its host's record.
    """
    below_count = {
        name for name, each in fleet.services.items() if len(observed.by_service.get(name, ())) < each.replicas
    }
    departed = {existing.key for existing in observed.departed}

    def wanted(placed: Placed) -> bool:
        survey = observed.surveys.get(placed.host)
        if not (survey and survey.holds_survive_reboot) and observed.hold_on(placed.host, placed.replica.name):
            return False  # Its host has not stored the hold, and would open the gate when it comes back or reboots.
        # A host that has left the inventory goes on serving until its replicas have been replaced elsewhere.
        return (placed.host, placed.replica.name) not in departed or observed.service_of(placed.replica) in below_count

    # A canary's traffic share applies from its first request, so one that starts in place is marked before it starts.
    marked = {
        ReplicaKey(step.host, step.new.name): step.new for step in pending if step.new and step.new.current.canary
    }

    def as_listed(placed: Placed) -> Placed:
        replica = marked.get(ReplicaKey(placed.host, placed.replica.name), placed.replica)
        return replace(placed, replica=replace(replica, service=observed.service_of(replica)))

    return tuple(map(as_listed, filter(wanted, placement(observed, pending))))
