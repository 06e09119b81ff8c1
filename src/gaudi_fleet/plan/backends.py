"""Which replicas the balancers should know. Their gates decide which of them get traffic."""

from __future__ import annotations

from collections.abc import Sequence

from gaudi_fleet.agent.model.ledger import Placed
from gaudi_fleet.plan.ledger import placement
from gaudi_fleet.plan.model import ReplicaStep
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.spec.model import Fleet


def backends(fleet: Fleet, observed: Observed, pending: Sequence[ReplicaStep]) -> tuple[Placed, ...]:
    short = {name for name, each in fleet.services.items() if len(observed.by_service.get(name, ())) < each.replicas}
    strays = {existing.key for existing in observed.strays}

    def wanted(placed: Placed) -> bool:
        if placed.host not in observed.surveys and observed.hold_on(placed.host, placed.replica.name):
            return False  # its host does not know of the hold, and will open the gate when it is back
        # A host that has left the inventory serves until its replicas have been made up for.
        return (placed.host, placed.replica.name) not in strays or placed.replica.service in short

    return tuple(filter(wanted, placement(observed, pending)))
