"""Plans `gaudi-fleet promote`, which continues a rolling update that has paused after its canary replica.

The other replicas get the canary's release (image, weights and settings), at the replica count that was deployed with
it. Both are read from the hosts and the ledger (the deployment record). So the command works from any checkout, and
applies no undeployed edit of the fleet file.
"""

from __future__ import annotations

from dataclasses import replace

from gaudi_fleet.agent.model.applied import Applied, Blueprint
from gaudi_fleet.agent.model.replica import Replica
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.plan import canaries, deployed
from gaudi_fleet.plan.model import Target
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.plan.proposal import Proposal
from gaudi_fleet.plan.targets import hosts_of
from gaudi_fleet.spec import snapshot
from gaudi_fleet.spec.model import Fleet, Service


def leader(fleet: Fleet, observed: Observed, name: str) -> Replica:
    """Return the replica whose release the others are to get: the canary, or the newest of an unfinished promotion."""
    inventory, replicas = observed.topology.name, observed.by_service.get(name, [])
    if deployed.fleet_of(observed.ledger) != fleet:
        raise FleetError(Problem(inventory, "the fleet has been deployed meanwhile", "run this again"))
    for canary in canaries.among(replicas):
        if canary.hold is None and not canary.serving:
            next_step = f"repair that, or take it back: gaudi-fleet rollback {inventory} {name}"
            raise FleetError(Problem(str(canary.key), f"the canary is {canary.condition}", next_step))
        return canary.replica
    unheld = [each.replica for each in replicas if each.hold is None]
    newest = max(unheld, key=lambda replica: replica.current.since, default=None)
    is_unfinished = len({replica.current.release for replica in unheld}) > 1
    if newest and is_unfinished and fleet.services[name].canary and not newest.current.instead_of:
        return newest
    raise FleetError(Problem(name, "has no paused rollout to promote", f"see `gaudi-fleet status {inventory}`"))


def target(observed: Observed, name: str, leader: Replica, blueprint: Blueprint | None) -> Target:
    """Return a target for the leader's release. It has no `canary`, so the plan ends the pause and goes all the way."""
    if blueprint is None:
        what = f"no reachable state host has the release record of {leader.current.label}"
        raise FleetError(Problem(name, what, "deploy, which mends that and keeps the pause"))
    asked = snapshot.restore(Service, _as_asked(observed, name).fleet["services"][name])
    service = replace(deployed.with_release_of(blueprint, asked), where=name, canary=None)
    assignment = replace(leader.current, modules=(), since=0, canary=None)
    return Target(service, blueprint.release, assignment, hosts_of(service, observed.topology))


def completed(proposal: Proposal, observed: Observed, name: str) -> Proposal:
    """Have the ledger record the service's new size, and say if the canary is promoted before its bake has ended."""
    unbaked = (each for each in canaries.among(observed.by_service[name]) if not canaries.mark_of(each).paused)
    notes = (*proposal.plan.notes, *(f"{each.key} is promoted although its bake has not ended" for each in unbaked))
    return replace(proposal, plan=replace(proposal.plan, notes=notes), applied=_as_asked(observed, name))


def _as_asked(observed: Observed, name: str) -> Applied:
    """Return the record of what was deployed, plus the service's `replicas` and `hosts` that the pause has deferred."""
    applied = observed.ledger.applied
    assert applied is not None
    services = applied.fleet["services"]
    service = {**services[name], **applied.asked.get(name, {})}
    return replace(applied, fleet={**applied.fleet, "services": {**services, name: service}})
